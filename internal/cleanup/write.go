package cleanup

import (
	"context"
	"encoding/json"
	"fmt"
	"slices"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/util/retry"

	"github.com/mcm-driver/mcm-driver/internal/cluster"
)

// metadata is part of a merge patch. ResourceVersion makes it conditional, and a nil value removes a key.
type metadata struct {
	ResourceVersion string             `json:"resourceVersion"`
	Labels          map[string]*string `json:"labels,omitempty"`
	Annotations     map[string]*string `json:"annotations,omitempty"`
}

// present returns those of the keys that are in the map.
func present(in map[string]string, keys []string) []string {
	return slices.DeleteFunc(slices.Clone(keys), func(key string) bool {
		_, ok := in[key]
		return !ok
	})
}

func removals(keys []string) map[string]*string {
	nulls := map[string]*string{}
	for _, key := range keys {
		nulls[key] = nil
	}
	return nulls
}

// removeMetadata removes a change's labels and annotations, unless the object has changed since it was read.
func (r *run) removeMetadata(ctx context.Context, client *cluster.Client, resource cluster.Resource, object metav1.Object, change Change) error {
	if len(change.Labels)+len(change.Annotations) == 0 {
		return nil
	}
	patch := map[string]metadata{"metadata": {object.GetResourceVersion(), removals(change.Labels), removals(change.Annotations)}}
	if err := r.write(ctx, client, resource, object, change, types.MergePatchType, patch); err != nil {
		return fmt.Errorf("clean %s %s: %w", change.Kind, change.Name, err)
	}
	return nil
}

// write sends a patch, and records its change. An object that is gone needs no cleaning.
func (r *run) write(ctx context.Context, client *cluster.Client, resource cluster.Resource, object metav1.Object, change Change,
	kind types.PatchType, patch any, subresource ...string,
) error {
	body, err := json.Marshal(patch)
	if err == nil && !r.DryRun {
		err = client.Patch(ctx, resource, object, kind, body, subresource...)
	}
	if err == nil {
		r.record(change)
	}
	if apierrors.IsNotFound(err) {
		return nil
	}
	return err
}

// untilCurrent calls clean, and each time its write conflicts, reads the object again in place and repeats the call.
func untilCurrent[Object any, Pointer interface {
	*Object
	metav1.Object
}](ctx context.Context, client *cluster.Client, resource cluster.Resource, object Pointer, clean func() error) error {
	stale := false
	return retry.RetryOnConflict(retry.DefaultRetry, func() error {
		if stale {
			current, err := cluster.Find[Object](ctx, client, resource, object.GetNamespace(), object.GetName())
			if current == nil {
				return err
			}
			*object = *current
		}
		stale = true
		return clean()
	})
}
