package settings_test

import (
	"maps"
	"reflect"
	"slices"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"

	"github.com/mcm-driver/mcm-driver/pkg/settings"
	"github.com/mcm-driver/mcm-driver/pkg/tags"
	"github.com/mcm-driver/mcm-driver/pkg/tags/policyfile"
)

type kv = map[string]string

const (
	prefix = "setting.provider.gardener.cloud/"
	follow = "provider.gardener.cloud/follow-class"
	iops   = "root-disk-iops"
)

func TestRead(t *testing.T) {
	for name, c := range map[string]struct {
		labels, annotations kv
		policy              string
		values              kv
		follows             bool
		mistake             string
	}{
		"nothing":                {annotations: kv{"settings.gardener.cloud/theme": "dark", tags.VMDomainPrefix + iops: "x"}, policy: "{}"},
		"values in one spelling": {annotations: kv{prefix + iops: " +06000\n", prefix + "http-tokens": "Required"}, values: kv{iops: "6000", "http-tokens": "required"}},
		"the ends of a range":    {annotations: kv{prefix + iops: "100", prefix + "http-hop-limit": "64"}, values: kv{iops: "100", "http-hop-limit": "64"}},
		"below a range":          {annotations: kv{prefix + iops: "99"}, mistake: `it is "99" and must be a whole number from 100 to 256000`},
		"above a range":          {annotations: kv{prefix + "http-hop-limit": "65"}, mistake: "from 1 to 64"},
		"a unit":                 {annotations: kv{prefix + iops: "6k"}, mistake: "a whole number"},
		"no value":               {annotations: kv{prefix + "http-tokens": ""}, mistake: "must be required or optional"},
		"a misspelt name":        {annotations: kv{prefix + "root-disk-iop": "6000"}, mistake: `did you mean "root-disk-iops"?`},
		"a name in capitals":     {annotations: kv{prefix + "Root-Disk-IOPS": "6000"}, mistake: `did you mean "root-disk-iops"?`},
		"an unknown name":        {annotations: kv{prefix + "colour": "red"}, mistake: "the settings on aws are root-disk-type, "},
		"another cloud's":        {annotations: kv{prefix + "boot-diagnostics": "true"}, mistake: "it is a setting of azure"},
		"a misspelt prefix":      {annotations: kv{"settings.provider.gardener.cloud/" + iops: "6000"}, mistake: `use "` + prefix + iops + `"`},
		"half a prefix":          {annotations: kv{"provider.gardener.cloud/" + iops: "6000"}, mistake: `use "` + prefix + iops + `"`},
		"a label":                {labels: kv{prefix + iops: "6000"}, mistake: "settings are annotations"},
		"following":              {annotations: kv{follow: "True"}, follows: true},
		"not following":          {annotations: kv{follow: "false"}},
		"following, perhaps":     {annotations: kv{follow: "yes"}, mistake: "must be true or false"},
		"following, misspelt":    {annotations: kv{"provider.gardener.cloud/followclass": "true"}, mistake: `use "` + follow + `"`},

		"the policy's":          {policy: "settings: {aws: {root-disk-iops: 6000}, gcp: {root-disk-iops: 7000}}", values: kv{iops: "6000"}},
		"the same from both":    {annotations: kv{prefix + iops: "6000"}, policy: "settings: {aws: {root-disk-iops: 6000}}", values: kv{iops: "6000"}},
		"overruled":             {annotations: kv{prefix + iops: "7000"}, policy: "settings: {aws: {root-disk-iops: 6000}}", values: kv{iops: "6000"}, mistake: `the policy sets it to "6000"`},
		"wrong in the policy":   {annotations: kv{prefix + iops: "7000"}, policy: "settings: {aws: {root-disk-iops: 1}}", values: kv{iops: "7000"}, mistake: `the policy's "settings.aws.root-disk-iops"`},
		"an unknown cloud":      {policy: "settings: {amazon: {root-disk-iops: 6000}}", mistake: "the clouds are aws, azure, gcp"},
		"another cloud's error": {policy: "settings: {gcp: {root-disk-iops: 1}}"},
	} {
		t.Run(name, func(t *testing.T) {
			var policy *tags.Policy
			if c.policy != "" {
				policy = policyfile.Read(c.policy)
			}
			got := settings.Read("AWS", c.labels, c.annotations, policy)
			if !maps.Equal(got.Values, c.values) || got.FollowClass != c.follows || got.Asks() != (c.values != nil || c.follows || c.mistake != "") {
				t.Errorf("got %+v", got)
			}
			if len(got.Mistakes) != min(1, len(c.mistake)) || c.mistake != "" && !strings.Contains(got.Mistakes[0].String(), c.mistake) {
				t.Errorf("got the mistakes %q, want %q", got.Mistakes, c.mistake)
			}
		})
	}
}

