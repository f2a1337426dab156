package lifecycle

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"

	gardencorev1beta1 "github.com/gardener/gardener/pkg/apis/core/v1beta1"
	extensionsv1alpha1 "github.com/gardener/gardener/pkg/apis/extensions/v1alpha1"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/mcm-driver/mcm-driver/extension/pkg/apis/v1alpha1"
	"github.com/mcm-driver/mcm-driver/extension/pkg/config"
	"github.com/mcm-driver/mcm-driver/extension/pkg/policy"
	"github.com/mcm-driver/mcm-driver/internal/extensionstate"
	"github.com/mcm-driver/mcm-driver/internal/shootpolicy"
	"github.com/mcm-driver/mcm-driver/pkg/tags"
	"github.com/mcm-driver/mcm-driver/pkg/tags/policyfile"
)

// A Shoot has three inputs: the operator's part of the policy, the operator's driver, and the owner's part. The same
// rule holds for each. A good one replaces what the Extension's state has, and a bad one is reported in a condition
// and leaves the state as it is. The policy's Secret is then made from the state alone.

// maxProblems is how many of a providerConfig's mistakes a message names.
const maxProblems = 5

// takeValues brings the operator's inputs into the state.
func takeValues(values *config.Values, ex *extensionsv1alpha1.Extension, shoot *gardencorev1beta1.Shoot, state *extensionstate.State) {
	if values.Driver.LastGood != nil {
		state.Driver = values.Driver.LastGood
	}
	reason, policyErr := v1alpha1.InvalidPolicy, values.Policy.Err
	if policyErr == nil {
		part, err := policy.Resolve(values.Policy.LastGood, shoot)
		if err == nil {
			reason, state.Policy = v1alpha1.InvalidDriver, part.Text()
		} else {
			reason, policyErr = v1alpha1.InvalidOverrides, fmt.Errorf("policy: %w", err)
		}
	}
	if err := errors.Join(policyErr, values.Driver.Err); err != nil {
		setCondition(ex, v1alpha1.ValuesValid, gardencorev1beta1.ConditionFalse, reason,
			fmt.Sprintf("The last good value, if there was one, is in use instead of this one: %.2000s", strings.ReplaceAll(err.Error(), "\n", "; ")))
		return
	}
	setCondition(ex, v1alpha1.ValuesValid, gardencorev1beta1.ConditionTrue, "Valid", "The extension's values are in use.")
}

// takeProviderConfig brings the owner's input into the state, or returns its mistakes.
func takeProviderConfig(ex *extensionsv1alpha1.Extension, shoot *gardencorev1beta1.Shoot, state *extensionstate.State) []shootpolicy.Problem {
	if _, problems := policy.ReadOwner(shoot, ex.Spec.ProviderConfig); len(problems) > 0 {
		setCondition(ex, v1alpha1.ProviderConfigValid, gardencorev1beta1.ConditionFalse, "Invalid",
			"The last good providerConfig, if there was one, is in use instead of this one: "+listed(problems))
		return problems
	}
	state.ProviderConfig = nil
	if ex.Spec.ProviderConfig != nil {
		state.ProviderConfig = ex.Spec.ProviderConfig.Raw
	}
	setCondition(ex, v1alpha1.ProviderConfigValid, gardencorev1beta1.ConditionTrue, "Valid", "The providerConfig is in use.")
	return nil
}

func listed(problems []shootpolicy.Problem) string {
	var messages []string
	for _, problem := range problems[:min(len(problems), maxProblems)] {
		messages = append(messages, problem.Message)
	}
	if len(problems) > maxProblems {
		messages = append(messages, fmt.Sprintf("and %d more", len(problems)-maxProblems))
	}
	return strings.Join(messages, "; ")
}

// policyOf returns the policy that a state stands for, and its owner's part. The policy is nil if the operator's part
// is not known.
func policyOf(shoot *gardencorev1beta1.Shoot, state extensionstate.State) (*tags.Policy, shootpolicy.Owner, error) {
	owner, _ := shootpolicy.ReadOwner(policy.Rules(shoot), state.ProviderConfig)
	operator, err := shootpolicy.ReadOperatorPart(state.Policy)
	if err != nil {
		return nil, owner, nil //nolint:nilerr // Such a part is not known, and the Shoot's reconciliation must go on.
	}
	merged, err := policy.Merge(operator, shoot, owner)
	return merged, owner, err
}

// noticeFor tells a Shoot's owner what of the providerConfig is not in force. Owners cannot read the Extension, and
// any condition that Gardener passes on would mark the Shoot as unhealthy. So the driver puts this on the Nodes.
func noticeFor(mistakes, conflicts []shootpolicy.Problem) string {
	var notices []string
	if len(mistakes) > 0 {
		notices = append(notices, "the Shoot's providerConfig is not in use, and its last good one stays: "+listed(mistakes))
	}
	if len(conflicts) > 0 {
		notices = append(notices, "tags of the Shoot's providerConfig are not applied: "+listed(conflicts))
	}
	return strings.Join(notices, "; ")
}

// inheritedPart returns the operator's part for a Shoot whose state has none, while the values give none either. A new
// Shoot starts with the empty part. For any other that would take tags off, so the part is worked out from the Secret
// that is in force, and is "" if that cannot be done.
func (a *actuator) inheritedPart(ctx context.Context, ex *extensionsv1alpha1.Extension, shoot *gardencorev1beta1.Shoot, state extensionstate.State) (string, error) {
	var secret corev1.Secret
	switch err := a.live.Get(ctx, client.ObjectKey{Namespace: ex.Namespace, Name: tags.PolicySecret}, &secret); {
	case apierrors.IsNotFound(err):
		last := ex.Status.LastOperation
		if state.Format > 1 || v1alpha1.HasPolicy(ex) || last != nil && last.Type == gardencorev1beta1.LastOperationTypeRestore {
			return "", nil
		}
		return shootpolicy.OperatorPart{}.Text(), nil
	case err != nil:
		return "", fmt.Errorf("read the Secret %s: %w", tags.PolicySecret, err)
	}
	inForce := policyfile.Read(string(secret.Data[tags.PolicyKey]))
	if !inForce.InForce() {
		return "", nil
	}
	owner, _ := shootpolicy.ReadOwner(policy.Rules(shoot), state.ProviderConfig)
	return withoutOwner(inForce.Spec, owner).Text(), nil
}

// withoutOwner undoes shootpolicy.Merge, except that defaults which the owner had overridden are lost.
func withoutOwner(spec tags.PolicySpec, owner shootpolicy.Owner) shootpolicy.OperatorPart {
	for name := range (shootpolicy.Shoot{}).Variables() {
		delete(spec.Variables, name)
	}
	for _, kind := range tags.Kinds {
		maps.DeleteFunc(*spec.Defaults.Of(kind), func(key, _ string) bool { return owner.Has(kind, key) })
	}
	for _, key := range owner.ClaimKeys() {
		// The operator may list the same key, so only one goes.
		if i := slices.Index(spec.ClaimKeys, key); i >= 0 {
			spec.ClaimKeys = slices.Delete(spec.ClaimKeys, i, i+1)
		}
	}
	return shootpolicy.OperatorPart{Spec: spec}
}
