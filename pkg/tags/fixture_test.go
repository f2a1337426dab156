package tags_test

import (
	"fmt"
	"maps"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"
	"github.com/google/go-cmp/cmp/cmpopts"

	"github.com/mcm-driver/mcm-driver/pkg/providers/aws/awstags"
	"github.com/mcm-driver/mcm-driver/pkg/providers/azure/azuretags"
	"github.com/mcm-driver/mcm-driver/pkg/providers/gcp/gcptags"
	"github.com/mcm-driver/mcm-driver/pkg/tags"
	"github.com/mcm-driver/mcm-driver/pkg/tags/ledger"
	"github.com/mcm-driver/mcm-driver/pkg/tags/policyfile"
)

// The names are spelt out because they are the public surface: a changed constant must fail these tests.
const (
	vmPath    = "provider.gardener.cloud/tag/vm/"
	vmDomain  = "vm.tag.provider.gardener.cloud/"
	netPath   = "provider.gardener.cloud/tag/network/"
	netDomain = "network.tag.provider.gardener.cloud/"
	vmTags    = "provider.gardener.cloud/vm-tags"
	tagSync   = "provider.gardener.cloud/tag-sync"
)

var (
	aws, azure, gcp = awstags.Rules, azuretags.Rules, gcptags.Rules
	clouds          = []*tags.Rules{aws, azure, gcp}
)

type kv = map[string]string

// pool is everything that asks for tags.
type pool struct {
	labels, annotations, class kv
	classNetwork, allow        []string
	disks                      []kv
	// policy is empty if there is none.
	policy string
}

func (p pool) plan(rules *tags.Rules) *tags.Plan {
	operator := tags.Operator{Namespace: "ns", AllowNetwork: p.allow}
	if p.policy != "" {
		operator.Policy = policyfile.Read(p.policy)
	}
	return tags.NewPlan(rules, tags.Read(p.labels, p.annotations), tags.Class{Tags: p.class, Network: p.classNetwork, Disks: p.disks}, operator)
}

var start = time.Date(2030, 1, 1, 0, 0, 0, 0, time.UTC)

// asking returns a pool that asks for these tags.
func asking(wanted kv) pool {
	p := pool{annotations: kv{}}
	for key, value := range wanted {
		p.annotations[vmDomain+key] = value
	}
	return p
}

// declared returns a running subject whose stored ledger has had the plan's values entered.
func declared(plan *tags.Plan, stored string) *ledger.Subject {
	s := ledger.Open(plan, stored, ledger.Situation{})
	s.Declare(start)
	return s
}

func declaredKeys(s *ledger.Subject) []string {
	return slices.Sorted(maps.Keys(s.Ledger.Tags))
}

// numbered returns n tags whose keys sort as their numbers do.
func numbered(prefix string, n int) kv {
	made := kv{}
	for i := range n {
		made[fmt.Sprintf("%s%03d", prefix, i)] = "v"
	}
	return made
}

func equal[T any](t *testing.T, what string, got, want T) {
	t.Helper()
	if diff := cmp.Diff(want, got, cmpopts.EquateEmpty()); diff != "" {
		t.Errorf("%s (-want +got):\n%s", what, diff)
	}
}

// wantRefused checks that exactly these origins are refused, each with a reason that holds the given words.
func wantRefused(t *testing.T, plan *tags.Plan, want kv) {
	t.Helper()
	got := kv{}
	for _, e := range plan.With(tags.Refused) {
		got[e.Origin] = e.Why.String()
		if words, ok := want[e.Origin]; ok && strings.Contains(e.Why.String(), words) {
			got[e.Origin] = words
		}
	}
	equal(t, "refused", got, want)
}
