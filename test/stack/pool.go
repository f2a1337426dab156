package stack

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"strings"

	"github.com/gardener/machine-controller-manager/pkg/apis/machine/v1alpha1"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/util/intstr"
	"k8s.io/client-go/util/retry"

	"github.com/mcm-driver/mcm-driver/internal/condition"
	"github.com/mcm-driver/mcm-driver/pkg/driver"
	"github.com/mcm-driver/mcm-driver/pkg/tags"
	"github.com/mcm-driver/mcm-driver/pkg/tags/ledger"
)

// Template is a nodeTemplate. In an edit, its maps are never nil.
type Template = v1alpha1.NodeTemplateSpec

// Pool is a MachineDeployment and the class of the same name.
type Pool struct {
	*Shoot
	Name string
}

// Pool names a pool, which need not exist yet. The namespace is part of the name because Nodes have none.
func (s *Shoot) Pool(name string) *Pool {
	return &Pool{Shoot: s, Name: s.Namespace + "-" + name}
}

// Class returns the pool's class, to be passed to Create.
func (p *Pool) Class(classTags map[string]string) *v1alpha1.MachineClass {
	return &v1alpha1.MachineClass{
		ObjectMeta:           metav1.ObjectMeta{Name: p.Name, Namespace: p.Namespace},
		Provider:             p.Account.Provider(),
		ProviderSpec:         runtime.RawExtension{Raw: p.Account.Spec(p.Namespace, classTags)},
		SecretRef:            &corev1.SecretReference{Name: UserDataSecret, Namespace: p.Namespace},
		CredentialsSecretRef: &corev1.SecretReference{Name: CredentialsSecret, Namespace: p.Namespace},
		NodeTemplate: &v1alpha1.NodeTemplate{
			Capacity:     corev1.ResourceList{"cpu": resource.MustParse("2"), "gpu": resource.MustParse("0"), "memory": resource.MustParse("8Gi")},
			InstanceType: "small", Region: "region", Zone: "zone",
		},
	}
}

// Create creates the class and the MachineDeployment.
func (p *Pool) Create(ctx context.Context, class *v1alpha1.MachineClass, replicas int32, template Template) error {
	if _, err := p.Machines.MachineV1alpha1().MachineClasses(p.Namespace).Create(ctx, class, metav1.CreateOptions{}); err != nil {
		return err
	}
	selector := map[string]string{"name": p.Name}
	_, err := p.Machines.MachineV1alpha1().MachineDeployments(p.Namespace).Create(ctx, &v1alpha1.MachineDeployment{
		ObjectMeta: metav1.ObjectMeta{Name: p.Name},
		Spec: v1alpha1.MachineDeploymentSpec{
			Replicas: replicas,
			Selector: &metav1.LabelSelector{MatchLabels: selector},
			Strategy: v1alpha1.MachineDeploymentStrategy{
				Type: v1alpha1.RollingUpdateMachineDeploymentStrategyType,
				RollingUpdate: &v1alpha1.RollingUpdateMachineDeployment{UpdateConfiguration: v1alpha1.UpdateConfiguration{
					MaxSurge: new(intstr.FromInt32(1)), MaxUnavailable: new(intstr.FromInt32(0)),
				}},
			},
			Template: v1alpha1.MachineTemplateSpec{
				ObjectMeta: metav1.ObjectMeta{Labels: selector},
				Spec:       v1alpha1.MachineSpec{Class: v1alpha1.ClassSpec{Kind: "MachineClass", Name: p.Name}, NodeTemplateSpec: template},
			},
		},
	}, metav1.CreateOptions{})
	return err
}

// Updater is the part of a typed client that Update needs.
type Updater[Object any] interface {
	Get(context.Context, string, metav1.GetOptions) (Object, error)
	Update(context.Context, Object, metav1.UpdateOptions) (Object, error)
}

// Update edits an object, again if someone else wrote it meanwhile.
func Update[Object any](ctx context.Context, client Updater[Object], name string, edit func(Object)) error {
	backoff := retry.DefaultRetry
	backoff.Steps = 100
	return retry.RetryOnConflict(backoff, func() error {
		object, err := client.Get(ctx, name, metav1.GetOptions{})
		if err != nil {
			return err
		}
		edit(object)
		_, err = client.Update(ctx, object, metav1.UpdateOptions{})
		return err
	})
}

// EditDeployment edits the MachineDeployment.
func (p *Pool) EditDeployment(ctx context.Context, edit func(*v1alpha1.MachineDeployment)) error {
	return Update(ctx, p.Machines.MachineV1alpha1().MachineDeployments(p.Namespace), p.Name, edit)
}

