package tags_test

import (
	"encoding/json"
	"maps"
	"slices"
	"strings"
	"testing"

	"github.com/mcm-driver/mcm-driver/pkg/tags"
)

func FuzzVMTags(f *testing.F) {
	for _, c := range readableMaps {
		f.Add(c.text)
	}
	for _, c := range unreadableMaps {
		f.Add(c.text[:min(len(c.text), 200)])
	}
	f.Fuzz(func(t *testing.T, text string) {
		p := pool{annotations: kv{vmTags: text}}
		for _, rules := range clouds {
			plan := p.plan(rules)
			laws[rules].judge(t, plan.Tags(tags.Instance, nil))
			for _, e := range plan.With(tags.Refused) {
				if why := e.Why.String(); why == "" || len(why) > 4096 {
					t.Fatalf("the refusal of %s has %d bytes", e.Name(), len(why))
				}
			}
		}
		want := p.plan(aws).Tags(tags.Instance, nil)
		encoded, _ := json.Marshal(want)
		if got := (pool{annotations: kv{vmTags: string(encoded)}}).plan(aws).Tags(tags.Instance, nil); len(encoded) <= tags.MaxMapBytes && !maps.Equal(got, want) {
			t.Fatalf("%s reads as %q", encoded, got)
		}
	})
}

func FuzzMisspelling(f *testing.F) {
	for key := range misspellings {
		f.Add(key)
	}
	f.Add("İprovider.gardener.cloud/tag/vmé")
	f.Fuzz(func(t *testing.T, key string) {
		entries := tags.Read(kv{key: "x"}, nil).Entries
		if tags.Concerns(key) != (len(entries) == 1) {
			t.Fatalf("Concerns is %v, and the entries are %+v", tags.Concerns(key), entries)
		}
		for _, e := range entries {
			if e.Why != nil && e.Why.Code == tags.Misspelt {
				likely := e.Why.Text
				if !tags.IsTagKey(likely) && !slices.ContainsFunc(tags.Kinds, func(k tags.Kind) bool { return likely == k.MapAnnotation() }) && likely != tagSync && likely != tags.InitialTaintsAnnotation && likely != tags.NodeLabelsAnnotation {
					t.Fatalf("the advice for %q is none of our keys: %s", key, likely)
				}
			}
		}
	})
}

func FuzzDigest(f *testing.F) {
	f.Add("3 tags on the VM", []byte(`{"tags":{"a":"b"},"disks":[{"labels":null}]}`))
	f.Add("a key (tags 00000000-11111111)", []byte(`[{"TAGS":1e999}]`))
	f.Add("line\n", []byte("\xff"))
	f.Fuzz(func(t *testing.T, message string, spec []byte) {
		digest := tags.Digest{Pool: tags.Read(kv{vmDomain + "a": message}, nil).Digest(), Class: tags.ClassDigest(spec)}
		if got := tags.DigestIn(message + " " + digest.String()); got != digest {
			t.Fatalf("%v reads back as %v", digest, got)
		}
		if found := tags.DigestIn(message); found != (tags.Digest{}) && !strings.HasSuffix(message, found.String()) {
			t.Fatalf("%q does not end in %v", message, found)
		}
	})
}
