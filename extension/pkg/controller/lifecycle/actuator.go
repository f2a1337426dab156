package lifecycle

import (
	"context"
	"fmt"
	"sync"

	v1beta1helper "github.com/gardener/gardener/pkg/api/core/v1beta1/helper"
	gardencorev1beta1 "github.com/gardener/gardener/pkg/apis/core/v1beta1"
	extensionsv1alpha1 "github.com/gardener/gardener/pkg/apis/extensions/v1alpha1"
	"github.com/gardener/gardener/pkg/extensions"
	"github.com/go-logr/logr"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/events"
	"k8s.io/utils/clock"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/mcm-driver/mcm-driver/extension/pkg/apis/v1alpha1"
	"github.com/mcm-driver/mcm-driver/extension/pkg/config"
	"github.com/mcm-driver/mcm-driver/extension/pkg/policy"
)

type actuator struct {
	seed client.Client
	// live reads past the cache, which can lag behind what gardenlet has just written.
	live       client.Reader
	seedConfig *rest.Config
	events     events.EventRecorder
	values     *config.Store
	// written holds, by namespace, the secretData that this process has last written there.
	written sync.Map
}

// Reconcile is the same for a hibernated Shoot, so that the policy is in place when it wakes up. It does not touch
// MCM, which gardenlet writes next. An error here blocks every node change, so no value or providerConfig may cause one.
func (a *actuator) Reconcile(ctx context.Context, _ logr.Logger, ex *extensionsv1alpha1.Extension) error {
	// Someone may have changed or deleted the objects.
	a.written.Delete(ex.Namespace)
	return a.refresh(ctx, ex)
}

// refresh works out the Shoot's policy, and writes what has changed since this process last did so.
func (a *actuator) refresh(ctx context.Context, ex *extensionsv1alpha1.Extension) error {
	shoot, err := extensions.GetShoot(ctx, a.live, ex.Namespace)
	if err != nil {
		return fmt.Errorf("read the Cluster: %w", err)
	}
	before := ex.DeepCopy()
	if reason, why := policy.Unsupported(shoot); reason != "" {
		setCondition(ex, v1alpha1.PolicyWritten, gardencorev1beta1.ConditionFalse, reason, "The extension leaves this Shoot alone: "+why+".")
		return a.saveStatus(ctx, ex, before)
	}

	secret, err := a.takeInputs(ctx, ex, shoot)
	if err != nil {
		return err
	}
	// The state goes first. If it lagged behind the Secret, falling back to it could take tags off.
	if err := a.saveStatus(ctx, ex, before); err != nil {
		return err
	}
	if err := a.apply(ctx, ex.Namespace, secret); err != nil {
		return err
	}
	before = ex.DeepCopy()
	if secret.policy == "" {
		setCondition(ex, v1alpha1.PolicyWritten, gardencorev1beta1.ConditionTrue, "AwaitingValues",
			"The policy's Secret is left as it is until the value \"policy\" is good, since the Shoot's last good one is not known.")
	} else {
		setCondition(ex, v1alpha1.PolicyWritten, gardencorev1beta1.ConditionTrue, "Written", "The policy and the monitoring are in place.")
	}
	return a.saveStatus(ctx, ex, before)
}

// takeInputs updates the state and the conditions in ex, and returns what the policy's Secret should hold.
func (a *actuator) takeInputs(ctx context.Context, ex *extensionsv1alpha1.Extension, shoot *gardencorev1beta1.Shoot) (secretData, error) {
	values, err := a.values.Current(ctx)
	if err != nil {
		return secretData{}, err
	}
	state := v1alpha1.StateOf(ex)
	takeValues(values, ex, shoot, &state)
	if state.Policy == "" {
		// This needs the owner's part that is in the Secret, so it comes before the new one is taken.
		if state.Policy, err = a.inheritedPart(ctx, ex, shoot, state); err != nil {
			return secretData{}, err
		}
	}
	mistakes := takeProviderConfig(ex, shoot, &state)
	raw, err := state.Encode()
	if err != nil {
		return secretData{}, fmt.Errorf("encode the Extension's state: %w", err)
	}
	ex.Status.State = &runtime.RawExtension{Raw: raw}

	merged, owner, err := policyOf(shoot, state)
	if err != nil {
		return secretData{}, fmt.Errorf("make the policy: %w", err)
	}
	if merged == nil {
		return secretData{}, nil
	}
	return secretData{policy: merged.Text, notice: noticeFor(mistakes, owner.Conflicts(policy.Rules(shoot), merged))}, nil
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
	// The patch tells whether anything differs. The state's bytes would not, since the API server sorts its fields.
	patch := client.MergeFrom(before)
	if data, err := patch.Data(ex); err != nil || string(data) == "{}" {
		return err
	}
	if err := a.seed.Status().Patch(ctx, ex, patch); err != nil {
		return fmt.Errorf("write the Extension's status: %w", err)
	}
	return nil
}
