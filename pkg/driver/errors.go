package driver

import (
	"errors"
	"fmt"
	"strings"

	"github.com/gardener/machine-controller-manager/pkg/util/provider/machinecodes/codes"
	"github.com/gardener/machine-controller-manager/pkg/util/provider/machinecodes/status"
)

// Error is the failure of a driver call, with the code that MCM acts on.
type Error struct {
	Code    codes.Code
	Message string
	// TagRefusal says that the cloud definitely launched nothing, and that a tag may be the cause.
	// CreateMachine is then tried once more with the class's tags alone.
	TagRefusal bool
}

// Errorf returns an *Error. Keep the cloud's own code and words in it: Gardener matches on them.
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

// balanced turns unmatched brackets into parentheses, since they would make MCM lose the code.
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