func TestCheckPolicyNamesEachMistakeOnce(t *testing.T) {
	var keys []string
	for _, mistake := range settings.CheckPolicy(map[string]kv{"amazon": {}, "aws": {iops: "6000"}, "azure": {iops: "6000"}, "gcp": {iops: "1"}}) {
		keys = append(keys, mistake.Key)
	}
	if want := []string{"settings.amazon", "settings.azure." + iops, "settings.gcp." + iops}; !slices.Equal(keys, want) {
		t.Errorf("got %q, want %q", keys, want)
	}
}

// Package tags has its own pattern for the names, which a new setting must not miss.
func TestNoSettingIsTakenForAMistakeInTags(t *testing.T) {
	for _, cloud := range settings.Clouds {
		for _, s := range settings.Of(cloud) {
			for _, key := range []string{prefix + s.Name, "settings.provider.gardener.cloud/" + s.Name, "provider.gardener.cloud/" + s.Name, "setting.gardener.cloud/" + s.Name} {
				entries := kv{key: "?"}
				if got, none := tags.Read(entries, entries), tags.Read(nil, nil); !tags.IsAboutSettings(key) || !cmp.Equal(got, none, cmp.Exporter(func(reflect.Type) bool { return true })) {
					t.Errorf("%s is about settings: %t, and asks for the tags %+v", key, tags.IsAboutSettings(key), got)
				}
				if got := settings.Read(cloud, nil, entries, nil).Mistakes; len(got) != 1 {
					t.Errorf("%s has the mistakes %q", key, got)
				}
			}
		}
	}
}

func TestALaunchGivesUpThePoolsSettingsFirstAndThePolicysFreeOnesLast(t *testing.T) {
	policy := policyfile.Read("settings: {aws: {root-disk-iops: 6000, http-tokens: required}}")
	request := settings.Read("AWS", nil, kv{prefix + "http-hop-limit": "3", prefix + "data-disk-iops": "5000"}, policy)
	got := request.LaunchValues("AWS", kv{iops: "4000", "data-disk-iops": "", "root-disk-type": "gp3"})
	want := []kv{{iops: "4000", "http-tokens": "required", "http-hop-limit": "3"}, {iops: "4000", "http-tokens": "required"}, {"http-tokens": "required"}, nil}
	if !slices.EqualFunc(got, want, maps.Equal) {
		t.Errorf("got %v, want %v", got, want)
	}
}

func TestAClassDigestIgnoresTagsAndLayout(t *testing.T) {
	plain := settings.ClassDigest([]byte(`{"type":"a","disks":[{"size":1}]}`))
	if settings.ClassDigest([]byte(`{"disks": [{"size":1, "labels":{"k":"v"}}], "tags":{"k":"v"}, "type":"a"}`)) != plain {
		t.Error("tags change the digest")
	}
	if settings.ClassDigest([]byte(`{"type":"a","disks":[{"size":2}]}`)) == plain {
		t.Error("a disk's size does not change the digest")
	}
}

func FuzzRead(f *testing.F) {
	f.Add(prefix+iops, "6000")
	f.Add("settings.provider.gardener.cloud/\x1b", "\n")
	f.Fuzz(func(t *testing.T, key, value string) {
		for _, cloud := range settings.Clouds {
			got := settings.Read(cloud, kv{key: value}, kv{key: value}, nil)
			for _, mistake := range got.Mistakes {
				if text := mistake.String(); tags.Printable(text) != text {
					t.Errorf("the message %q is not fit for a terminal", text)
				}
			}
			for name, value := range got.Values {
				if again := settings.Read(cloud, nil, kv{prefix + name: value}, nil); again.Values[name] != value {
					t.Errorf("%s=%s reads as %v", name, value, again)
				}
			}
		}
	})
}
