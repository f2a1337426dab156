package tags_test

import (
	"errors"
	"testing"

	"github.com/mcm-driver/mcm-driver/pkg/tags"
	"github.com/mcm-driver/mcm-driver/pkg/tags/policyfile"
)

func TestADigestFollowsWhatThePolicySaysAboutMachines(t *testing.T) {
	digest := func(p *tags.Policy, pool string) tags.Digest {
		return tags.NewDigest(tags.Request{Pool: pool}, "0badcafe", p)
	}
	equal(t, "without a policy", digest(nil, "web"), tags.Digest{Pool: tags.Request{}.Digest(), Class: "0badcafe"})
	const base = "enforced: {vm: {a: '${pool}'}}\n"
	seen := map[tags.Digest]string{digest(nil, "web"): "no policy", digest(policyfile.Read(base), "db"): "another pool"}
	for _, text := range []string{"{}", "", "a: 1", base, base + "ignored: [a]", base + "required: {a: b}", base + "defaults: {nic: {a: b}}"} {
		d := digest(policyfile.Read(text), "web")
		if other, ok := seen[d]; ok || d.Pool != digest(nil, "web").Pool || d.Class != "0badcafe" {
			t.Errorf("%q has the digest of %q, or changes a part that can be verified without the policy", text, other)
		}
		equal(t, "the digest in a message", tags.DigestIn("Synced "+d.String()), d)
		seen[d] = text
	}
	for _, more := range []string{"paused: true", "claimKeys: [a]", "defaults: {volume: {a: b}}", "# why"} {
		equal(t, more, digest(policyfile.Read(base+more), "web"), digest(policyfile.Read(base), "web"))
	}
}

// Conditions on running Machines end in these, so another digest for the same tags would make them all look outdated.
func TestTheDigestOfTagsWithoutAMistakeNeverChanges(t *testing.T) {
	policy := policyfile.Read("enforced: {vm: {cost: '${pool}'}, volume: {cost: '1'}}\ndefaults: {disk: {a: b}}\nrequired: {owner: .+}\n" +
		"ignored: ['corp:*']\nclaimKeys: [app]\nvariables: {site: x}")
	request := tags.Read(
		kv{vmDomain + "team": "blue", netDomain + "web": "", tags.PoolLabel: "web"},
		kv{vmTags: "a b: 007", "provider.gardener.cloud/disk-tags": `{"backup":"daily"}`, vmPath + "owner": "jo"},
	)
	equal(t, "every source", tags.NewDigest(request, tags.ClassDigest([]byte(`{"tags":{"tier":"a"}}`)), policy).String(), "(tags 367a0ab5-cc9a455a-b0b3ee9d)")
	equal(t, "nothing", tags.NewDigest(tags.Request{}, tags.ClassDigest(nil), policyfile.Read("{}")).String(), "(tags e3b0c442-74234e98-66db96ec)")
}

func TestTheDigestOfAMistakeFollowsTheInputAndNotTheWords(t *testing.T) {
	ofPolicy := func(text, words string) tags.Digest {
		return tags.NewDigest(tags.Request{}, "", tags.UnreadablePolicy(text, errors.New(words)))
	}
	equal(t, "a policy in other words", ofPolicy("a: 1", "unknown"), ofPolicy("a: 1", "not known"))

	request := tags.Read(nil, kv{vmTags: "[a]"})
	before := request.Digest()
	request.Entries[0].Why.Detail = "other words"
	equal(t, "a map in other words", request.Digest(), before)

	if ofPolicy("a: 1", "unknown") == ofPolicy("a: 2", "unknown") || tags.Read(nil, kv{vmTags: "[b]"}).Digest() == before {
		t.Error("another input with the same mistake has the same digest")
	}
}
