package cleanup

import (
	"context"
	"fmt"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/types"

	"github.com/mcm-driver/mcm-driver/internal/cluster"
	"github.com/mcm-driver/mcm-driver/internal/controller/trial"
)

// cleanTrials empties the Secret of the settings' trials. It does not delete it, since the driver's manifests bring it and
// their roles do not allow to create it.
func (r *run) cleanTrials(ctx context.Context) error {
	secret, err := cluster.Find[corev1.Secret](ctx, r.Control, cluster.Secrets, r.Namespace, trial.Secret)
	switch {
	// Someone who has never used settings needs no right to a Secret.
	case apierrors.IsForbidden(err):
		r.Notes = append(r.Notes, "You may not read the Secret "+trial.Secret+", so any state of the settings' trials stays.")
		return nil
	case err != nil || secret == nil || len(secret.Data[trial.Key]) == 0:
		return err
	case r.Selector != nil && !r.Selector.Empty():
		r.Notes = append(r.Notes, "The Secret "+trial.Secret+" is about all pools, so with a selector it is not cleaned.")
		return nil
	}
	change := Change{Kind: "Secret", Name: trial.Secret, Keys: []string{trial.Key}}
	patch := map[string]map[string]*string{"data": removals(change.Keys)}
	if err := r.write(ctx, r.Control, cluster.Secrets, secret, change, types.MergePatchType, patch); err != nil {
		return fmt.Errorf("clean the Secret %s: %w", trial.Secret, err)
	}
	return nil
}
