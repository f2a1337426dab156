package volumemarks

import "testing"

func TestANameIsForThisClusterForAnotherOrForNone(t *testing.T) {
	const uuid = "0b1f6a52-7c3e-4d19-9a40-5e2f8c6d7b13"
	for name, want := range map[string]struct{ ours, other bool }{
		"pv-shoot-" + uuid:                  {ours: true},
		"pv-shoot-2-" + uuid:                {other: true},
		"pv-shoo-" + uuid:                   {other: true},
		"pv-shoot-" + uuid + "-" + uuid:     {other: true},
		"other-dynamic-pvc-" + uuid:         {other: true},
		"shoot-dynamic-dynamic-pvc-" + uuid: {other: true},
		"shoot-dynamic-pvc-" + uuid:         {},
		"pv--" + uuid:                       {},
		"pv-shoot-" + uuid[:35]:             {},
		"pv-shoot-" + uuid + "\n":           {},
		"data":                              {},
	} {
		if ours, other := NamedFor(name, "shoot"), NamedForOther(name, "shoot"); ours != want.ours || other != want.other {
			t.Errorf("%q is for this cluster: %t, and for another: %t; want %+v", name, ours, other, want)
		}
	}
	if NamedFor("data", "") {
		t.Error("a name without a cluster is for a class without one")
	}
}
