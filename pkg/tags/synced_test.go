package tags_test

import (
	"fmt"
	"maps"
	"math/rand/v2"
	"strings"
	"testing"

	"github.com/mcm-driver/mcm-driver/pkg/tags"
)

func TestSyncedTagsGiveEachResourceItsOwnTagsBack(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 2))
	for range 2000 {
		var resources []tags.Tagged
		for i, kind := range []tags.Kind{tags.Instance, tags.Disk, tags.NIC, tags.Disk, tags.Disk}[:2+random.IntN(4)] {
			r := tags.Tagged{Kind: kind, Name: fmt.Sprint(i), Tags: map[string]string{}}
			for _, key := range []string{"a", "b"} {
				if n := random.IntN(6); n > 0 {
					r.Tags[key] = []string{"", "x"}[min(n-1, 1)]
				}
			}
			resources = append(resources, r)
		}
		text := tags.NewSynced(resources).Annotation()
		for _, r := range resources {
			var got map[string]string
			for _, read := range tags.ParseSynced(text).Resources(r.Kind) {
				if read.Name == "" || read.Name == r.Name {
					got = read.Tags
				}
			}
			if got == nil || !maps.Equal(got, r.Tags) {
				t.Fatalf("%s gives %v for %v", text, got, r)
			}
		}
	}
}

func TestSyncedTagsAreShortAndBounded(t *testing.T) {
	annotation := func(team string) string {
		return tags.NewSynced([]tags.Tagged{
			{Kind: tags.Instance, Tags: map[string]string{"team": team}},
			{Kind: tags.Disk, Name: "a", Tags: map[string]string{"team": team, "backup": "daily"}},
			{Kind: tags.Disk, Name: "b", Tags: map[string]string{"team": team, "backup": "daily"}},
		}).Annotation()
	}
	if got, want := annotation("R&D"), `{"disk":{"backup":"daily"},"vm":{"team":"R&D"}}`; got != want {
		t.Errorf("got %s, want %s", got, want)
	}
	longest := strings.Repeat("x", 8<<10-len(annotation("")))
	if len(annotation(longest)) != 8<<10 || annotation(longest+"x") != "" {
		t.Error("the limit is not 8 KiB")
	}
}
