package nodetemplate_test

import (
	"slices"
	"testing"

	"github.com/mcm-driver/mcm-driver/internal/nodetemplate"
	"github.com/mcm-driver/mcm-driver/pkg/driver"
	"github.com/mcm-driver/mcm-driver/pkg/tags"
)

func TestNodeLabels(t *testing.T) {
	for text, want := range map[string]struct {
		keys     []string
		problems int
	}{
		"":                           {},
		"zone-id":                    {keys: []string{driver.ZoneIDLabel}},
		" capacity-type,\nzone-id,":  {keys: []string{driver.CapacityTypeLabel, driver.ZoneIDLabel}},
		driver.ZoneIDLabel:           {keys: []string{driver.ZoneIDLabel}},
		"example.com/rack":           {keys: []string{"example.com/rack"}},
		"zone,Zone-ID,a/b/c,zone-id": {keys: []string{driver.ZoneIDLabel}, problems: 3},
	} {
		if keys, problems := nodetemplate.NodeLabels(text); !slices.Equal(keys, want.keys) || len(problems) != want.problems {
			t.Errorf("%q: got %q and %q, want %+v", text, keys, problems, want)
		}
	}
}

func TestTheNodeLabelsAnnotationIsNoMisspeltTag(t *testing.T) {
	if request := tags.Read(nil, map[string]string{nodetemplate.NodeLabelsAnnotation: "zone-id"}); len(request.Entries) > 0 {
		t.Errorf("got %+v", request.Entries)
	}
}

// Package tags refuses the keys in the driver's domain that it does not know.
func TestTheDriversOwnKeysAreNoMistakeInATemplate(t *testing.T) {
	for _, key := range append([]string{nodetemplate.StartupTaint, nodetemplate.CreatedWithTaintsAnnotation, nodetemplate.TaintsAppliedAnnotation}, nodetemplate.BuiltInLabels...) {
		if tags.Concerns(key) {
			t.Errorf("%s is taken for a mistake", key)
		}
	}
}
