package condition

import (
	"slices"
	"strings"

	"github.com/gardener/machine-controller-manager/pkg/apis/machine/v1alpha1"
	corev1 "k8s.io/api/core/v1"
)

// MCM replaces a machine if a condition in its nodeConditions is anything but False. Ours are True when all is well,
// so listing one would replace every healthy machine.

const (
	// ListedReason is the reason of the event that warns about such a list. In tags-only mode, where the upstream
	// sidecar reads the list, it is also the condition's reason.
	ListedReason = "ListedInNodeConditions"
	// ListedProblem says what is wrong with the list.
	ListedProblem = "MCM treats a machine as unhealthy unless each listed condition is False, so it would replace healthy machines; remove " +
		string(Type) + " and " + string(SettingsType) + " from the list"

	// mask follows a type in a list that MCM reads, so that it matches no condition.
	mask = "(masked by mcm-driver)"
)

// Listed reports whether a comma-separated list names one of our conditions.
func Listed(list string) bool {
	return ListedIn(list) != ""
}

// ListedIn names those of our conditions that a list has, for a message.
func ListedIn(list string) string {
	var names []string
	for _, kind := range Types {
		if Lists(list, kind) {
			names = append(names, string(kind))
		}
	}
	return strings.Join(names, " and ")
}

// Lists reports whether it names this one, masked or not. Like MCM, it trims no spaces.
func Lists(list string, kind corev1.NodeConditionType) bool {
	return slices.Contains(strings.Split(Unmask(list), ","), string(kind))
}

// OwnList returns a Machine's own nodeConditions, or nil if it has none and the flag --node-conditions applies.
func OwnList(machine *v1alpha1.Machine) *string {
	if machine.Spec.MachineConfiguration == nil {
		return nil
	}
	return machine.Spec.NodeConditions
}

// Mask returns a list in which MCM does not find our conditions.
func Mask(list string) string {
	return replaceSuffix(list, "", mask)
}

// Unmask is the reverse of Mask.
func Unmask(list string) string {
	return replaceSuffix(list, mask, "")
}

func replaceSuffix(list, from, to string) string {
	entries := strings.Split(list, ",")
	for i, entry := range entries {
		if kind, ok := strings.CutSuffix(entry, from); ok && slices.Contains(Types, corev1.NodeConditionType(kind)) {
			entries[i] = kind + to
		}
	}
	return strings.Join(entries, ",")
}
