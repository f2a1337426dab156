package tags

import "slices"

// droppedByPolicy reports whether a value came from a policy, and the current policy no longer has its key for this kind of
// resource. It is false while one of the policy's entries is refused, because that may be the key's new name.
func (p *Plan) droppedByPolicy(by Author, kind Kind, key string) bool {
	return by.IsPolicy() && p.Operator.Policy.InForce() && !p.policyInDoubt && !slices.ContainsFunc(p.Entries, func(e Entry) bool {
		return e.Source.author().IsPolicy() && e.Kind.reaches(kind) && p.Rules.Fold(e.CloudKey) == p.Rules.Fold(key)
	})
}

// forbidden reports whether a pool or a PersistentVolumeClaim may not ask for a key: it is a network tag that
// --allow-network-tags does not list, or a volume's key that claimKeys does not list.
func (p *Plan) forbidden(at ledgerKey) bool {
	return at.network && !p.allows(at.key) || p.forVolume() && !p.claimKeys.match(at.key)
}

// forbidsDeclared reports whether a key is forbidden, and the ledger shows that a pool or a PersistentVolumeClaim asked for it
// earlier.
func (p *Plan) forbidsDeclared(at ledgerKey, claim *Claim) bool {
	return p.forbidden(at) && (claim.AnyValue || slices.ContainsFunc(claim.Values, func(v Value) bool { return v.By == ByPool }))
}

// exemptFromPause reports whether a key is reconciled even if the pool is paused or the plan is in doubt. That is so if the
// operator enforces, has dropped or forbids it, or if a new machine's disks have yet to get it.
func (p *Plan) exemptFromPause(at ledgerKey, claim *Claim) bool {
	if slices.ContainsFunc(p.requested[at], func(v Value) bool { return v.By == ByEnforced }) || p.finishesLaunch(at, claim) {
		return true
	}
	return claim != nil && (p.forbidsDeclared(at, claim) || slices.ContainsFunc(claim.Values, func(v Value) bool {
		return slices.ContainsFunc(p.Kinds, func(kind Kind) bool { return v.Kind.reaches(kind) && p.droppedByPolicy(v.By, kind, at.key) })
	}))
}

// Binds reports whether a ledger has any key that is reconciled even while its pool is paused.
func (p *Plan) Binds(l *Ledger) bool {
	for at, claim := range l.claims {
		if p.exemptFromPause(at, claim) {
			return true
		}
	}
	return false
}
