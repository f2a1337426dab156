package tags_test

import (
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