// Edit edits the pool's nodeTemplate.
func (p *Pool) Edit(ctx context.Context, edit func(*Template)) error {
	return p.EditDeployment(ctx, func(d *v1alpha1.MachineDeployment) {
		template := &d.Spec.Template.Spec.NodeTemplateSpec
		if template.Labels == nil {
			template.Labels = map[string]string{}
		}
		if template.Annotations == nil {
			template.Annotations = map[string]string{}
		}
		edit(template)
	})
}

// EditClass edits the class.
func (p *Pool) EditClass(ctx context.Context, edit func(*v1alpha1.MachineClass)) error {
	return Update(ctx, p.Machines.MachineV1alpha1().MachineClasses(p.Namespace), p.Name, edit)
}

// SetClassTags replaces the class's tags, but for those of identity.
func (p *Pool) SetClassTags(ctx context.Context, classTags map[string]string) error {
	return p.EditClass(ctx, func(class *v1alpha1.MachineClass) { class.ProviderSpec.Raw = p.Account.Spec(p.Namespace, classTags) })
}

// Members returns the pool's Machines by name, from a cache. They must not be changed.
func (p *Pool) Members() []*v1alpha1.Machine {
	var members []*v1alpha1.Machine
	for _, obj := range p.Kubelet.Machines.List() {
		if machine := obj.(*v1alpha1.Machine); machine.Labels["name"] == p.Name {
			members = append(members, machine)
		}
	}
	slices.SortFunc(members, func(a, b *v1alpha1.Machine) int { return strings.Compare(a.Name, b.Name) })
	return members
}

// Digest returns the digest of a condition about this template and class, without a policy.
func Digest(template Template, providerSpec []byte) tags.Digest {
	return tags.Digest{Pool: tags.Read(template.Labels, template.Annotations).Digest(), Class: tags.ClassDigest(providerSpec)}
}

// WaitFor waits until the pool has its size and every Machine is up and reports this reason for the pool's
// current tags, at its ledger's revision.
func (p *Pool) WaitFor(ctx context.Context, reason driver.Reason) error {
	check, err := p.checkFor(ctx, reason)
	if err != nil {
		return err
	}
	return Wait(ctx, check)
}

// Reports is WaitFor without the waiting.
func (p *Pool) Reports(ctx context.Context, reason driver.Reason) error {
	check, err := p.checkFor(ctx, reason)
	if err != nil {
		return err
	}
	return check()
}

// request reads what the pool asks for.
func (p *Pool) request(ctx context.Context) (*v1alpha1.MachineDeployment, *v1alpha1.MachineClass, *tags.Policy, error) {
	client := p.Machines.MachineV1alpha1()
	deployment, err := client.MachineDeployments(p.Namespace).Get(ctx, p.Name, metav1.GetOptions{})
	if err != nil {
		return nil, nil, nil, err
	}
	class, err := client.MachineClasses(p.Namespace).Get(ctx, deployment.Spec.Template.Spec.Class.Name, metav1.GetOptions{})
	if err != nil {
		return nil, nil, nil, err
	}
	policy, err := p.Policy(ctx)
	return deployment, class, policy, err
}

// checkFor returns a check that needs only the cache.
func (p *Pool) checkFor(ctx context.Context, reason driver.Reason) (func() error, error) {
	deployment, class, policy, err := p.request(ctx)
	if err != nil {
		return nil, err
	}
	template := deployment.Spec.Template.Spec.NodeTemplateSpec
	request := tags.Read(template.Labels, template.Annotations)
	request.Pool = cmp.Or(request.Pool, p.Name)
	digest := tags.NewDigest(request, tags.ClassDigest(class.ProviderSpec.Raw), policy)
	up := v1alpha1.MachineRunning
	if p.NoTarget {
		up = v1alpha1.MachineAvailable
	}
	return func() error {
		members := p.Members()
		if len(members) != int(deployment.Spec.Replicas) {
			return fmt.Errorf("the pool has %d machines, want %d", len(members), deployment.Spec.Replicas)
		}
		for _, machine := range members {
			if machine.Status.CurrentStatus.Phase != up {
				return fmt.Errorf("%s is %q: %s", machine.Name, machine.Status.CurrentStatus.Phase, machine.Status.LastOperation.Description)
			}
			want := condition.Request{Digest: digest, Revision: ledger.RevisionOf(machine.Annotations[tags.LedgerAnnotation])}
			if c := condition.Find(machine.Status.Conditions); c.Reason != string(reason) || condition.RequestOf(c) != want {
				return fmt.Errorf("%s reports %q: %s; want %s %s", machine.Name, c.Reason, c.Message, reason, want)
			}
		}
		return nil
	}, nil
}
