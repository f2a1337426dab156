package plan

import (
	"crypto/sha256"
	"encoding/json"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/gardener/machine-controller-manager/pkg/apis/machine/v1alpha1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/mcm-driver/mcm-driver/internal/condition"
	"github.com/mcm-driver/mcm-driver/internal/fleet"
	"github.com/mcm-driver/mcm-driver/internal/manifest"
	"github.com/mcm-driver/mcm-driver/internal/nodetemplate"
	"github.com/mcm-driver/mcm-driver/pkg/tags"
)

// MCM's own types would fail on the very values that must be reported.
type (
	metadata struct {
		Labels          textMap                 `json:"labels"`
		Annotations     textMap                 `json:"annotations"`
		OwnerReferences []metav1.OwnerReference `json:"ownerReferences"`
	}
	machineSpec struct {
		Class          v1alpha1.ClassSpec `json:"class"`
		NodeConditions string             `json:"nodeConditions"`
		NodeTemplate   struct {
			Metadata metadata `json:"metadata"`
			Spec     struct {
				Taints []corev1.Taint `json:"taints"`
			} `json:"spec"`
		} `json:"nodeTemplate"`
	}
	// members reads an object for the names of its members.
	members                 = map[string]json.RawMessage
	machineObject[Spec any] struct {
		Metadata metadata `json:"metadata"`
		Spec     Spec     `json:"spec"`
	}
)

// readMachine returns a Machine, or the machine template of a MachineDeployment or MachineSet, and the
// metadata of the object itself.
func readMachine[Spec any](object manifest.Object) (machine machineObject[Spec], outer metadata, err error) {
	if object.Kind == kindMachine {
		err = object.Decode(&machine)
		return machine, machine.Metadata, err
	}
	var owner machineObject[struct {
		Template machineObject[Spec] `json:"template"`
	}]
	err = object.Decode(&owner)
	return owner.Spec.Template, owner.Metadata, err
}

func (b *builder) addMachines(object manifest.Object) error {
	machine, outer, err := readMachine[machineSpec](object)
	if err != nil {
		return err
	}
	owned := len(outer.OwnerReferences) > 0
	if owned && object.Kind == kindSet {
		return nil // It is a copy of its MachineDeployment's template, or a past revision.
	}
	spec, read := fieldAt("spec.template.spec"), readInTemplate
	if object.Kind == kindMachine {
		spec, read = fieldAt("spec"), readInMachine
	}
	className := machine.Spec.Class.Name
	c, err := b.classOf(object, spec.field("class.name").path, className)
	if err != nil {
		return err
	}
	own, _ := machine.Metadata.Annotations.read(place{})
	pool := newPool(object, c.rules)
	operator, err := b.operatorFor(&pool)
	if err != nil {
		return err
	}
	at, node := spec.field("nodeTemplate"), machine.Spec.NodeTemplate
	t, problems := readTemplate(at.field("metadata"), node.Metadata.Labels, node.Metadata.Annotations, node.Spec.Taints)
	request := tags.ReadMachine(t.labels, t.annotations, own)
	if operator.Policy != nil {
		request.Pool = poolName(object, outer, t)
	}
	strays := misplaced(object, read, t.place.path+".labels or .annotations", t.place.path+".annotations")
	asks := fingerprint(object.Namespace, className, node, machine.Spec.NodeConditions, own[tags.SyncAnnotation], request.Pool, strays)
	if first, ok := b.planned[asks]; ok && owned && object.Kind == kindMachine {
		b.Pools[first].Alike++
		return nil
	}
	b.planned[asks] = len(b.Pools)

	pool.Class, pool.Notes = className, append(pool.Notes, c.notes...)
	if !c.used {
		pool.Notes = append(pool.Notes, "MachineClass "+tags.Quote(className)+" is not in the input, so its tags and their slots are left out")
	}
	pool.Problems = slices.Concat(c.problems, problems, unknownFields(object, at), strays)
	checkNodeKeys(&pool, t)
	checkNodeConditions(&pool, spec, machine.Spec.NodeConditions)
	t.check(&pool, request)
	t.planSettings(&pool, operator.Policy, c.unfit)
	if err := b.plan(&pool, c.rules, request, c.tags, operator); err != nil {
		return err
	}
	return b.keep(&b.Pools, pool)
}

