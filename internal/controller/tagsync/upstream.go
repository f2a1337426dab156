package tagsync

import (
	"fmt"
	"slices"
	"strings"

	"github.com/gardener/machine-controller-manager/pkg/apis/machine/v1alpha1"
	"k8s.io/apimachinery/pkg/util/validation"

	"github.com/mcm-driver/mcm-driver/internal/nodetemplate"
	"github.com/mcm-driver/mcm-driver/pkg/driver"
	"github.com/mcm-driver/mcm-driver/pkg/tags"
)

// entriesInvalidForNode returns a sentence for each tag entry that is not valid on a Node, because such an entry stops an
// upstream sidecar from syncing the Node.
func entriesInvalidForNode(machine *v1alpha1.Machine) (sentences []string) {
	template := machine.Spec.NodeTemplateSpec
	for _, key := range nodetemplate.KeysInvalidForNode(template.Labels, template.Annotations) {
		if !tags.Concerns(key) || tags.IsAboutSettings(key) {
			continue
		}
		advice := "use the annotation " + tags.Quote(tags.LegalSpelling(key))
		if !tags.IsTagKey(key) || len(validation.IsQualifiedName(tags.LegalSpelling(key))) > 0 {
			advice = "remove it, and name the tag in the annotation " + tags.Quote(tags.MapAnnotation)
		}
		sentences = append(sentences, fmt.Sprintf("no Node can hold %s, so the upstream sidecar stops syncing labels and taints; %s", tags.Quote(key), advice))
	}
	return sentences
}

// withProblems adds mistakes in the pool's tags to the driver's answer.
func withProblems(answer driver.UpdateMachineResponse, sentences []string) *driver.UpdateMachineResponse {
	if len(sentences) > 0 && answer.Reason == driver.Synced {
		answer.Reason = driver.InvalidTag
	}
	answer.Message = strings.Join(append(slices.Clip(sentences), answer.Message), ". ")
	return &answer
}
