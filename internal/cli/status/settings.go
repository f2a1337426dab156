package status

import (
	"github.com/gardener/machine-controller-manager/pkg/apis/machine/v1alpha1"
	corev1 "k8s.io/api/core/v1"

	"github.com/mcm-driver/mcm-driver/internal/condition"
	"github.com/mcm-driver/mcm-driver/pkg/settings"
	"github.com/mcm-driver/mcm-driver/pkg/tags"
)

// topic is what a verdict is about. Each has a condition and a ledger of its own, and an edit of one leaves the other's
// verdict as it is.
type topic int

const (
	aboutTags topic = iota
	aboutSettings
	topics
)

func (t topic) String() string {
	return [topics]string{"tags", "settings"}[t]
}

func (t topic) conditionType() corev1.NodeConditionType {
	return condition.Request{Settings: t == aboutSettings}.Type()
}

// hasSettings reports whether a machine has a verdict about settings. Its condition counts too: that alone shows the settings
// of a policy that cannot be read, and it stays until the driver has noticed that a pool has stopped asking.
func hasSettings(request settings.Request, conditions []corev1.NodeCondition) bool {
	return request.Asks() || condition.OfType(condition.SettingsType, conditions).Type != ""
}

func (f *family) providerOf(spec *v1alpha1.MachineSpec) string {
	if class := f.classes[spec.Class.Name]; class != nil {
		return class.Provider
	}
	return ""
}

func (f *family) settingsOf(spec *v1alpha1.MachineSpec) settings.Request {
	return settings.Read(f.providerOf(spec), spec.NodeTemplateSpec.Labels, spec.NodeTemplateSpec.Annotations, f.Policy)
}

// settingsAskedBy leaves out a class that the pool does not follow, so that a rollout to another one holds no setting back.
func (f *family) settingsAskedBy(spec *v1alpha1.MachineSpec) asked {
	a := asked{entries: settings.PoolDigest(spec.NodeTemplateSpec.Labels, spec.NodeTemplateSpec.Annotations)}
	if f.settingsOf(spec).FollowClass {
		a.class = f.classDigestsOf(spec)[aboutSettings]
	}
	return a
}

func (f *family) settingsDigest(spec *v1alpha1.MachineSpec) tags.Digest {
	node := spec.NodeTemplateSpec
	return settings.Digest(f.providerOf(spec), node.Labels, node.Annotations, f.classDigestsOf(spec)[aboutSettings], f.Policy)
}
