// Package driver defines the driver interface, its error type, and what a cloud provider must supply to implement it.
// The interface is MCM's six calls plus the calls that update tags.
//
// A pass is one round of reading the resources of some machines, comparing their tags with the requested ones and
// writing the differences. A ledger is passed in its stored form. The gRPC API calls it a record.
package driver

import (
	"context"
	"time"

	"github.com/gardener/machine-controller-manager/pkg/apis/machine/v1alpha1"
	mcm "github.com/gardener/machine-controller-manager/pkg/util/provider/driver"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/mcm-driver/mcm-driver/pkg/settings"
	"github.com/mcm-driver/mcm-driver/pkg/tags"
	"github.com/mcm-driver/mcm-driver/pkg/tags/ledger"
)

// UserDataKey is the Secret key of a VM's user data. UpdateMachine is never sent it.
const UserDataKey = "userData"

// Driver creates, deletes and updates VMs.
type Driver interface {
	mcm.Driver

	// UpdateMachine reconciles the requested tags, or else the settings, onto a machine's VM, disks and NICs.
	//
	// If the Machine's ledger lacks a requested value, or the Machine has no providerID, the cloud is not called: the
	// caller stores the returned Ledger and calls again. Problems with tags or with the cloud are reported in the
	// response. An error means that the request itself is wrong or did not reach the driver.
	UpdateMachine(context.Context, *UpdateMachineRequest) (*UpdateMachineResponse, error)
}

// FleetDriver is a Driver that can also update many machines in one pass.
type FleetDriver interface {
	Driver

	// UpdateMachines is UpdateMachine for machines that share their credentials. It passes each machine's
	// result to report as soon as there is one, never concurrently. A class or Secret that cannot be used is a
	// result too. Ending the context stops the writes that have not been sent.
	UpdateMachines(ctx context.Context, req *UpdateMachinesRequest, report func(Result)) error
}

// UpdateMachineRequest asks for one machine's tags to be reconciled.
type UpdateMachineRequest struct {
	Machine      *v1alpha1.Machine
	MachineClass *v1alpha1.MachineClass
	Secret       *corev1.Secret
	// Policy is nil if the operator has none.
	Policy *tags.Policy
	// DryRun compares and writes nothing.
	DryRun bool
	// LedgerOnly asks only whether a Ledger must be stored first. The answer is LedgerNeeded or Pending.
	LedgerOnly bool
	// Contended lists cloud keys that another writer keeps reverting. They are compared but not written.
	Contended []string
	// Settings asks for the machine's settings in place of its tags. They have a ledger of their own, in
	// tags.SettingsLedgerAnnotation. Cleared is as in Member.
	Settings bool
	Cleared  []settings.Item
}

// UpdateMachinesRequest asks for the tags of many machines to be reconciled.
type UpdateMachinesRequest struct {
	Secret *corev1.Secret
	// Policy is nil if the operator has none.
	Policy *tags.Policy
	Pools  []Pool
	// DryRun compares and writes nothing.
	DryRun bool
	// Settings asks for the machines' settings in place of their tags.
	Settings bool
}

// Pool is machines that share a class and a nodeTemplate.
type Pool struct {
	MachineClass *v1alpha1.MachineClass
	// Labels and Annotations are the nodeTemplate's. The label tags.PoolLabel names the pool for the policy.
	Labels, Annotations map[string]string
	Machines            []Member
}

// Member is one machine of a Pool. Its name is unique in the request.
type Member struct {
	Name, UID, ProviderID string
	// Ledger and SettingsLedger are the machine's ledgers. A request needs only the one that it is about.
	Ledger, SettingsLedger string
	// Cleared holds the items of settings that may be changed on this machine. Only the caller sees the Nodes, so it is the one to
	// let a single machine go first. Any other difference is reported as Waiting.
	Cleared []settings.Item
	// Paused says that the Machine is paused by an annotation of its own.
	Paused bool
}

// Machine returns a member as UpdateMachine takes it.
func (p *Pool) Machine(member Member) *v1alpha1.Machine {
	m := &v1alpha1.Machine{}
	m.Name, m.UID, m.Spec.ProviderID = member.Name, types.UID(member.UID), member.ProviderID
	if p.MachineClass != nil {
		m.Namespace = p.MachineClass.Namespace
	}
	m.Annotations = map[string]string{tags.LedgerAnnotation: member.Ledger}
	if member.SettingsLedger != "" {
		m.Annotations[tags.SettingsLedgerAnnotation] = member.SettingsLedger
	}
	if member.Paused {
		m.Annotations[tags.SyncAnnotation] = tags.PausedValue
	}
	m.Spec.NodeTemplateSpec.Labels, m.Spec.NodeTemplateSpec.Annotations = p.Labels, p.Annotations
	return m
}

// Unusable returns the response for each machine of a class that cannot be used, or whose Secret cannot.
func Unusable(class *v1alpha1.MachineClass, rejection error) *UpdateMachineResponse {
	message := AsError(rejection).Message
	if class != nil {
		message = "MachineClass " + tags.Quote(class.Name) + " or its Secret cannot be used: " + message
	}
	return &UpdateMachineResponse{Reason: CloudError, Message: message}
}

// Result is the response for one subject of a pass.
type Result struct {
	// Subject is the name of the Machine or the PersistentVolume.
	Subject string
	// InProgress says that this is not yet the machine's result: a difference was found and is about to be written.
	InProgress bool
	*UpdateMachineResponse
	// Inspection is set only by an Inspector, and is not sent over gRPC.
	Inspection *Inspection
	// Fields is the same for a request about settings.
	Fields *FieldInspection
}

// UpdateMachineResponse says how far a machine's tags got.
type UpdateMachineResponse struct {
	Reason Reason
	// Message is for the condition. It is stable while nothing changes.
	Message string
	// Ledger, if not empty, is the machine's new ledger, to be stored and sent with the next request.
	Ledger string
	// LedgerCanWait says that Ledger only notes progress. The caller may keep it in memory instead of storing
	// it, since losing it costs no more than a repeated request.
	LedgerCanWait bool
	// Differs says that some resource is known not to have its tags. With VMNotFound it says that the cloud shows the
	// VM as terminated, as opposed to a new VM that is not visible yet.
	Differs bool
	// Transient says that the problem may go away by itself, so the caller should retry soon.
	Transient bool
	// RetryAfter, if not zero, is the earliest useful time for the next call.
	RetryAfter time.Duration
	// Changes lists what was written, and what DryRun or a pause kept from being written.
	Changes []TagChange
	// Released lists the tags that nothing asks for any more and that stay, because their values are someone
	// else's. Each is listed once, with its value as Old.
	Released []TagChange
	// NodeLabels are what the cloud knows about the VM, for its Node.
	NodeLabels map[string]string
	// SyncedTags is the text for tags.SyncedAnnotation, or is empty. With Synced it holds the tags that the resources
	// have from the driver, and otherwise the requested ones.
	SyncedTags string
	// Warnings are about the class, and do not affect the result.
	Warnings []string
	// OtherStorage says, with NotOurs, that the volume was not looked for, because it is not of the block storage of the
	// classes' cloud.
	OtherStorage bool

	// AboutSettings says that the response is about settings. The Keys of its Changes are then fields. Items lists all that the
	// machine asks for, unless its class cannot be used.
	AboutSettings bool
	Items         []settings.ItemProgress
}

// TagChange is the change of one key on one resource. A nil value means that the key is absent.
type TagChange struct {
	Resource string
	Key      string
	Old, New *string
	Cause    ledger.Cause
	// Held says that it was not written, because of DryRun or a pause.
	Held bool
}
