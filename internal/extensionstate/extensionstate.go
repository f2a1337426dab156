// Package extensionstate reads and writes status.state of a Shoot's Extension. The state holds the last good inputs of
// the Shoot's policy and sidecar, and Gardener carries it to the new seed in a migration.
package extensionstate

import (
	"encoding/json"
	"fmt"

	"github.com/mcm-driver/mcm-driver/internal/chartvalues"
)

// Format is the format that Encode writes. Format 1 is the providerConfig itself, or nothing.
const Format = 2

// State holds what stays in force for a Shoot while its inputs are bad.
type State struct {
	// Format is the format that was read.
	Format int `json:"format"`
	// ProviderConfig is the owner's part of the policy. It is empty if that asks for nothing.
	ProviderConfig json.RawMessage `json:"providerConfig,omitempty"`
	// Policy is the operator's part, as shootpolicy.OperatorPart.Text gives it. It is empty if that is not known.
	Policy string `json:"policy,omitempty"`
	// Driver is nil if it is not known.
	Driver *chartvalues.Driver `json:"driver,omitempty"`
}

// Decode reads the JSON of status.state, which may be nil. It skips fields that a later version has added.
func Decode(raw []byte) (State, error) {
	if len(raw) == 0 || string(raw) == "null" {
		return State{Format: 1}, nil
	}
	var state State
	if err := json.Unmarshal(raw, &state); err != nil {
		return State{}, fmt.Errorf("read the Extension's state: %w", err)
	}
	// No good providerConfig has a field of this name.
	if state.Format == 0 {
		return State{Format: 1, ProviderConfig: raw}, nil
	}
	return state, nil
}

// Encode returns the JSON for status.state.
func (s State) Encode() ([]byte, error) {
	s.Format = Format
	return json.Marshal(s)
}
