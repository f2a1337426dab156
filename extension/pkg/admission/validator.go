package admission

import (
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"strings"

	gardencorev1beta1 "github.com/gardener/gardener/pkg/apis/core/v1beta1"
	"k8s.io/apimachinery/pkg/api/equality"
	"k8s.io/utils/ptr"

	"github.com/mcm-driver/mcm-driver/extension/pkg/apis/v1alpha1"
	"github.com/mcm-driver/mcm-driver/extension/pkg/policy"
	"github.com/mcm-driver/mcm-driver/internal/condition"
	"github.com/mcm-driver/mcm-driver/internal/plan"
	"github.com/mcm-driver/mcm-driver/internal/shootpolicy"
	"github.com/mcm-driver/mcm-driver/pkg/tags"
)

// validator judges one request.
type validator struct {
	// landscape is nil while the operator has given no good values.
	landscape        *policy.Landscape
	allowNetworkTags []string
}

// verdict holds a Shoot's mistakes. Those that the edit introduces refuse it, and the existing ones are warnings.
type verdict struct {
	introduced, existing []string
}

func (v *verdict) add(isNew bool, message string) {
	if isNew {
		v.introduced = append(v.introduced, message)
	} else {
		v.existing = append(v.existing, message)
	}
}

// judge compares a Shoot with what it was, which is empty if it is new. Both are held to today's policy, so that
// neither a stricter policy nor opting in turns an old entry into an obstacle.
func (v *validator) judge(shoot, old *gardencorev1beta1.Shoot) (result verdict, err error) {
	if shoot.DeletionTimestamp != nil || equality.Semantic.DeepEqual(shoot.Spec, old.Spec) {
		return result, nil
	}
	// The API server also calls for the edit that takes the label off.
	if shoot.Labels[enabledLabel] != "true" {
		return v.judgeOptOut(shoot, old)
	}
	entry, listed := extensionOf(shoot)
	oldEntry, wasListed := extensionOf(old)
	if reason, why := policy.Unsupported(shoot); reason != "" {
		// With autoEnable such a Shoot has the extension without asking, and the seed leaves it alone.
		if listed {
			result.add(!wasListed, fmt.Sprintf("spec.extensions: %s; remove the extension %s", why, v1alpha1.ExtensionType))
		}
		return result, nil
	}

	// The old providerConfig, too, gets the new Shoot's overrides and variables, so that a move to another seed
	// changes nothing.
	operator := v.operatorPart(&result, shoot)
	current, problems, err := policyOf(operator, shoot, entry)
	previous, oldProblems, oldErr := policyOf(operator, shoot, oldEntry)
	if err := errors.Join(err, oldErr); err != nil {
		return result, err
	}
	for _, problem := range problems {
		isNew := !slices.ContainsFunc(oldProblems, func(p shootpolicy.Problem) bool { return p.Fault == problem.Fault })
		result.add(isNew, "the providerConfig of "+v1alpha1.ExtensionType+": "+problem.Message)
	}
	// Without its providerConfig, the workers might seem to lack required tags.
	if len(result.introduced) > 0 {
		return result, nil
	}
	err = v.judgeWorkers(&result, shoot, old, current, previous)
	return result, err
}

// judgeOptOut refuses to hand machines to the upstream sidecar if it would take them for unhealthy. The old workers
// count too, because Gardener changes the sidecar before it changes the Machines. Otherwise it warns of the settings
// that new VMs will lack.
func (v *validator) judgeOptOut(shoot, old *gardencorev1beta1.Shoot) (result verdict, _ error) {
	if reason, _ := policy.Unsupported(old); reason != "" || old.Labels[enabledLabel] != "true" {
		return result, nil
	}
	for _, worker := range slices.Concat(old.Spec.Provider.Workers, shoot.Spec.Provider.Workers) {
		list := ptr.Deref(worker.MachineControllerManagerSettings, gardencorev1beta1.MachineControllerManagerSettings{}).NodeConditions
		if listed := condition.ListedIn(strings.Join(list, ",")); listed != "" {
			result.add(true, fmt.Sprintf("worker %s: machineControllerManager.nodeConditions lists %s, so without %s its healthy machines could be replaced; "+
				"remove that entry first, wait until the Shoot is reconciled, and then remove or disable the extension",
				tags.Quote(worker.Name), listed, v1alpha1.ExtensionType))
			return result, nil
		}
	}
	merged, err := policy.Merge(v.operatorPart(&result, old), old, shootpolicy.Owner{})
	if err != nil {
		return result, err
	}
	warnings, err := policy.OptOutWarnings(shoot, merged)
	result.existing = append(result.existing, warnings...)
	return result, err
}

func (v *validator) judgeWorkers(result *verdict, shoot, old *gardencorev1beta1.Shoot, current, previous *tags.Policy) error {
	var errs []error
	findings := func(shoot *gardencorev1beta1.Shoot, under *tags.Policy) []plan.Finding {
		// What was decoded from JSON encodes.
		text, _ := json.Marshal(shoot)
		found, err := plan.JudgeShoot(text, policy.Clouds, under, v.allowNetworkTags)
		errs = append(errs, err)
		return found
	}
	after := findings(shoot, current)
	introduced, byProviderConfig := plan.Introduced(findings(old, previous), after), []plan.Finding(nil)
	if current.Text != previous.Text {
		byProviderConfig = plan.Introduced(findings(shoot, previous), after)
	}
	for _, finding := range after {
		message := finding.Message
		if finding.Worker != "" {
			message = "worker " + tags.Quote(finding.Worker) + ": " + message
		}
		// The policy's entries count against the owner only if this edit of the providerConfig causes their refusal.
		if !finding.OfPolicy {
			result.add(slices.Contains(introduced, finding), message)
		} else if slices.Contains(byProviderConfig, finding) {
			result.add(true, message)
		}
	}
	return errors.Join(errs...)
}

// operatorPart asks for nothing if the operator's policy is bad. That is no mistake of the owner, whose own entries
// are still checked.
func (v *validator) operatorPart(result *verdict, shoot *gardencorev1beta1.Shoot) shootpolicy.OperatorPart {
	if v.landscape == nil {
		return shootpolicy.OperatorPart{}
	}
	part, err := policy.Resolve(v.landscape, shoot)
	if err != nil {
		result.add(false, v1alpha1.ExtensionType+" could not check this Shoot against the operator's policy: "+err.Error())
	}
	return part
}

// policyOf returns the policy that the seed would write, and the mistakes in the providerConfig.
func policyOf(operator shootpolicy.OperatorPart, shoot *gardencorev1beta1.Shoot, entry gardencorev1beta1.Extension) (*tags.Policy, []shootpolicy.Problem, error) {
	owner, problems := policy.ReadOwner(shoot, entry.ProviderConfig)
	merged, err := policy.Merge(operator, shoot, owner)
	if err != nil {
		return nil, nil, err
	}
	return merged, append(problems, owner.Conflicts(policy.Rules(shoot), merged)...), nil
}

// extensionOf returns the extension's entry in a Shoot, and whether it is there and not disabled.
func extensionOf(shoot *gardencorev1beta1.Shoot) (entry gardencorev1beta1.Extension, listed bool) {
	i := slices.IndexFunc(shoot.Spec.Extensions, func(e gardencorev1beta1.Extension) bool { return e.Type == v1alpha1.ExtensionType })
	if i < 0 {
		return entry, false
	}
	entry = shoot.Spec.Extensions[i]
	return entry, !ptr.Deref(entry.Disabled, false)
}
