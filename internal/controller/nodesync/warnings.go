package nodesync

import (
	"slices"

	"github.com/gardener/machine-controller-manager/pkg/apis/machine/v1alpha1"

	"github.com/mcm-driver/mcm-driver/internal/nodetemplate"
	"github.com/mcm-driver/mcm-driver/pkg/tags"
)

// warning is a Warning event about a nodeTemplate.
type warning struct {
	reason, message string
}

func warningsFor(template v1alpha1.NodeTemplateSpec) []warning {
	var warnings []warning
	_, problems := nodetemplate.InitialTaints(template.Annotations[tags.InitialTaintsAnnotation], template.Spec.Taints)
	for _, problem := range problems {
		warnings = append(warnings, warning{"InvalidInitialTaint", problem.Message})
	}
	_, problems = nodetemplate.NodeLabels(template.Annotations[nodetemplate.NodeLabelsAnnotation])
	for _, problem := range problems {
		warnings = append(warnings, warning{"UnknownNodeLabel", problem.Message})
	}
	if slices.ContainsFunc(template.Spec.Taints, isStartup) {
		warnings = append(warnings, warning{"StartupTaintInPool",
			"the taint " + nodetemplate.StartupTaint + " stays, because the pool lists it and MCM would put it back; register the Node with it instead"})
	}
	for _, key := range nodetemplate.KeysInvalidForNode(template.Labels, template.Annotations) {
		// Keys that concern tags are reported in the VMTagsSynced condition instead.
		if !tags.Concerns(key) {
			warnings = append(warnings, warning{"InvalidNodeKey", "the key " + tags.Quote(key) + " is not legal in Kubernetes and is kept off the Node"})
		}
	}
	for _, key := range nodetemplate.LabelsBlockingSync(template.Labels) {
		warnings = append(warnings, warning{"InvalidNodeLabel",
			"the label " + tags.Quote(key) + " has a value that Kubernetes refuses, which stops the sync of labels and taints; correct it"})
	}
	return warnings
}
