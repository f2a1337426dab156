package driver

import (
	"context"

	"github.com/gardener/machine-controller-manager/pkg/apis/machine/v1alpha1"
	corev1 "k8s.io/api/core/v1"

	"github.com/mcm-driver/mcm-driver/pkg/settings"
	"github.com/mcm-driver/mcm-driver/pkg/tags"
)

// AccessChecker is a driver that can tell whether credentials will do, without changing anything in the cloud.
type AccessChecker interface {
	// CheckAccess tests every permission that the provider uses, and sends each kind of read once. Its requests
	// are paced like those of tagging. An error means that nothing could be tested: a Refusal if the cloud refused
	// the login, and another *Error for a bad spec or Secret, or for a cloud that did not answer.
	CheckAccess(context.Context, AccessRequest) (*AccessReport, error)
}

// AccessRequest names one set of credentials and what they are used for.
type AccessRequest struct {
	// Secret has no user data.
	Secret *corev1.Secret
	// Policy may be nil.
	Policy *tags.Policy
	// Pools are all that use the Secret. There is at least one. The label tags.PoolLabel names each in the report. Their
	// Machines are those that have a VM, so that a test which needs a resource can name one. A pool may have none.
	Pools   []Pool
	Volumes []PersistentVolume
}

// AccessProvider is a Provider that can test its permissions.
type AccessProvider interface {
	NewAccessCheck(*corev1.Secret) AccessCheck
}

// AccessCheck is one test of a set of credentials.
type AccessCheck interface {
	// Add takes in a pool whose class has passed CheckSpec, without calling the cloud. An error leaves it out.
	Add(AccessPool) error
	// Run tests each distinct request of the pools, of which there is at least one. Its error is that of CheckAccess.
	Run(context.Context, []AccessVolume) (*AccessReport, error)
}

// AccessPool is a pool with what it would send to the cloud.
type AccessPool struct {
	Name  string
	Class *v1alpha1.MachineClass
	Plan  *tags.Plan
	// Settings holds the fields that the pool has the driver change in place, if it asks for any. Class has the effective spec.
	Settings []settings.Want
	// Next stands for the pool's next Machine. It has the pool's nodeTemplate, and a name that no VM has.
	Next     *v1alpha1.Machine
	Machines []Subject
}

// AccessVolume is a persistent volume, on any kind of storage.
type AccessVolume struct {
	Subject
	// Tags works out the tags that it should have.
	Tags func() map[string]string
}

// AccessReport is what a set of credentials may do.
type AccessReport struct {
	// Permissions is in a stable order. A permission that every test on a scope found granted has one entry. Otherwise it
	// has one for each different failure.
	Permissions []Permission
	Reads       []Read
	// Grant is the policy statement or command that grants the denied permissions, ready to be pasted. It leaves out
	// those that no grant would mend.
	Grant string
	// GrantWithoutVolumes leaves out the permissions that only volumes need, for a policy that does not tag volumes.
	GrantWithoutVolumes string
}

// Permission is the result for one right.
type Permission struct {
	// Name is in the cloud's spelling, and Scope is where it was tested: a region, a resource group or a project.
	Name, Scope string
	// Uses says what needs it. It is empty for a right that none of the request's classes calls for.
	Uses   []Use
	Access Access
	// Detail gives the cloud's words for a denial, or says why there is no result.
	Detail string
	// Remedy says what would make it testable, or what to do about a denial besides a grant.
	Remedy string
	// Pools names the pools whose requests got this result, unless it is Granted or is about all of them.
	Pools []string
}

// Use is a job that needs permissions.
type Use string

// The uses.
const (
	ForLifecycle Use = "lifecycle"
	ForTagging   Use = "tagging"
	ForVolumes   Use = "volumes"
	ForSettings  Use = "settings"
)

// Access says whether a permission is granted.
type Access string

const (
	// Granted and Denied are the cloud's own answers. A request that it refuses for another lasting cause is Denied too.
	Granted Access = "granted"
	Denied  Access = "denied"
	// NotTestable means that the cloud has no harmless way to ask, will not say, or has no resource to ask about.
	NotTestable Access = "not testable"
	// Unanswered means that the test was sent and failed, for instance with a timeout.
	Unanswered Access = "unanswered"
)

// Read is the result of one kind of read that the provider relies on: a filter, a field mask or an API version.
type Read struct {
	Name, Scope string
	Uses        []Use
	// Err is nil if the cloud answered as expected, and a Refusal if it rejected the read.
	Err error
}
