package nodetemplate

import (
	"errors"
	"fmt"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/validation"

	"github.com/mcm-driver/mcm-driver/pkg/tags"
)

const (
	// StartupTaint is removed from a Node once the pool's labels and taints are on it.
	StartupTaint = "provider.gardener.cloud/uninitialized"
	// CreatedWithTaintsAnnotation notes on a Machine the initial taints that were set when its VM was created.
	CreatedWithTaintsAnnotation = "provider.gardener.cloud/created-with-taints"
	// TaintsAppliedAnnotation marks a Node to which the initial taints have been applied, so that they are never
	// applied again.
	TaintsAppliedAnnotation = "provider.gardener.cloud/initial-taints-applied"
)

var effects = []corev1.TaintEffect{corev1.TaintEffectNoSchedule, corev1.TaintEffectPreferNoSchedule, corev1.TaintEffectNoExecute}

// InitialTaints parses a list of key=value:Effect. It returns the entries that can be used as initial taints, and a
// problem for each of the others. pool holds the pool's ordinary taints.
func InitialTaints(text string, pool []corev1.Taint) (taints []corev1.Taint, problems []Problem) {
	for _, entry := range entries(text) {
		taint, err := parseTaint(entry)
		switch {
		case err != nil:
		case taint.Key == StartupTaint:
			err = errors.New("a Node must register with the startup taint")
		case HasTaint(pool, taint):
			err = errors.New("it is also an ordinary taint of the pool, which MCM would put back")
		case HasTaint(taints, taint):
			err = errors.New("an earlier entry has the same key and effect")
		}
		if err != nil {
			problems = append(problems, Problem{entry, fmt.Sprintf("initial taint %s is ignored: %v", tags.Quote(entry), err)})
			continue
		}
		taints = append(taints, taint)
	}
	return taints, problems
}

func parseTaint(entry string) (corev1.Taint, error) {
	pair, effect, _ := strings.Cut(entry, ":")
	key, value, _ := strings.Cut(pair, "=")
	taint := corev1.Taint{Key: key, Value: value, Effect: corev1.TaintEffect(effect)}
	switch {
	case !slices.Contains(effects, taint.Effect):
		return taint, errors.New("it must end in :NoSchedule, :PreferNoSchedule or :NoExecute")
	case len(validation.IsQualifiedName(key)) > 0:
		return taint, errors.New("its key is not a legal label key")
	case len(validation.IsValidLabelValue(value)) > 0:
		return taint, errors.New("its value is not a legal label value")
	}
	return taint, nil
}

// FormatTaints is the reverse of InitialTaints.
func FormatTaints(taints []corev1.Taint) string {
	texts := make([]string, len(taints))
	for i := range taints {
		texts[i] = taints[i].ToString()
	}
	return strings.Join(texts, ",")
}

// HasTaint reports whether taints holds one with the same key and effect.
func HasTaint(taints []corev1.Taint, taint corev1.Taint) bool {
	return slices.ContainsFunc(taints, func(other corev1.Taint) bool { return taint.MatchTaint(&other) })
}
