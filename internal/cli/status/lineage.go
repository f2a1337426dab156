package status

import (
	"cmp"
	"maps"
	"slices"

	"github.com/gardener/machine-controller-manager/pkg/apis/machine/v1alpha1"
	"k8s.io/apimachinery/pkg/api/equality"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/types"

	"github.com/mcm-driver/mcm-driver/pkg/settings"
	"github.com/mcm-driver/mcm-driver/pkg/tags"
)

// origin is the object where a pool's tags are edited.
type origin struct {
	Pool
	template *v1alpha1.MachineTemplateSpec
	want     [topics]asked
	replicas int32
	// listed says that the selector matches the pool's template, so it is shown even without machines.
	listed, deleted bool
	members         []*v1alpha1.Machine
}

// lineage is what a MachineSet passes on to its Machines.
type lineage struct {
	*origin
	// old says that the MachineSet never gets its MachineDeployment's edits, and behind that it lacks the latest one.
	old    bool
	behind [topics]bool
}

// asked identifies what a Machine's spec asks for. It is equal for two specs that give a machine the same tags, or the same settings.
type asked struct {
	entries, class, poolLabel string
}

// family links a Fleet's Machines to their pools.
type family struct {
	*Fleet
	classes      map[string]*v1alpha1.MachineClass
	classDigests map[string][topics]string
	origins      []*origin
	sets         map[types.UID]lineage
}

func newFamily(fleet *Fleet) *family {
	f := &family{Fleet: fleet, classes: map[string]*v1alpha1.MachineClass{}, classDigests: map[string][topics]string{}, sets: map[types.UID]lineage{}}
	for i := range f.Classes {
		class := &f.Classes[i]
		f.classes[class.Name], f.classDigests[class.Name] = class, classDigests(class.ProviderSpec.Raw)
	}
	addPool := func(object metav1.Object, template *v1alpha1.MachineTemplateSpec, replicas int32) *origin {
		o := f.addOrigin(object, template)
		o.replicas, o.listed = replicas, f.Selector.Matches(labels.Set(template.Labels))
		return o
	}

	setsOf := map[types.UID][]*v1alpha1.MachineSet{}
	for i := range f.Sets {
		setsOf[controllerOf(&f.Sets[i])] = append(setsOf[controllerOf(&f.Sets[i])], &f.Sets[i])
	}
	for i := range f.Deployments {
		deployment := &f.Deployments[i]
		o := addPool(deployment, &deployment.Spec.Template, deployment.Spec.Replicas)
		current := currentSet(deployment, setsOf[deployment.UID])
		for _, set := range setsOf[deployment.UID] {
			from := lineage{origin: o, old: set != current}
			for t, has := range f.askedBy(&set.Spec.Template.Spec) {
				from.behind[t] = has != o.want[t]
			}
			f.sets[set.UID] = from
		}
	}
	for i := range f.Sets {
		set := &f.Sets[i]
		if _, ok := f.sets[set.UID]; !ok {
			f.sets[set.UID] = lineage{origin: addPool(set, &set.Spec.Template, set.Spec.Replicas)}
		}
	}
	return f
}

// lineageOf makes a pool of a Machine that has no MachineSet.
func (f *family) lineageOf(machine *v1alpha1.Machine) lineage {
	if from, ok := f.sets[controllerOf(machine)]; ok {
		return from
	}
	return lineage{origin: f.addOrigin(machine, &v1alpha1.MachineTemplateSpec{Spec: machine.Spec})}
}

func (f *family) addOrigin(object metav1.Object, template *v1alpha1.MachineTemplateSpec) *origin {
	o := &origin{
		Pool:     Pool{Namespace: object.GetNamespace(), Name: object.GetName()},
		template: template, want: f.askedBy(&template.Spec), deleted: object.GetDeletionTimestamp() != nil,
	}
	f.origins = append(f.origins, o)
	return o
}

func classDigests(providerSpec []byte) [topics]string {
	return [topics]string{tags.ClassDigest(providerSpec), settings.ClassDigest(providerSpec)}
}

func (f *family) classDigestsOf(spec *v1alpha1.MachineSpec) [topics]string {
	if digests, exists := f.classDigests[spec.Class.Name]; exists {
		return digests
	}
	return classDigests(nil)
}

func (f *family) askedBy(spec *v1alpha1.MachineSpec) [topics]asked {
	request := requestOf(spec)
	a := asked{entries: request.Digest(), class: f.classDigestsOf(spec)[aboutTags]}
	// Only a policy can put the pool's name into a tag.
	if f.Policy != nil || f.PolicyHidden {
		a.poolLabel = request.Pool
	}
	return [topics]asked{a, f.settingsAskedBy(spec)}
}

func requestOf(spec *v1alpha1.MachineSpec) tags.Request {
	return tags.Read(spec.NodeTemplateSpec.Labels, spec.NodeTemplateSpec.Annotations)
}

func controllerOf(object metav1.Object) types.UID {
	if owner := metav1.GetControllerOfNoCopy(object); owner != nil {
		return owner.UID
	}
	return ""
}

// currentSet returns the one MachineSet that MCM copies edits to: the oldest whose template differs from the
// MachineDeployment's in nothing that calls for a rollout. It is nil until MCM has made that set.
func currentSet(deployment *v1alpha1.MachineDeployment, sets []*v1alpha1.MachineSet) *v1alpha1.MachineSet {
	slices.SortFunc(sets, func(a, b *v1alpha1.MachineSet) int {
		return cmp.Or(a.CreationTimestamp.Compare(b.CreationTimestamp.Time), cmp.Compare(a.Name, b.Name))
	})
	want := rolledParts(deployment.Spec.Template)
	for _, set := range sets {
		if equality.Semantic.DeepEqual(rolledParts(set.Spec.Template), want) {
			return set
		}
	}
	return nil
}

// rolledParts clears what MCM changes without a new MachineSet. MCM's own comparison is in a package that
// would register its core's metrics in the sidecar.
func rolledParts(template v1alpha1.MachineTemplateSpec) v1alpha1.MachineTemplateSpec {
	template.Labels = maps.Clone(template.Labels)
	delete(template.Labels, v1alpha1.DefaultMachineDeploymentUniqueLabelKey)
	template.Spec.NodeTemplateSpec, template.Spec.MachineConfiguration, template.Spec.Class.Kind = v1alpha1.NodeTemplateSpec{}, nil, ""
	return template
}
