package rpc

import (
	"maps"
	"strings"

	"github.com/gardener/machine-controller-manager/pkg/apis/machine/v1alpha1"
	"google.golang.org/protobuf/types/known/durationpb"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/mcm-driver/mcm-driver/pkg/driver"
	driverv1 "github.com/mcm-driver/mcm-driver/pkg/driver/api/mcmdriver/v1"
	"github.com/mcm-driver/mcm-driver/pkg/settings"
	"github.com/mcm-driver/mcm-driver/pkg/tags"
	"github.com/mcm-driver/mcm-driver/pkg/tags/ledger"
	"github.com/mcm-driver/mcm-driver/pkg/tags/policyfile"
)

func machineToWire(m *v1alpha1.Machine) *driverv1.Machine {
	if m == nil {
		return nil
	}
	return &driverv1.Machine{
		Name:                    m.Name,
		Namespace:               m.Namespace,
		Uid:                     string(m.UID),
		Labels:                  m.Labels,
		Annotations:             m.Annotations,
		ProviderId:              m.Spec.ProviderID,
		NodeTemplateLabels:      m.Spec.NodeTemplateSpec.Labels,
		NodeTemplateAnnotations: m.Spec.NodeTemplateSpec.Annotations,
		LastKnownState:          m.Status.LastKnownState,
	}
}

func machineFromWire(w *driverv1.Machine) *v1alpha1.Machine {
	if w == nil {
		return nil
	}
	m := &v1alpha1.Machine{}
	m.Name, m.Namespace, m.UID = w.Name, w.Namespace, types.UID(w.Uid)
	m.Labels, m.Annotations = w.Labels, w.Annotations
	m.Spec.ProviderID = w.ProviderId
	m.Spec.NodeTemplateSpec.Labels, m.Spec.NodeTemplateSpec.Annotations = w.NodeTemplateLabels, w.NodeTemplateAnnotations
	m.Status.LastKnownState = w.LastKnownState
	return m
}

func classToWire(c *v1alpha1.MachineClass) *driverv1.MachineClass {
	if c == nil {
		return nil
	}
	return &driverv1.MachineClass{Name: c.Name, Namespace: c.Namespace, Provider: c.Provider, ProviderSpec: c.ProviderSpec.Raw}
}

func classFromWire(w *driverv1.MachineClass) *v1alpha1.MachineClass {
	if w == nil {
		return nil
	}
	c := &v1alpha1.MachineClass{Provider: w.Provider}
	c.Name, c.Namespace, c.ProviderSpec.Raw = w.Name, w.Namespace, w.ProviderSpec
	return c
}

func secretToWire(s *corev1.Secret) *driverv1.Secret {
	if s == nil {
		return nil
	}
	return &driverv1.Secret{Data: s.Data}
}

func secretFromWire(w *driverv1.Secret) *corev1.Secret {
	if w == nil {
		return nil
	}
	return &corev1.Secret{Data: w.Data}
}

func withoutUserData(w *driverv1.Secret) *driverv1.Secret {
	if _, ok := w.GetData()[driver.UserDataKey]; !ok {
		return w
	}
	data := maps.Clone(w.Data)
	delete(data, driver.UserDataKey)
	return &driverv1.Secret{Data: data}
}

func policyToWire(p *tags.Policy) *driverv1.Policy {
	if p == nil {
		return nil
	}
	return &driverv1.Policy{Text: []byte(p.Text)}
}

func policyFromWire(w *driverv1.Policy) *tags.Policy {
	if w == nil {
		return nil
	}
	return policyfile.Read(string(w.Text))
}

func vmToWire(providerID, nodeName string, addresses []corev1.NodeAddress) *driverv1.VM {
	vm := &driverv1.VM{ProviderId: providerID, NodeName: nodeName}
	for _, a := range addresses {
		vm.Addresses = append(vm.Addresses, &driverv1.NodeAddress{Type: string(a.Type), Address: a.Address})
	}
	return vm
}

func vmFromWire(vm *driverv1.VM) (providerID, nodeName string, addresses []corev1.NodeAddress) {
	for _, a := range vm.GetAddresses() {
		addresses = append(addresses, corev1.NodeAddress{Type: corev1.NodeAddressType(a.Type), Address: a.Address})
	}
	return vm.GetProviderId(), vm.GetNodeName(), addresses
}

