// Package fields is the form of a provider's table of fields. The table says for each field of a providerSpec whether a
// running VM can follow it, and how it is read and compared. The docs' tables are made from it.
package fields

import (
	"encoding/json"
	"errors"
	"maps"
	"slices"

	"github.com/mcm-driver/mcm-driver/pkg/providers/providerspec"
	"github.com/mcm-driver/mcm-driver/pkg/settings"
)

// Table covers all fields of a Spec, which must survive being encoded and decoded. VM is what the provider has read of one machine.
type Table[Spec, VM any] struct {
	Rows []Row[Spec, VM]
	// Overlay writes settings into a spec. It returns the fields that each has set, and for those that the class cannot take, why not.
	Overlay func(spec *Spec, values map[string]string) (setBy map[settings.Field]string, unfit map[string]string)
}

// Row is one field, or several that are compared as one.
type Row[Spec, VM any] struct {
	// Path is as in the providerSpec, with [] after a list. It covers the fields below it. Also names further ones that the row covers.
	Path string
	Also []string
	Way  settings.Way
	// Shared and Hidden are as in settings.Want.
	Shared, Hidden bool
	// Note is for the docs: a limit, or why the field is never compared.
	Note string

	// Want returns the values that a spec sets, by the Item of their fields. What it leaves out is not managed. Want and
	// Have are nil in a row that is never compared.
	Want func(*Spec) map[string]string
	// Have reads one of them. It is also asked about the shared entries that should be gone.
	Have func(*VM, settings.Want) settings.Have
}

// One is the result of Want for a row with a single field. An empty value is not set.
func One(value string) map[string]string {
	if value == "" {
		return nil
	}
	return map[string]string{"": value}
}

// EffectiveSpec implements driver.SettingsProvider.
func (t *Table[Spec, VM]) EffectiveSpec(raw []byte, values map[string]string) (*settings.Spec, error) {
	spec, err := providerspec.Decode[Spec](raw)
	if err != nil {
		return nil, err
	}
	setBy, unfit := t.Overlay(spec, values)
	effective := &settings.Spec{Raw: raw, Unfit: unfit}
	if len(setBy) > 0 {
		if effective.Raw, err = json.Marshal(spec); err != nil {
			return nil, err
		}
	}
	for _, row := range t.Rows {
		if row.Way == settings.NeverCompared {
			continue
		}
		wanted := row.Want(spec)
		for _, item := range slices.Sorted(maps.Keys(wanted)) {
			field := settings.Field{Path: row.Path, Item: item}
			effective.Wants = append(effective.Wants, settings.Want{
				Field: field, Value: wanted[item], Setting: setBy[field], Way: row.Way, Shared: row.Shared, Hidden: row.Hidden,
			})
		}
	}
	return effective, nil
}

// Read returns what a VM has in each of the wanted fields.
func (t *Table[Spec, VM]) Read(vm *VM, wants []settings.Want) []settings.Have {
	haves := make([]settings.Have, len(wants))
	for i, want := range wants {
		at := slices.IndexFunc(t.Rows, func(row Row[Spec, VM]) bool {
			return row.Path == want.Path && row.Have != nil && row.Shared == want.Shared
		})
		if at < 0 {
			// Only a ledger can name such a field.
			haves[i].Err = errors.New("this driver knows no such field")
			continue
		}
		haves[i] = t.Rows[at].Have(vm, want)
	}
	return haves
}
