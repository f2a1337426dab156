package nodetemplate

import (
	"fmt"
	"slices"
	"strings"

	"k8s.io/apimachinery/pkg/util/validation"

	"github.com/mcm-driver/mcm-driver/pkg/driver"
	"github.com/mcm-driver/mcm-driver/pkg/tags"
)

const (
	ownDomain = "provider.gardener.cloud/"
	// NodeLabelsAnnotation lists the labels from the cloud that a pool's Nodes get. By default they get none, because
	// the cluster autoscaler balances only zones whose Nodes have equal labels.
	NodeLabelsAnnotation = tags.NodeLabelsAnnotation
)

// BuiltInLabels are the Node labels of the built-in providers.
var BuiltInLabels = []string{driver.CapacityTypeLabel, driver.ZoneIDLabel}

// NodeLabels parses the value of NodeLabelsAnnotation. It returns the label keys that the value names, and a problem
// for each entry that is not valid. A built-in label may be written without its prefix. The label of an outside driver
// needs its full key.
func NodeLabels(text string) (keys []string, problems []Problem) {
	for _, entry := range entries(text) {
		key := entry
		if !strings.Contains(entry, "/") {
			key = ownDomain + entry
		}
		if slices.Contains(BuiltInLabels, key) || strings.Contains(entry, "/") && len(validation.IsQualifiedName(key)) == 0 {
			keys = append(keys, key)
			continue
		}
		problems = append(problems, Problem{entry, fmt.Sprintf(
			"the Node label %s is unknown and ignored: write capacity-type, zone-id, or the key of an outside driver's label with its prefix", tags.Quote(entry))})
	}
	return keys, problems
}

// Problem is an entry of a list that is ignored.
type Problem struct {
	Entry, Message string
}

// entries splits a list at commas. Line breaks separate too, since long lists are written as YAML blocks.
func entries(list string) (found []string) {
	for entry := range strings.FieldsFuncSeq(list, func(r rune) bool { return r == ',' || r == '\n' }) {
		if entry = strings.TrimSpace(entry); entry != "" {
			found = append(found, entry)
		}
	}
	return found
}