// poolName returns the ${pool} of an object's Machines. m is the object's own metadata.
func poolName(object manifest.Object, m metadata, t template) string {
	machine := &v1alpha1.Machine{}
	machine.Name, machine.Spec.NodeTemplateSpec.Labels = object.Name, t.labels
	if object.Kind == kindMachine {
		machine.OwnerReferences = m.OwnerReferences
		machine.Labels, _ = m.Labels.read(place{})
	}
	return fleet.PoolName(machine)
}

// fingerprint is equal for values that encode alike.
func fingerprint(values ...any) [sha256.Size]byte {
	text, _ := json.Marshal(values)
	return sha256.Sum256(text)
}

// classOf returns the named class, marked as used, or an empty one on the cloud of the --cloud flag.
func (b *builder) classOf(object manifest.Object, field, name string) (*class, error) {
	switch c := b.classIndex.find(name, object.Namespace, object.File); {
	case name == "":
		return nil, object.Errorf("%s is missing", field)
	case c != nil && c.rules == nil:
		return nil, object.Errorf("its %s is skipped: %w", c, errOtherCloud)
	case c != nil:
		c.used = true
		return c, nil
	case b.Cloud == "":
		return nil, object.Errorf("%s: MachineClass %s is not in the input, or is in another namespace; add its file, or pass --cloud", field, tags.Quote(name))
	}
	rules, err := b.cloudAt(object, "--cloud", b.Cloud)
	return &class{rules: rules}, err
}

// unknownFields catches labels under a wrong or miscased name, which the cluster drops or MCM never reads.
func unknownFields(object manifest.Object, at place) []Problem {
	// The same text has been decoded once, into a narrower type.
	machine, _, _ := readMachine[members](object)
	var inTemplate, inMetadata members
	_ = json.Unmarshal(machine.Spec["nodeTemplate"], &inTemplate)
	_ = json.Unmarshal(inTemplate["metadata"], &inMetadata)

	var problems []Problem
	for _, name := range slices.Sorted(maps.Keys(machine.Spec)) {
		if name != "nodeTemplate" && strings.HasPrefix(strings.ToLower(name), "nodetemplate") {
			problems = append(problems, Problem{code: unknownField, place: at, subject: name, why: "MCM reads only this spelling, not " + tags.Quote(name)})
		}
	}
	refuse := func(parent place, found members, known ...string) {
		for _, name := range slices.Sorted(maps.Keys(found)) {
			if !slices.Contains(known, name) {
				why := fmt.Sprintf("MCM does not read %s; it reads %s", tags.Quote(name), strings.Join(known[:2], " and "))
				problems = append(problems, Problem{code: unknownField, place: parent, subject: name, why: why})
			}
		}
	}
	refuse(at, inTemplate, "metadata", "spec")
	// MCM writes an empty creationTimestamp itself.
	refuse(at.field("metadata"), inMetadata, "labels", "annotations", "creationTimestamp")
	return problems
}

// checkNodeKeys reports what a Node cannot hold. The CRD stores it all the same.
func checkNodeKeys(pool *Pool, t template) {
	var keptOff []string
	for _, key := range nodetemplate.KeysInvalidForNode(t.labels, t.annotations) {
		if tags.Concerns(key) {
			keptOff = append(keptOff, key)
		} else {
			why := "the key " + tags.Quote(key) + " is not legal in Kubernetes and is kept off the Node"
			pool.Problems = append(pool.Problems, Problem{code: illegalKey, place: t.place, subject: key, why: why})
		}
	}
	for _, key := range nodetemplate.LabelsBlockingSync(t.labels) {
		why := tags.Quote(t.labels[key]) + " is not a legal label value, and stops MCM's sync of labels and taints"
		pool.Problems = append(pool.Problems, Problem{code: illegalValue, place: t.place.field("labels").key(key), subject: t.labels[key], why: why})
	}
	if len(keptOff) > 0 {
		pool.Notes = append(pool.Notes, fmt.Sprintf("no Node can hold %s; this sidecar keeps such entries off the Node, "+
			"but they stop an upstream sidecar's sync of labels and taints", tags.Quote(keptOff[0])))
	}
}

// checkNodeConditions refuses a list that makes our condition a sign of ill health.
func checkNodeConditions(pool *Pool, parent place, list string) {
	if condition.Listed(list) {
		pool.Problems = append(pool.Problems, Problem{code: conditionListed, place: parent.field("nodeConditions"), why: condition.ListedProblem})
	}
}