func updateToWire(r *driver.UpdateMachineResponse) *driverv1.UpdateMachineResponse {
	return &driverv1.UpdateMachineResponse{
		Reason:     string(r.Reason),
		Message:    validText(r.Message),
		Record:     r.Ledger,
		Transient:  r.Transient,
		RetryAfter: durationpb.New(r.RetryAfter),
		NodeLabels: r.NodeLabels,
		Warnings:   r.Warnings,
		SyncedTags: validText(r.SyncedTags),

		OtherStorage:  r.OtherStorage,
		RecordCanWait: r.LedgerCanWait,
		Differs:       r.Differs,
		Changes:       changesToWire(r.Changes),
		Released:      changesToWire(r.Released),
		AboutSettings: r.AboutSettings,
		Items:         progressToWire(r.Items),
	}
}

func updateFromWire(w *driverv1.UpdateMachineResponse) *driver.UpdateMachineResponse {
	return &driver.UpdateMachineResponse{
		Reason:     driver.Reason(w.GetReason()),
		Message:    w.GetMessage(),
		Ledger:     w.GetRecord(),
		Transient:  w.GetTransient(),
		RetryAfter: w.GetRetryAfter().AsDuration(),
		NodeLabels: w.GetNodeLabels(),
		Warnings:   w.GetWarnings(),
		SyncedTags: w.GetSyncedTags(),

		OtherStorage:  w.GetOtherStorage(),
		LedgerCanWait: w.GetRecordCanWait(),
		Differs:       w.GetDiffers(),
		Changes:       changesFromWire(w.GetChanges()),
		Released:      changesFromWire(w.GetReleased()),
		AboutSettings: w.GetAboutSettings(),
		Items:         progressFromWire(w.GetItems()),
	}
}

func changesToWire(changes []driver.TagChange) (w []*driverv1.TagChange) {
	for _, c := range changes {
		w = append(w, &driverv1.TagChange{Resource: c.Resource, Key: c.Key, OldValue: c.Old, NewValue: c.New, Cause: string(c.Cause), Held: c.Held})
	}
	return w
}

func changesFromWire(w []*driverv1.TagChange) (changes []driver.TagChange) {
	for _, c := range w {
		changes = append(changes, driver.TagChange{Resource: c.Resource, Key: c.Key, Old: c.OldValue, New: c.NewValue, Cause: ledger.Cause(c.Cause), Held: c.Held})
	}
	return changes
}

func passToWire(r *driver.UpdateMachinesRequest) *driverv1.UpdateMachinesRequest {
	w := &driverv1.UpdateMachinesRequest{Secret: withoutUserData(secretToWire(r.Secret)), Policy: policyToWire(r.Policy), DryRun: r.DryRun, Settings: r.Settings}
	for _, p := range r.Pools {
		pool := &driverv1.Pool{MachineClass: classToWire(p.MachineClass), NodeTemplateLabels: p.Labels, NodeTemplateAnnotations: p.Annotations}
		for _, m := range p.Machines {
			pool.Machines = append(pool.Machines, &driverv1.PoolMachine{
				Name: m.Name, Uid: m.UID, ProviderId: m.ProviderID, Record: m.Ledger, Paused: m.Paused,
				SettingsRecord: m.SettingsLedger, Cleared: texts[string](m.Cleared),
			})
		}
		w.Pools = append(w.Pools, pool)
	}
	return w
}

func passFromWire(w *driverv1.UpdateMachinesRequest) *driver.UpdateMachinesRequest {
	r := &driver.UpdateMachinesRequest{Secret: secretFromWire(withoutUserData(w.Secret)), Policy: policyFromWire(w.Policy), DryRun: w.DryRun, Settings: w.Settings}
	for _, p := range w.Pools {
		pool := driver.Pool{MachineClass: classFromWire(p.MachineClass), Labels: p.NodeTemplateLabels, Annotations: p.NodeTemplateAnnotations}
		for _, m := range p.Machines {
			pool.Machines = append(pool.Machines, driver.Member{
				Name: m.Name, UID: m.Uid, ProviderID: m.ProviderId, Ledger: m.Record, Paused: m.Paused,
				SettingsLedger: m.SettingsRecord, Cleared: texts[settings.Item](m.Cleared),
			})
		}
		r.Pools = append(r.Pools, pool)
	}
	return r
}

// validText replaces invalid UTF-8 in a cloud's text, because protobuf refuses to encode a message that contains any.
func validText(text string) string {
	return strings.ToValidUTF8(text, "\uFFFD")
}
