package shootpolicy

import (
	"fmt"

	"github.com/mcm-driver/mcm-driver/pkg/tags"
)

// Problem is a mistake in a providerConfig.
type Problem struct {
	Fault   Fault
	Message string
}

// Fault identifies a mistake. It stays the same for as long as the owner leaves the mistaken text alone. The
// providerConfig's JSON would not, since clients differ in how they order and indent it.
type Fault struct {
	code code
	// field is empty for the providerConfig as a whole. key and value are those of an entry of the field.
	field, key, value string
}

type code int

const (
	tooLarge code = iota
	tooManyEntries
	wrongHeader
	wrongType
	noValue
	unknownField
	badPattern
	badTag
	notStorable
)

func (f Fault) problem(format string, args ...any) Problem {
	return Problem{Fault: f, Message: fmt.Sprintf(format, args...)}
}

// tagProblem has one code for all that can be wrong with a tag, since the operator's policy can change the reason.
func tagProblem(e tags.Entry, why string) Problem {
	field := "tags." + e.Kind.String()
	return Fault{code: badTag, field: field, key: e.Key, value: e.Value}.problem("%s[%s]: %s", field, tags.Quote(e.Key), why)
}
