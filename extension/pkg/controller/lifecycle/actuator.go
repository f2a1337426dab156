package lifecycle

import (
	"context"
	"fmt"
	"strings"

	v1beta1helper "github.com/gardener/gardener/pkg/api/core/v1beta1/helper"
	gardencorev1beta1 "github.com/gardener/gardener/pkg/apis/core/v1beta1"
	extensionsv1alpha1 "github.com/gardener/gardener/pkg/apis/extensions/v1alpha1"
	"github.com/gardener/gardener/pkg/extensions"
	"github.com/go-logr/logr"
	"k8s.io/apimachinery/pkg/api/equality"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/events"
	"k8s.io/utils/clock"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/mcm-driver/mcm-driver/extension/pkg/apis/v1alpha1"
	"github.com/mcm-driver/mcm-driver/extension/pkg/policy"
	"github.com/mcm-driver/mcm-driver/internal/shootpolicy"
)

type actuator struct {
	seed client.Client
	// live reads past the cache, which can lag behind what gardenlet has just written.
	live       client.Reader
	seedConfig *rest.Config
	events     events.EventRecorder
	landscape  *policy.Landscape
}

// Reconcile is the same for a hibernated Shoot, so that the policy is in place when it wakes up. It does not touch
// MCM, which gardenlet writes next. An error here blocks every node change, so no providerConfig may cause one.
func (a *actuator) Reconcile(ctx context.Context, log logr.Logger, ex *extensionsv1alpha1.Extension) error {
	shoot, err := extensions.GetShoot(ctx, a.live, ex.Namespace)
	if err != nil {
		return fmt.Errorf("read the Cluster: %w", err)
	}
	before := ex.DeepCopy()
	if reason, why := policy.Unsupported(shoot); reason != "" {
		setCondition(ex, v1alpha1.PolicyWritten, gardencorev1beta1.ConditionFalse, reason, "The extension leaves this Shoot alone: "+why+".")
		return a.saveStatus(ctx, ex, before)
	}

	operator, err := policy.Resolve(a.landscape, shoot)
	if err != nil {
		return fmt.Errorf("make the policy: %w", err)
	}
	shootPolicy, err := policy.Merge(operator, shoot, chooseOwner(log, ex, shoot))
	if err != nil {
		return fmt.Errorf("make the policy: %w", err)
	}
	if err := a.apply(ctx, ex.Namespace, shootPolicy.Text); err != nil {
		return err
	}
	setCondition(ex, v1alpha1.PolicyWritten, gardencorev1beta1.ConditionTrue, "Written", "The policy and the monitoring are in place.")
	return a.saveStatus(ctx, ex, before)
}

// chooseOwner returns the owner's part of the policy, and notes in ex's status where it came from. The last good
// providerConfig is kept in status.state, which Gardener carries through a migration.
func chooseOwner(log logr.Logger, ex *extensionsv1alpha1.Extension, shoot *gardencorev1beta1.Shoot) shootpolicy.Owner {
	owner, problems := policy.ReadOwner(shoot, ex.Spec.ProviderConfig)
	if len(problems) == 0 {
		ex.Status.State = ex.Spec.ProviderConfig
		setCondition(ex, v1alpha1.ProviderConfigValid, gardencorev1beta1.ConditionTrue, "Valid", "The providerConfig is in use.")
		return owner
	}
	var messages []string
	for _, problem := range problems[:min(len(problems), 5)] {
		messages = append(messages, problem.Message)
	}
	message := "The last good providerConfig, if there was one, is in use instead of this one: " + strings.Join(messages, "; ")
	log.Info(message)
	setCondition(ex, v1alpha1.ProviderConfigValid, gardencorev1beta1.ConditionFalse, "Invalid", message)
	owner, _ = policy.ReadOwner(shoot, ex.Status.State)
	return owner
}

// Restore is Reconcile on the new seed. The Machines bring their ledgers with them.
func (a *actuator) Restore(ctx context.Context, log logr.Logger, ex *extensionsv1alpha1.Extension) error {
	return a.Reconcile(ctx, log, ex)
}

// Migrate leaves the Machines and Nodes as they are, since the driver carries on from the new seed.
func (a *actuator) Migrate(ctx context.Context, _ logr.Logger, ex *extensionsv1alpha1.Extension) error {
	return a.remove(ctx, ex.Namespace)
}

// ForceDelete must succeed. Whatever it cannot remove goes with the namespace.
func (a *actuator) ForceDelete(ctx context.Context, log logr.Logger, ex *extensionsv1alpha1.Extension) error {
	if err := a.remove(ctx, ex.Namespace); err != nil {
		log.Error(err, "Leaving objects to the namespace's deletion")
	}
	return nil
}

func setCondition(ex *extensionsv1alpha1.Extension, conditionType gardencorev1beta1.ConditionType, status gardencorev1beta1.ConditionStatus, reason, message string) gardencorev1beta1.Condition {
	condition := v1beta1helper.GetOrInitConditionWithClock(clock.RealClock{}, ex.Status.Conditions, conditionType)
	condition = v1beta1helper.UpdatedConditionWithClock(clock.RealClock{}, condition, status, reason, message)
	ex.Status.Conditions = v1beta1helper.MergeConditions(ex.Status.Conditions, condition)
	return condition
}

// saveStatus takes no lock, because a conflict with the health check would fail the Shoot's reconciliation. At
// worst the health condition goes back by one check.
func (a *actuator) saveStatus(ctx context.Context, ex, before *extensionsv1alpha1.Extension) error {
	if equality.Semantic.DeepEqual(ex.Status, before.Status) {
		return nil
	}
	if err := a.seed.Status().Patch(ctx, ex, client.MergeFrom(before)); err != nil {
		return fmt.Errorf("write the Extension's status: %w", err)
	}
	return nil
}
