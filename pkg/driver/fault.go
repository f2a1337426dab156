package driver

import (
	"errors"
	"time"
)

// Fault is a refusal by the cloud that retrying soon will not mend.
type Fault struct {
	Reason Reason
	// Message gives the cloud's code and words, and for PermissionDenied the missing permission.
	Message string
	// KeyDependent says that the write might pass with fewer keys. InvalidTag, PolicyDenied and
	// TagLimitExceeded imply it.
	KeyDependent bool
}

func (f *Fault) Error() string {
	return f.Message
}

// MayBeAboutKeys reports whether the write might pass with fewer keys.
func (f *Fault) MayBeAboutKeys() bool {
	return f.KeyDependent || f.Reason == InvalidTag || f.Reason == PolicyDenied || f.Reason == TagLimitExceeded
}

// AsFault returns the *Fault in err's chain, or nil.
func AsFault(err error) *Fault {
	fault, _ := errors.AsType[*Fault](err)
	return fault
}

// Deferred says that nothing was done because of a rate limit, ours or the cloud's.
type Deferred struct {
	After time.Duration
	// On names the limit.
	On string
}

func (d *Deferred) Error() string {
	return "waiting for " + d.On
}

// AsDeferred returns the *Deferred in err's chain, or nil.
func AsDeferred(err error) *Deferred {
	deferred, _ := errors.AsType[*Deferred](err)
	return deferred
}
