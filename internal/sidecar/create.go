package sidecar

import (
	"context"
	"time"

	"github.com/gardener/machine-controller-manager/pkg/apis/machine/v1alpha1"
	machineclient "github.com/gardener/machine-controller-manager/pkg/client/clientset/versioned/typed/machine/v1alpha1"
	mcm "github.com/gardener/machine-controller-manager/pkg/util/provider/driver"
	"github.com/gardener/machine-controller-manager/pkg/util/provider/machinecodes/codes"
	apierrors "k8s.io/apimachinery/pkg/api/errors"

	"github.com/mcm-driver/mcm-driver/internal/controller/machines"
	"github.com/mcm-driver/mcm-driver/internal/fleet"
	"github.com/mcm-driver/mcm-driver/internal/nodetemplate"
	"github.com/mcm-driver/mcm-driver/pkg/driver"
	"github.com/mcm-driver/mcm-driver/pkg/settings"
	"github.com/mcm-driver/mcm-driver/pkg/tags"
)

// annotatingDriver annotates a Machine with its ledgers and its initial taints before its VM is launched.
type annotatingDriver struct {
	driver.Driver
	machines machineclient.MachineInterface
	policy   *launchPolicy
	withheld withholder
}

// withholder is as tagsync.Controller.Withheld.
type withholder func(machine *v1alpha1.Machine, values map[string]string) map[string]string

// CreateMachine either patches the Machine or launches its VM, never both in one call. After a patch, MCM's update that
// stores the providerID would conflict, and MCM would have to find the new VM with a lookup that may not show it yet.
// So a call that patches returns Aborted. MCM's attempt to record that error conflicts too, which makes it retry at
// once without showing a failure on the Machine.
func (d annotatingDriver) CreateMachine(ctx context.Context, req *mcm.CreateMachineRequest) (*mcm.CreateMachineResponse, error) {
	named, policy := fleet.WithPoolName(req.Machine), d.policy.get()
	update, err := d.UpdateMachine(ctx, &driver.UpdateMachineRequest{Machine: named, MachineClass: req.MachineClass, Secret: req.Secret, Policy: policy})
	if err != nil {
		return nil, err
	}
	annotations := map[string]string{}
	if update.Reason == driver.LedgerNeeded {
		annotations[tags.LedgerAnnotation] = update.Ledger
	}
	template := req.Machine.Spec.NodeTemplateSpec
	if asked := settings.Read(req.MachineClass.Provider, template.Labels, template.Annotations, policy); asked.Asks() {
		ctx = driver.Withhold(ctx, d.withheld(req.Machine, asked.Values))
		// Trouble with settings stops no launch. The machine's first pass reports it.
		update, err := d.UpdateMachine(ctx, &driver.UpdateMachineRequest{Machine: named, MachineClass: req.MachineClass, Secret: req.Secret, Policy: policy, Settings: true})
		if err == nil && update.Reason == driver.LedgerNeeded {
			annotations[tags.SettingsLedgerAnnotation] = update.Ledger
		}
	}
	initial, _ := nodetemplate.InitialTaints(template.Annotations[tags.InitialTaintsAnnotation], template.Spec.Taints)
	if note := nodetemplate.FormatTaints(initial); note != req.Machine.Annotations[nodetemplate.CreatedWithTaintsAnnotation] {
		annotations[nodetemplate.CreatedWithTaintsAnnotation] = note
	}
	if len(annotations) == 0 {
		return d.Driver.CreateMachine(driver.WithPolicy(ctx, policy), &mcm.CreateMachineRequest{Machine: named, MachineClass: req.MachineClass, Secret: req.Secret})
	}

	ctx, cancel := context.WithTimeout(ctx, time.Minute)
	defer cancel()
	if _, err := machines.Annotate(ctx, d.machines, req.Machine, annotations); err != nil && !apierrors.IsConflict(err) {
		return nil, driver.Errorf(codes.Unavailable, "annotate the Machine before its launch: %v", err)
	}
	return nil, driver.Errorf(codes.Aborted, "the Machine has been annotated, and its VM will be launched on the next attempt")
}
