// Package fleet turns Machines, their classes, the classes' Secrets and the operator's policy into requests for the driver.
package fleet

import (
	"bytes"
	"crypto/sha256"
	"fmt"
	"maps"
	"unique"

	"github.com/gardener/machine-controller-manager/pkg/apis/machine/v1alpha1"
	machinelisters "github.com/gardener/machine-controller-manager/pkg/client/listers/machine/v1alpha1"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/labels"
	corelisters "k8s.io/client-go/listers/core/v1"

	"github.com/mcm-driver/mcm-driver/pkg/driver"
	"github.com/mcm-driver/mcm-driver/pkg/settings"
	"github.com/mcm-driver/mcm-driver/pkg/tags"
)

// Input is everything that a machine's tags depend on, apart from its ledger. Two equal Inputs request the same tags.
type Input struct {
	// Settings says that the Input is about the machine's settings instead.
	Settings bool
	Class    *Class
	// Policy is nil if its Secret is missing.
	Policy *tags.Policy
	// template identifies the nodeTemplate's entries that concern tags.
	template   unique.Handle[string]
	Digest     tags.Digest
	ProviderID string
	Paused     bool
}

// Class is a MachineClass with its credentials. A change to either gives a new Class.
type Class struct {
	Name string
	// Object is nil if the class does not exist.
	Object *v1alpha1.MachineClass
	// Secret has no user data.
	Secret  *corev1.Secret
	Account Account
	// digest is about its tags, and settingsDigest about the rest.
	digest, settingsDigest string
}

// Account identifies a provider and a set of credentials. Machines whose classes have the same Account can be tagged in
// one pass.
type Account struct {
	provider    string
	credentials [sha256.Size]byte
}

// Resolver finds the Inputs of one namespace's Machines. It is not safe for concurrent use.
type Resolver struct {
	namespace string
	classes   machinelisters.MachineClassNamespaceLister
	secrets   corelisters.SecretLister
	known     map[string]*Class
	// policy is read at its first use, when the listers have synced.
	policy     *tags.Policy
	policyRead bool
}

// NewResolver returns a Resolver that reads from these listers.
func NewResolver(namespace string, classes machinelisters.MachineClassLister, secrets corelisters.SecretLister) *Resolver {
	return &Resolver{namespace: namespace, classes: classes.MachineClasses(namespace), secrets: secrets, known: map[string]*Class{}}
}

// Class returns a class with its credentials. It sees a change of the class or its Secrets once Refresh has been called.
func (r *Resolver) Class(name string) *Class {
	if r.known[name] == nil {
		r.known[name] = r.read(name)
	}
	return r.known[name]
}

// Policy returns the operator's policy, or nil. It sees a change that concerns machines once RefreshPolicy has been called.
func (r *Resolver) Policy() *tags.Policy {
	if !r.policyRead {
		r.RefreshPolicy()
	}
	return r.policy
}

// ReplacePolicy makes the Inputs use a policy other than the Secret's, until RefreshPolicy is called.
func (r *Resolver) ReplacePolicy(policy *tags.Policy) {
	r.policy, r.policyRead = policy, true
}

// RefreshPolicy reads the policy again, and reports whether the machines' Inputs have changed.
func (r *Resolver) RefreshPolicy() bool {
	policy := CachedPolicy(r.secrets, r.namespace)
	changed := !policy.SameForMachines(r.policy)
	if r.policyRead = true; changed {
		r.policy = policy
	}
	return changed
}

// Input returns a Machine's Input.
func (r *Resolver) Input(machine *v1alpha1.Machine) Input {
	class, policy := r.Class(machine.Spec.Class.Name), r.Policy()
	labels, annotations := tagEntries(machine, policy)
	requested := tags.ReadMachine(labels, annotations, machine.Annotations)
	return Input{
		Class:  class,
		Policy: policy,
		// fmt prints a map in key order.
		template:   unique.Make(fmt.Sprintf("%q%q", labels, annotations)),
		Digest:     tags.NewDigest(requested, class.digest, policy),
		ProviderID: machine.Spec.ProviderID,
		Paused:     requested.Paused,
	}
}

// Current reports whether an Input's class and policy are still as they were.
func (r *Resolver) Current(in Input) bool {
	return r.known[in.Class.Name] == in.Class && r.policy == in.Policy
}

// Refresh reads a class and its Secrets again, and reports whether its machines' Inputs may have changed.
func (r *Resolver) Refresh(name string) bool {
	old, class := r.known[name], r.read(name)
	if old != nil && old.Object != nil && class.Object != nil && old.Account == class.Account &&
		bytes.Equal(old.Object.ProviderSpec.Raw, class.Object.ProviderSpec.Raw) {
		return false
	}
	delete(r.known, name)
	return true
}

// ClassesOf returns the names of the classes that use a Secret.
func (r *Resolver) ClassesOf(secret string) (names []string) {
	classes, _ := r.classes.List(labels.Everything())
	for _, class := range classes {
		for _, ref := range secretRefs(class) {
			if ref.Name == secret {
				names = append(names, class.Name)
			}
		}
	}
	return names
}

func (r *Resolver) read(name string) *Class {
	object, err := r.classes.Get(name)
	if err != nil {
		return &Class{Name: name, digest: tags.ClassDigest(nil), settingsDigest: settings.ClassDigest(nil)}
	}
	// As in MCM, credentialsSecretRef wins over secretRef, and a missing Secret counts as empty. The driver then
	// reports which key is missing.
	data := map[string][]byte{}
	for _, ref := range secretRefs(object) {
		if secret, err := r.secrets.Secrets(ref.Namespace).Get(ref.Name); err == nil {
			maps.Copy(data, secret.Data)
		}
	}
	delete(data, driver.UserDataKey)
	return &Class{
		Name: name, Object: object, Secret: &corev1.Secret{Data: data},
		Account: Account{object.Provider, driver.Fingerprint(data)}, digest: tags.ClassDigest(object.ProviderSpec.Raw),
		settingsDigest: settings.ClassDigest(object.ProviderSpec.Raw),
	}
}

func secretRefs(class *v1alpha1.MachineClass) (refs []*corev1.SecretReference) {
	for _, ref := range []*corev1.SecretReference{class.SecretRef, class.CredentialsSecretRef} {
		if ref != nil {
			refs = append(refs, ref)
		}
	}
	return refs
}

// tagEntries returns the part of a Machine's nodeTemplate that concerns tags. Under a policy, that includes the pool's name.
func tagEntries(machine *v1alpha1.Machine, policy *tags.Policy) (labels, annotations map[string]string) {
	labels, annotations = entries(machine, func(key string) bool { return tags.Concerns(key) && !tags.IsAboutSettings(key) })
	if policy != nil {
		labels[tags.PoolLabel] = PoolName(machine)
	}
	return labels, annotations
}

func entries(machine *v1alpha1.Machine, concerns func(key string) bool) (labels, annotations map[string]string) {
	concerning := func(all map[string]string) map[string]string {
		some := map[string]string{}
		for key, value := range all {
			if concerns(key) {
				some[key] = value
			}
		}
		return some
	}
	return concerning(machine.Spec.NodeTemplateSpec.Labels), concerning(machine.Spec.NodeTemplateSpec.Annotations)
}
