package router_test

import (
	"context"
	"slices"
	"testing"

	mcm "github.com/gardener/machine-controller-manager/pkg/util/provider/driver"

	"github.com/mcm-driver/mcm-driver/pkg/driver"
	"github.com/mcm-driver/mcm-driver/pkg/driver/router"
	"github.com/mcm-driver/mcm-driver/pkg/providers/aws/awstags"
	"github.com/mcm-driver/mcm-driver/pkg/tags"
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

// launchOnlyAccount takes tags at launch that it refuses on running VMs, as IAM does with ec2:CreateAction.
type launchOnlyAccount struct {
	pickyAccount
	launches *policed
}

func (a launchOnlyAccount) CreateMachine(ctx context.Context, req *mcm.CreateMachineRequest, launch tags.Launch) (*mcm.CreateMachineResponse, error) {
	return a.launches.CreateMachine(ctx, req, launch)
}

func TestAnEnforcedTagThatRunningVMsRefuseIsStillTriedAtLaunch(t *testing.T) {
	onRunningVMs := &policed{refused: []string{"cost", "k01"}}
	onRunningVMs.rules = awstags.Rules
	for name, refusedAtLaunch := range map[string][]string{"taken": {"k01"}, "refused": {"cost", "k01"}} {
		t.Run(name, func(t *testing.T) {
			launches := &policed{refused: refusedAtLaunch}
			r, running := router.New(nil, launchOnlyAccount{pickyAccount{onRunningVMs}, launches}), launchRequest("m0", 10)
			running.Machine.Spec.ProviderID, running.Policy = "id", policyfile.Read(operatorPolicy)
			for range 2 {
				resp, err := r.UpdateMachine(t.Context(), running)
				if err != nil {
					t.Fatal(err)
				}
				running.Machine.Annotations = kv{tags.RecordAnnotation: resp.Record}
			}
			for i, mostTries := range []int{3, 1} {
				launches.tries = 0
				if _, err := create(driver.WithPolicy(t.Context(), running.Policy), r, launchRequest("m1", 10)); err != nil || launches.tries > mostTries {
					t.Fatalf("after %d tries: %v", launches.tries, err)
				}
				if born := launches.born[i]; (born["cost"] != "") != (name == "taken") || born["k02"] == "" {
					t.Errorf("born with %v", born)
				}
			}
		})
	}
}
