package main

import (
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/mcm-driver/mcm-driver/pkg/providers/calls"
	"github.com/mcm-driver/mcm-driver/test/sim"
	"github.com/mcm-driver/mcm-driver/test/sim/azuresim"
	"github.com/mcm-driver/mcm-driver/test/sim/gcpsim"
	"github.com/mcm-driver/mcm-driver/test/sim/simulators"
)

// lifted is the factor on the quotas wherever their time is not what is measured.
const lifted = 1000

// windowBurst is the part of a quota per minute that the driver spends at once. It spreads the rest over the
// minute. This follows the table of operations in pkg/providers/gcp: 120 of 1,500.
const windowBurst = 0.08

// poolLabels are what Gardener puts on every pool, and so into its class's tags.
var poolLabels = map[string]string{
	"node.kubernetes.io/role":                               "node",
	"kubernetes.io/arch":                                    "amd64",
	"networking.gardener.cloud/node-local-dns-enabled":      "false",
	"worker.garden.sapcloud.io/group":                       "web",
	"worker.gardener.cloud/pool":                            "web",
	"worker.gardener.cloud/cri-name":                        "containerd",
	"worker.gardener.cloud/system-components":               "true",
	"worker.gardener.cloud/gardener-node-agent-secret-name": "gardener-node-agent-web-0123456789abcdef",
}

// classTags spells poolLabels so that every cloud takes them. The class only has to weigh as much as Gardener's.
func classTags() map[string]string {
	legal, spelled := strings.NewReplacer(".", "_", "/", "_"), map[string]string{}
	for key, value := range poolLabels {
		spelled[legal.Replace(key)] = value
	}
	return spelled
}

func startCloud(name string) sim.Cloud {
	cloud := simulators.New(name)
	if azure, ok := cloud.(*azuresim.Server); ok {
		azure.SetPageSize(*azurePage)
		azure.SetDiskOperationTime(*azureDiskTime)
	}
	if gcp, ok := cloud.(*gcpsim.Server); ok {
		gcp.SetOperationTime(*gcpTime)
	}
	cloud.World().ScaleQuotas(lifted)
	return cloud
}

// shareFlag speeds up the driver's limits as ScaleQuotas does the simulator's.
func shareFlag(factor float64) string {
	return fmt.Sprintf("--tag-quota-share=%g", calls.DefaultShare*factor)
}

// leastTime is how long the driver's rate limit takes to let these writes through, starting with full buckets.
func leastTime(writes map[sim.Quota]int, factor float64) (least time.Duration) {
	share := calls.DefaultShare * factor
	for q, n := range writes {
		burst, perSecond := float64(q.Burst), q.PerSecond
		if q.Window > 0 {
			burst, perSecond = burst*windowBurst, perSecond*(1-windowBurst)
		}
		least = max(least, time.Duration((float64(n)-burst*share)/(perSecond*share)*float64(time.Second)))
	}
	return least
}

// tag is a key with its value. The zero tag stands for none.
type tag struct {
	key, value string
}

// change replaces one tag with another.
type change struct {
	from, to tag
}

func (c change) reached(r sim.Resource) bool {
	_, oldKey := r.Tags[c.from.key]
	return r.Tags[c.to.key] == c.to.value && (c.from.key == c.to.key || !oldKey)
}

// check reads the cloud itself, so that no figure rests on the driver's word.
func (c change) check(world *sim.World, machine string) error {
	resources := world.Resources(machine)
	if len(resources) == 0 || slices.ContainsFunc(resources, func(r sim.Resource) bool { return !c.reached(r) }) {
		return fmt.Errorf("the change from %v to %v has not reached %s", c.from, c.to, machine)
	}
	return nil
}
