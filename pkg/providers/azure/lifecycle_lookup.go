package azure

import (
	"cmp"
	"context"
	"errors"

	"github.com/gardener/machine-controller-manager/pkg/apis/machine/v1alpha1"
	"github.com/gardener/machine-controller-manager/pkg/util/provider/machinecodes/codes"
	corev1 "k8s.io/api/core/v1"

	"github.com/mcm-driver/mcm-driver/pkg/driver"
)

// machine is the subject of one lifecycle call.
type machine struct {
	scope
	spec  *spec
	waits waits
	// name is the VM's.
	name, providerID string
	// launched says that the Machine has a providerID. Its VM may have run workloads, so only DeleteMachine removes it.
	launched bool
}

func (p *Provider) machine(subject *v1alpha1.Machine, class *v1alpha1.MachineClass, secret *corev1.Secret) (*machine, error) {
	id := subject.Spec.ProviderID
	name := vmName(subject.Name, id)
	if err := validateName(name); err != nil {
		return nil, err
	}
	s, group, err := p.open(class, secret)
	if err != nil {
		return nil, err
	}
	return &machine{scope: group, spec: s, waits: p.waits, name: name, providerID: cmp.Or(id, s.providerID(name)), launched: id != ""}, nil
}

// find reads a resource for a lifecycle call. It returns nil if there is none, which counts as a success.
func (s scope) find(ctx context.Context, api *api, name string) (*resourceBody, error) {
	link := s.resourceLink(api, name)
	if api == vmAPI {
		link = s.statusLink(name)
	}
	var body resourceBody
	found := false
	if f := api.find.count(func() error {
		err := s.ask(ctx, api.find.at(link), &body)
		if found = err == nil; found || asFailure(err).absent() {
			return nil
		}
		return err
	}); f != nil {
		return nil, internal("get "+string(api.kind)+" "+name, f)
	}
	switch {
	case !found:
		return nil, nil
	case body.Name == "":
		return nil, internal("get "+string(api.kind)+" "+name, asFailure(errNoResource))
	}
	return &body, nil
}

var (
	errNoResource = errors.New("the reply to a get holds no resource")
	errNameTaken  = driver.Errorf(codes.AlreadyExists, "a VM of another cluster in the same resource group has the machine's name")
)

// findVM returns nil if the group has no such VM. If it is tagged as another cluster's, the error is errNameTaken,
// unless the Machine has a providerID: the VM may then be its own, under a class whose cluster key was edited.
func (m *machine) findVM(ctx context.Context) (*resourceBody, error) {
	vm, err := m.find(ctx, vmAPI, m.name)
	if vm == nil || !m.spec.ofOtherCluster(vm.Tags) {
		return vm, err
	}
	nic, err := m.find(ctx, nicAPI, m.name+nicSuffix)
	switch {
	case err != nil:
		return nil, err
	case nic != nil && nic.Properties.VirtualMachine != nil && !m.spec.nameTaken(vm.Tags, nic.Tags):
		return vm, nil
	case m.launched:
		return nil, driver.Errorf(codes.FailedPrecondition, "%s%s", m.spec.takenText(m.name, vm.Tags), ifNotOurs)
	}
	return nil, errNameTaken
}
