// Package driver defines the driver interface, which is MCM's six calls plus UpdateMachine, its errors, and
// what a cloud provider supplies to serve it.
package driver

import (
	"context"
	"time"

	"github.com/gardener/machine-controller-manager/pkg/apis/machine/v1alpha1"
	mcm "github.com/gardener/machine-controller-manager/pkg/util/provider/driver"
	corev1 "k8s.io/api/core/v1"
)

// UserDataKey is the Secret key of a VM's user data. UpdateMachine is never sent it.
const UserDataKey = "userData"

// Driver creates, deletes and updates VMs.
type Driver interface {
	mcm.Driver

	// UpdateMachine reconciles the requested tags onto a machine's VM, disks and NICs.
	//
	// If the Machine's ownership record lacks a requested key, or the Machine has no providerID, the cloud is
	// not touched: the caller stores the returned Record and calls again. Trouble with tags or with the cloud
	// is in the response. An error means that the request itself is wrong or did not get through.
	UpdateMachine(context.Context, *UpdateMachineRequest) (*UpdateMachineResponse, error)
}

// UpdateMachineRequest asks for one machine's tags to be reconciled.
type UpdateMachineRequest struct {
	Machine      *v1alpha1.Machine
	MachineClass *v1alpha1.MachineClass
	Secret       *corev1.Secret
	// DryRun compares and writes nothing.
	DryRun bool
	// Contended lists cloud keys that another writer keeps reverting. They are compared but not written.
	Contended []string
}

// UpdateMachineResponse says how far a machine's tags got.
type UpdateMachineResponse struct {
	Reason Reason
	// Message is for the condition. It is stable while nothing changes.
	Message string
	// Record, if not empty, is the new value of the Machine's ownership annotation.
	Record string
	// Transient marks a fault that may pass by itself and deserves a prompt retry.
	Transient bool
	// RetryAfter, if not zero, is the earliest useful time for the next call.
	RetryAfter time.Duration
	// Changes were written, or would have been but for DryRun or a pause.
	Changes []TagChange
	// NodeLabels are what the cloud knows about the VM, for its Node.
	NodeLabels map[string]string
	// Warnings are about the class, and do not affect the result.
	Warnings []string
}

// TagChange is the change of one key on one resource. A nil value means that the key is absent.
type TagChange struct {
	Resource string
	Key      string
	Old, New *string
}

// Reason is the reason of the VMTagsSynced condition.
type Reason string

// The reasons. All after Pending mean that the tags are not as requested.
const (
	// RecordNeeded is never shown: it asks the caller to store the Record and call again.
	RecordNeeded     Reason = "RecordNeeded"
	Synced           Reason = "Synced"
	Pending          Reason = "Pending"
	InvalidTag       Reason = "InvalidTag"
	TagLimitExceeded Reason = "TagLimitExceeded"
	PermissionDenied Reason = "PermissionDenied"
	PolicyDenied     Reason = "PolicyDenied"
	VMNotFound       Reason = "VMNotFound"
	Contended        Reason = "Contended"
	Paused           Reason = "Paused"
	CloudError       Reason = "CloudError"
)

// Troubles lists the reasons other than Synced. When several apply, the first names the condition.
var Troubles = []Reason{VMNotFound, PermissionDenied, PolicyDenied, InvalidTag, TagLimitExceeded, CloudError, Contended, Paused, Pending}
