package conformance

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"

	mcm "github.com/gardener/machine-controller-manager/pkg/util/provider/driver"
	"github.com/gardener/machine-controller-manager/pkg/util/provider/machinecodes/codes"
	corev1 "k8s.io/api/core/v1"
)

var lifecycleChecks = []check{
	{"a machine without a VM is not found", absentMachine},
	{"a repeated create leaves one VM", repeatedCreate},
	{"a new VM is found and initialized", newVM},
	{"delete removes the VM and no other", deletion},
	{"delete finds the VM by name", deletionByName},
	{"volume IDs", volumeIDs},
}

func absentMachine(ctx context.Context, m *machine) error {
	return m.repeatedly(func() error {
		_, err := m.status(ctx)
		if err := wantCode("GetMachineStatus", err, codes.NotFound); err != nil {
			return err
		}
		_, err = m.initialize(ctx)
		if err := wantCode("InitializeMachine", err, codes.NotFound, codes.Uninitialized, codes.Unimplemented); err != nil {
			return err
		}
		_, err = m.delete(ctx)
		return wantCode("DeleteMachine", err, codes.OK, codes.NotFound)
	})
}

func repeatedCreate(ctx context.Context, m *machine) error {
	if err := m.launch(ctx); err != nil {
		return err
	}
	// MCM repeats the call when it could not store the providerID. The pool's tags may have changed by then.
	id := m.object.Spec.ProviderID
	m.object.Spec.ProviderID = ""
	err := m.repeatedly(func() error {
		resp, err := m.create(ctx)
		if err == nil && (resp.ProviderID != id || resp.NodeName != m.nodeName) {
			return fmt.Errorf("CreateMachine returned %+v, want the first VM, %s", resp, id)
		}
		m.ask(kv{keyA: "later"})
		return err
	})
	if err != nil {
		return err
	}
	return m.repeatedly(func() error { return m.isListedAs(ctx, id) })
}

func newVM(ctx context.Context, m *machine) error {
	if err := m.launch(ctx); err != nil {
		return err
	}
	id := m.object.Spec.ProviderID
	if err := m.eventually(ctx, func() error { return m.withProviderID("").isFound(ctx, id, codes.OK, codes.Uninitialized) }); err != nil {
		return fmt.Errorf("by name: %w", err)
	}
	return m.repeatedly(func() error {
		return m.eventually(ctx, func() error {
			resp, err := m.initialize(ctx)
			if err := wantCode("InitializeMachine", err, codes.OK, codes.Unimplemented); err != nil {
				return err
			}
			if err == nil && resp.ProviderID != id {
				return fmt.Errorf("InitializeMachine returned %+v, want the providerID %q", resp, id)
			}
			return m.isFound(ctx, id, codes.OK)
		})
	})
}

func deletion(ctx context.Context, m *machine) (err error) {
	// One name starts with the other, which catches a lookup by prefix.
	other := newMachine(m.driver, m.Config)
	other.object.Name = m.object.Name + "x"
	defer func() { err = errors.Join(err, other.cleanUp(context.WithoutCancel(ctx))) }()
	for _, each := range []*machine{m, other} {
		if err := each.launch(ctx); err != nil {
			return err
		}
	}
	if err := m.deleteListedVM(ctx, m.object.Spec.ProviderID); err != nil {
		return err
	}
	if err := other.isListedAs(ctx, other.object.Spec.ProviderID); err != nil {
		return fmt.Errorf("after another machine was deleted: %w", err)
	}
	return nil
}

func deletionByName(ctx context.Context, m *machine) error {
	if err := m.launch(ctx); err != nil {
		return err
	}
	return m.withProviderID("").deleteListedVM(ctx, m.object.Spec.ProviderID)
}

func (m *machine) deleteListedVM(ctx context.Context, id string) error {
	if err := m.isListedAs(ctx, id); err != nil {
		return err
	}
	allowed := []codes.Code{codes.OK}
	err := m.repeatedly(func() error {
		_, err := m.delete(ctx)
		err = wantCode("DeleteMachine", err, allowed...)
		allowed = []codes.Code{codes.OK, codes.NotFound}
		return err
	})
	if err != nil {
		return err
	}
	if err := m.isListedAs(ctx); err != nil {
		return err
	}
	return m.eventually(ctx, func() error {
		_, err := m.status(ctx)
		return wantCode("GetMachineStatus after the delete", err, codes.NotFound)
	})
}

func volumeIDs(ctx context.Context, m *machine) error {
	foreign := &corev1.PersistentVolumeSpec{}
	foreign.CSI = &corev1.CSIPersistentVolumeSource{Driver: "csi.conformance.invalid", VolumeHandle: "foreign"}
	req := &mcm.GetVolumeIDsRequest{PVSpecs: slices.AppendSeq([]*corev1.PersistentVolumeSpec{foreign, {}}, maps.Values(m.Volumes))}
	want := slices.Sorted(maps.Keys(m.Volumes))
	return m.repeatedly(func() error {
		resp, err := m.driver.GetVolumeIDs(ctx, req)
		if err != nil {
			return fmt.Errorf("GetVolumeIDs: %w", err)
		}
		if slices.Sort(resp.VolumeIDs); !slices.Equal(resp.VolumeIDs, want) {
			return fmt.Errorf("GetVolumeIDs returned %q, want %q", resp.VolumeIDs, want)
		}
		return nil
	})
}
