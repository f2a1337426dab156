package retag_test

import "testing"

func TestTheSyncedTagsAreThoseThatTheResourcesHave(t *testing.T) {
	f := newFleet(t, 1)
	f.add("disk0", kv{"a": "found", "theirs": "x"})
	const policy = "{defaults: {vm: {a: d}}, enforced: {instance: {b: e}}}"
	const want = `{"disk":{"a":"found"},"instance":{"b":"e"},"vm":{"a":"d"}}`
	equal(t, "with a found value", f.under(policy).SyncedTags, want)
	equal(t, "after the policy is lost", f.under("").SyncedTags, `{"instance":{"a":"d","b":"e"},"vm":{}}`)
	equal(t, "after it is emptied", f.under("{}").SyncedTags, `{"vm":{}}`)
}
