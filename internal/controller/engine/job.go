package engine

import (
	"context"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/mcm-driver/mcm-driver/internal/fleet"
	"github.com/mcm-driver/mcm-driver/pkg/driver"
	"github.com/mcm-driver/mcm-driver/pkg/tags"
)

// Job is one kind of subject: where its input comes from, how the driver is called for it, and how its ledger and its
// status are stored. In is its input.
//
// The methods are called with the lock and do no I/O. They return functions for that, which are called without it.
type Job[In any] interface {
	// Names lists the objects that may be subjects.
	Names() []string
	// Look returns what the caches show under a name. last is the subject's present View, or the zero one.
	Look(name string, last View[In]) View[In]
	// Compare says how a subject's input has changed.
	Compare(before, after In) Change
	// SyncedAt returns a time at which the stored status proves the present input and ledger to have been in place, or
	// the zero time.
	SyncedAt(*Subject[In]) time.Time

	// Declare returns the call that asks the driver, without any cloud call, whether a ledger must be stored before the
	// subject's pass. If it is nil, the pass finds that out.
	Declare(*Subject[In]) func(context.Context) (*driver.UpdateMachineResponse, error)
	// Pass returns the call that takes subjects of one account to the driver.
	Pass([]*Subject[In]) Pass
	// Announce raises the events for an answer that the subject's verdict already reflects.
	Announce(s *Subject[In], before Verdict, answer *driver.UpdateMachineResponse)

	// LedgerPatch returns the patch that stores a ledger.
	LedgerPatch(s *Subject[In], ledger string) *Patch
	// StatusPatch returns the patch that brings the status up to date, or nil. If again is not zero, the status is
	// looked at again after that time.
	StatusPatch(s *Subject[In], now time.Time) (patch *Patch, again time.Duration)
}

// View is what the caches show of one object.
type View[In any] struct {
	// Object is nil if there is none. The fields after InScope count only if that is true.
	Object  metav1.Object
	InScope bool

	Input In
	// Digest stands for the requested tags.
	Digest tags.Digest
	// Pool names the subjects to which MCM copies an edit one after another. It is empty if no such copy is made.
	Pool    string
	Account fleet.Account
}

// Change is how a subject's input has changed.
type Change int

// The changes. All but Unchanged stop the subject's pass and discard its verdict.
const (
	Unchanged Change = iota
	// Adjusted is a change that leaves the requested tags as they are, such as a pause or new credentials.
	Adjusted
	// Edited is a change of the requested tags.
	Edited
	// EditedByPolicy is one that reaches all subjects at once.
	EditedByPolicy
)

// Pass calls the driver, and reports each result. Ending the context stops the writes that have not been sent. foundIn
// is the account in which the subject's resources were found, or the zero Account if that is not known. The error
// becomes the answer of each subject that has none.
type Pass func(ctx context.Context, report func(result driver.Result, foundIn fleet.Account)) error

// Patch is one write to Kubernetes.
type Patch struct {
	// Ledger is the ledger that it stores, or nil if it leaves that alone.
	Ledger *string
	// Target names the object, if any, that gets the status beside the subject's own. A new one gets it without backoff.
	Target string
	// News is what it tells besides the subject's verdict. A patch with other news has no backoff either.
	News string
	// Send writes it, and makes Look show the result. A patch with a Ledger must fail if the object has changed since
	// Look showed it, and must return the patched object.
	Send func(context.Context) (metav1.Object, error)
}
