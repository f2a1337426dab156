package driver

import (
	"errors"
	"fmt"
	"strings"
	"time"

	"github.com/gardener/machine-controller-manager/pkg/util/provider/machinecodes/codes"
	"github.com/gardener/machine-controller-manager/pkg/util/provider/machinecodes/status"
)

// Error is the failure of a driver call or of a provider's request.
type Error struct {
	// Code is what MCM acts on.
	Code    codes.Code
	Message string
	// TagRefusal says that the cloud definitely did nothing, and that one of the tags may be the cause. The
	// launch or write is then tried again with fewer tags.
	TagRefusal bool
	// SettingRefusal says the same of a launch and a field that a setting can give.
	SettingRefusal bool

	// Reason is the reason for the condition. Only the errors from Refusal, Postponed and CoolDown have one.
	Reason Reason
	// RetryAfter is the earliest useful time to repeat a Postponed request.
	RetryAfter time.Duration
	// Culprits names the resources of a Change that caused the refusal, if the cloud says which. For a SettingsChange it
	// holds the paths of fields, and the other fields are then sent without them.
	Culprits []string
	// WholeKind says that the missing permission is granted either for all resources of a kind or for none.
	WholeKind bool
}

// ErrPanic is the answer of a call that panicked.
var ErrPanic = Errorf(codes.Internal, "the driver panicked; see its log")

// Refusal returns the error for an answer that retrying soon will not change. The message should give the cloud's error
// code and text, and for PermissionDenied the missing permission.
func Refusal(reason Reason, message string) *Error {
	return &Error{Code: codes.FailedPrecondition, Reason: reason, Message: message, TagRefusal: reason == InvalidTag || reason == PolicyDenied}
}

// Postponed returns the error for a request that has to wait, such as for a rate limit or a busy resource.
func Postponed(retryAfter time.Duration, waitingFor string) *Error {
	return &Error{Code: codes.Unavailable, Reason: Pending, Message: "waiting for " + waitingFor, RetryAfter: retryAfter}
}

// Lasts reports whether the error is a Refusal.
func (e *Error) Lasts() bool {
	return e.Reason != "" && e.Reason != Pending && e.Reason != Waiting
}

// Errorf returns an *Error. Keep the cloud's own error code and text in the message, because Gardener classifies errors
// by them.
func Errorf(code codes.Code, format string, args ...any) error {
	return &Error{Code: code, Message: fmt.Sprintf(format, args...)}
}

// Error returns the text from which MCM parses the code.
func (e *Error) Error() string {
	return status.Error(e.Code, balanced(e.Message)).Error()
}

// AsError returns the *Error in err's chain, or converts MCM's own status. Any other error is Internal.
func AsError(err error) *Error {
	if found, ok := errors.AsType[*Error](err); ok {
		return found
	}
	if found, ok := errors.AsType[*status.Status](err); ok {
		return &Error{Code: found.Code(), Message: found.Message()}
	}
	return &Error{Code: codes.Internal, Message: err.Error()}
}

// CodeOf returns the code of an error, or OK for nil.
func CodeOf(err error) codes.Code {
	if err == nil {
		return codes.OK
	}
	return AsError(err).Code
}

// balanced turns unmatched square brackets into parentheses. MCM finds the code in an error's text by its brackets, and
// would fail to.
func balanced(message string) string {
	text := []byte(strings.ToValidUTF8(message, "\uFFFD"))
	var open []int
	for i, c := range text {
		switch {
		case c == '[':
			open = append(open, i)
		case c == ']' && len(open) > 0:
			open = open[:len(open)-1]
		case c == ']':
			text[i] = ')'
		}
	}
	for _, i := range open {
		text[i] = '('
	}
	return string(text)
}
