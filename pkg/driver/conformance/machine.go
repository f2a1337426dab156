package conformance

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/gardener/machine-controller-manager/pkg/apis/machine/v1alpha1"
	mcm "github.com/gardener/machine-controller-manager/pkg/util/provider/driver"
	"github.com/gardener/machine-controller-manager/pkg/util/provider/machinecodes/codes"
	"k8s.io/apimachinery/pkg/util/uuid"

	"github.com/mcm-driver/mcm-driver/pkg/driver"
	"github.com/mcm-driver/mcm-driver/pkg/settings"
	"github.com/mcm-driver/mcm-driver/pkg/tags"
)

// machine is a Machine, and the calls that MCM makes for it.
type machine struct {
	Config
	driver driver.FleetDriver
	object *v1alpha1.Machine
	// launched holds the providerID of every attempt to create, which is empty if that failed.
	launched []string
	nodeName string
	// usesPass says that its tags are updated with UpdateMachines.
	usesPass bool
	policy   *tags.Policy
	// aboutSettings says that its updates are about settings, of which cleared may be changed.
	aboutSettings bool
	cleared       []settings.Item
}

func newMachine(d driver.FleetDriver, config Config) *machine {
	object := &v1alpha1.Machine{}
	object.Name, object.Namespace, object.UID = "conformance-"+strings.ToLower(rand.Text()[:10]), config.Class.Namespace, uuid.NewUUID()
	object.Annotations = map[string]string{}
	return &machine{Config: config, driver: d, object: object}
}

// withProviderID returns the machine as MCM holds it before, or after, it has stored the providerID.
func (m *machine) withProviderID(id string) *machine {
	other := *m
	other.object = m.object.DeepCopy()
	other.object.Spec.ProviderID = id
	return &other
}

func (m *machine) create(ctx context.Context) (*mcm.CreateMachineResponse, error) {
	resp, err := m.driver.CreateMachine(ctx, &mcm.CreateMachineRequest{Machine: m.object, MachineClass: m.Class, Secret: m.Secret})
	if err != nil {
		m.launched = append(m.launched, "")
		return nil, fmt.Errorf("CreateMachine: %w", err)
	}
	m.launched = append(m.launched, resp.ProviderID)
	if resp.ProviderID == "" || resp.NodeName == "" {
		return nil, fmt.Errorf("CreateMachine returned %+v, want a providerID and a node name", resp)
	}
	return resp, nil
}

func (m *machine) initialize(ctx context.Context) (*mcm.InitializeMachineResponse, error) {
	return m.driver.InitializeMachine(ctx, &mcm.InitializeMachineRequest{Machine: m.object, MachineClass: m.Class, Secret: m.Secret})
}

func (m *machine) status(ctx context.Context) (*mcm.GetMachineStatusResponse, error) {
	return m.driver.GetMachineStatus(ctx, &mcm.GetMachineStatusRequest{Machine: m.object, MachineClass: m.Class, Secret: m.Secret})
}

func (m *machine) delete(ctx context.Context) (*mcm.DeleteMachineResponse, error) {
	return m.driver.DeleteMachine(ctx, &mcm.DeleteMachineRequest{Machine: m.object, MachineClass: m.Class, Secret: m.Secret})
}

// listed returns the providerIDs that ListMachines has under the machine's name.
func (m *machine) listed(ctx context.Context) ([]string, error) {
	resp, err := m.driver.ListMachines(ctx, &mcm.ListMachinesRequest{MachineClass: m.Class, Secret: m.Secret})
	if err != nil {
		return nil, fmt.Errorf("ListMachines: %w", err)
	}
	var ids []string
	for id, name := range resp.MachineList {
		if name == m.object.Name {
			ids = append(ids, id)
		}
	}
	return ids, nil
}

// launch stores the ledger and creates the VM, as the sidecar does.
func (m *machine) launch(ctx context.Context) error {
	if _, err := m.try(ctx, request{}); err != nil {
		return err
	}
	resp, err := m.create(ctx)
	if err != nil {
		return err
	}
	m.object.Spec.ProviderID, m.nodeName = resp.ProviderID, resp.NodeName
	return nil
}

// isFound checks GetMachineStatus. MCM reads the response that comes with Uninitialized.
func (m *machine) isFound(ctx context.Context, providerID string, allowed ...codes.Code) error {
	resp, err := m.status(ctx)
	if err := wantCode("GetMachineStatus", err, allowed...); err != nil {
		return err
	}
	if resp.ProviderID != providerID || resp.NodeName != m.nodeName {
		return fmt.Errorf("GetMachineStatus returned %+v, want the providerID %q and node name %q", resp, providerID, m.nodeName)
	}
	return nil
}

func (m *machine) isListedAs(ctx context.Context, want ...string) error {
	return m.eventually(ctx, func() error {
		ids, err := m.listed(ctx)
		if err == nil && !slices.Equal(ids, want) {
			return fmt.Errorf("ListMachines has %q for %s, want %q", ids, m.object.Name, want)
		}
		return err
	})
}

func (m *machine) cleanUp(ctx context.Context) error {
	if len(m.launched) == 0 {
		return nil
	}
	// The list may know VMs whose creation seemed to fail. Without it, the others are deleted all the same.
	ids, _ := m.listed(ctx)
	ids = append(ids, m.launched...)
	slices.Sort(ids)
	var errs []error
	for _, id := range slices.Compact(ids) {
		errs = append(errs, m.eventually(ctx, func() error {
			_, err := m.withProviderID(id).delete(ctx)
			return wantCode("DeleteMachine", err, codes.OK, codes.NotFound)
		}))
	}
	if err := errors.Join(append(errs, m.isListedAs(ctx))...); err != nil {
		return fmt.Errorf("%s may be left in the cloud: %w", m.object.Name, err)
	}
	return nil
}

// eventually repeats a test that a cloud's lag can fail, and returns its last error.
func (m *machine) eventually(ctx context.Context, test func() error) error {
	deadline := time.Now().Add(m.Patience)
	for pause := 50 * time.Millisecond; ; pause = min(2*pause, 10*time.Second) {
		err := test()
		if err == nil || time.Now().After(deadline) {
			return err
		}
		select {
		case <-time.After(pause):
		case <-ctx.Done():
			return errors.Join(err, ctx.Err())
		}
	}
}

func (m *machine) repeatedly(test func() error) error {
	for i := range m.Repeats {
		if err := test(); err != nil {
			return fmt.Errorf("call %d of %d: %w", i+1, m.Repeats, err)
		}
	}
	return nil
}

func wantCode(call string, err error, allowed ...codes.Code) error {
	switch {
	case slices.Contains(allowed, driver.CodeOf(err)):
		return nil
	case err == nil:
		return fmt.Errorf("%s succeeded, want one of %v", call, allowed)
	}
	return fmt.Errorf("%s: want one of %v, got %w", call, allowed, err)
}
