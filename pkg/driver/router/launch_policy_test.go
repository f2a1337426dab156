package router_test

import (
	"slices"
	"testing"

	"github.com/mcm-driver/mcm-driver/pkg/driver"
	"github.com/mcm-driver/mcm-driver/pkg/tags/policyfile"
)

const operatorPolicy = `
enforced: {vm: {cost: "4711", project: harbor}}
defaults: {vm: {d1: x, d2: x, d3: x, d4: x, d5: x, d6: x, d7: x}}
required: {k07: ""}
`

func TestALaunchKeepsEnforcedAndRequiredTagsUnlessTheyAreRefusedThemselves(t *testing.T) {
	for name, p := range map[string]*policed{
		"a key of the pool and one of the class": {refused: []string{"k01", "zone"}},
		"several keys of the pool":               {refused: []string{"k01", "k13", "k22"}},
		"a key beside the required one":          {refused: []string{"k06"}},
		"two keys of the class":                  {refused: []string{"tier", "d7"}},
		"one enforced key":                       {refused: []string{"cost"}},
		"one enforced key, by name":              {refused: []string{"cost"}, words: "%s for '%s'"},
		"an enforced key and a pool's":           {refused: []string{"cost", "k01"}},
		"the required key":                       {refused: []string{"k07"}},
		"the refusal also names an enforced key": {refused: []string{"k01"}, words: "%s: '%s' does not go with 'cost'"},
		"an enforced key is an ordinary word":    {refused: []string{"k01"}, words: "%s by a rule of this project %.0s"},
	} {
		t.Run(name, func(t *testing.T) {
			r, _ := newPoliced(p)
			ctx := driver.WithPolicy(t.Context(), policyfile.Read(operatorPolicy))
			if _, err := create(ctx, r, launchRequest("m0", 30)); err != nil || len(p.born) != 1 || p.tries > 80 {
				t.Fatalf("%d VMs after %d tries: %v", len(p.born), p.tries, err)
			}
			for _, key := range []string{"cost", "project", "k07"} {
				if p.born[0][key] == "" && !slices.Contains(p.refused, key) {
					t.Errorf("the VM lacks %s: %v", key, p.born[0])
				}
			}
		})
	}
}
