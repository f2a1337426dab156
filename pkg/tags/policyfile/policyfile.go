// Package policyfile reads the file that holds the operator's policy. It knows the file's syntax and limits, and no
// cloud. Package tags works out what the policy means for a machine or a volume.
package policyfile

//go:generate go run ./schemagen ../../../kubernetes/policy/policy.schema.json

import (
	"fmt"

	"github.com/mcm-driver/mcm-driver/pkg/tags"
)

// MaxBytes is the largest policy that is read.
const MaxBytes = 64 << 10

// Mistake is the error for one field of a policy.
type Mistake struct {
	Line       int
	Field, Why string
}

func (m *Mistake) Error() string {
	return fmt.Sprintf("line %d: %s: %s", m.Line, m.Field, m.Why)
}

// Parse reads a policy. An error names the field and the line.
func Parse(text string) (*tags.Policy, error) {
	var r reader
	if err := r.read(text); err != nil {
		return nil, err
	}
	return tags.NewPolicy(text, r.spec, r.required), nil
}

// ParseSpec reads a policy to which its caller will add the named variables.
func ParseSpec(text string, provided ...string) (tags.PolicySpec, error) {
	r := reader{provided: map[string]string{}}
	for _, name := range provided {
		r.provided[name] = ""
	}
	err := r.read(text)
	return r.spec, err
}

// Read is Parse for callers that must keep working when the policy is unreadable. The policy's Err then says what is
// wrong with it.
func Read(text string) *tags.Policy {
	policy, err := Parse(text)
	if err != nil {
		// One byte over the limit is enough to get the same error again, so the rest need not be kept or sent.
		return tags.UnreadablePolicy(text[:min(len(text), MaxBytes+1)], err)
	}
	return policy
}
