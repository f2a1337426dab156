package router_test

import (
	"context"
	"time"

	"github.com/gardener/machine-controller-manager/pkg/apis/machine/v1alpha1"
	mcm "github.com/gardener/machine-controller-manager/pkg/util/provider/driver"
	corev1 "k8s.io/api/core/v1"

	"github.com/mcm-driver/mcm-driver/pkg/driver"
	"github.com/mcm-driver/mcm-driver/pkg/tags"
)

type kv = map[string]string

// provider is its own Account, whose VMs all have vmTags. It answers each other call with the next of errs.
type provider struct {
	rules    *tags.Rules
	errs     []error
	calls    int
	launches []kv

	vmTags                              kv
	specErr, readErr, diskErr, writeErr error
	panics                              bool
	patience                            time.Duration
	reads                               int
	written                             []driver.Change
}

func (p *provider) next() (err error) {
	if p.calls++; len(p.errs) > 0 {
		err, p.errs = p.errs[0], p.errs[1:]
	}
	return err
}

func (p *provider) Rules() *tags.Rules { return p.rules }

func (p *provider) CreateMachine(_ context.Context, _ *mcm.CreateMachineRequest, launch tags.Launch) (*mcm.CreateMachineResponse, error) {
	p.launches = append(p.launches, launch.Tags(tags.Instance, nil))
	return &mcm.CreateMachineResponse{LastKnownState: "state"}, p.next()
}

func (p *provider) InitializeMachine(context.Context, *mcm.InitializeMachineRequest) (*mcm.InitializeMachineResponse, error) {
	return nil, p.next()
}

func (p *provider) DeleteMachine(context.Context, *mcm.DeleteMachineRequest) (*mcm.DeleteMachineResponse, error) {
	return nil, p.next()
}

func (p *provider) GetMachineStatus(context.Context, *mcm.GetMachineStatusRequest) (*mcm.GetMachineStatusResponse, error) {
	return nil, p.next()
}

func (p *provider) ListMachines(context.Context, *mcm.ListMachinesRequest) (*mcm.ListMachinesResponse, error) {
	return nil, p.next()
}

func (p *provider) VolumeID(spec *corev1.PersistentVolumeSpec) (string, bool) {
	return spec.CSI.VolumeHandle, spec.CSI.Driver == p.rules.Provider
}

func (p *provider) UnknownFields([]byte) []string { return []string{"providerSpec.novel"} }

func (p *provider) CheckSpec([]byte) error { return p.specErr }

func (p *provider) Account(_ *v1alpha1.MachineClass, _ *corev1.Secret, patience time.Duration) (driver.Account, error) {
	p.patience = patience
	return p, p.next()
}

func (p *provider) Place() string { return "region" }

func (p *provider) BatchSize() int { return 1000 }

func (p *provider) Observe(_ context.Context, subjects []driver.Subject) (seen []driver.Observation) {
	p.reads++
	for _, s := range subjects {
		vm := driver.Resource{Kind: driver.Instance, Name: s.Name, TagSet: driver.TagSet{Tags: p.vmTags}}
		seen = append(seen, driver.Observation{Resources: []driver.Resource{vm}, Err: p.readErr, Unread: p.diskErr})
	}
	return seen
}

func (p *provider) Write(_ context.Context, change driver.Change) (*driver.TagSet, error) {
	if p.panics {
		panic("private detail")
	}
	p.written = append(p.written, change)
	return nil, p.writeErr
}

func (p *provider) Check(context.Context, driver.Change) error { return nil }

type request = driver.UpdateMachineRequest

const (
	credential = "hush-0123456789"
	// declared is a ledger with the class's tag.
	declared = `{"version":2,"revision":1,"tags":{"tier":{"values":[{"value":"a","by":"class"}],"new":true}}}`
)

func newRequest(pool kv) *request {
	r := &request{
		Machine:      &v1alpha1.Machine{},
		MachineClass: &v1alpha1.MachineClass{Provider: "AWS"},
		Secret:       &corev1.Secret{Data: map[string][]byte{"secretAccessKey": []byte(credential)}},
	}
	r.Machine.Name, r.Machine.Spec.ProviderID, r.Machine.Spec.NodeTemplateSpec.Labels = "m", "id", pool
	r.Machine.Annotations = kv{tags.LedgerAnnotation: declared}
	r.MachineClass.ProviderSpec.Raw = []byte(`{"tags": {"tier": "a"}}`)
	return r
}
