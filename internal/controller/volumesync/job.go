package volumesync

import (
	"context"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/mcm-driver/mcm-driver/internal/controller/engine"
	"github.com/mcm-driver/mcm-driver/internal/fleet"
	"github.com/mcm-driver/mcm-driver/pkg/driver"
)

type subject = engine.Subject[fleet.Volume]

// job is the Controller as its engine sees it. The engine is active only while there is a watch.
type job struct{ *Controller }

func (j job) Names() []string {
	return j.watch.volumes.GetStore().ListKeys()
}

func (j job) Look(name string, last engine.View[fleet.Volume]) engine.View[fleet.Volume] {
	pv := j.watch.written.Get(name)
	if pv == nil {
		return engine.View[fleet.Volume]{}
	}
	item, _, _ := j.watch.claims.GetStore().GetByKey(fleet.ClaimKey(pv))
	claim, _ := item.(*corev1.PersistentVolumeClaim)
	volume, inScope := j.scope.Volume(pv, claim)
	// A volume is looked for first where it was last found, or else in the first account.
	account, accounts := last.Account, j.watch.accounts
	if len(accounts) > 0 && indexOf(accounts, account) < 0 {
		account = accounts[0].Account
	}
	return engine.View[fleet.Volume]{Object: pv, InScope: inScope, Input: volume, Digest: volume.Digest, Account: account}
}

func indexOf(accounts []fleet.VolumeAccount, account fleet.Account) int {
	return slices.IndexFunc(accounts, func(a fleet.VolumeAccount) bool { return a.Account == account })
}

func (job) Compare(before, after fleet.Volume) engine.Change {
	switch {
	case before.Digest != after.Digest && before.Scope != after.Scope:
		return engine.EditedByPolicy
	case before.Digest != after.Digest:
		return engine.Edited
	case before.Scope.Policy.Paused() != after.Scope.Policy.Paused():
		return engine.Adjusted
	}
	return engine.Unchanged
}

// SyncedAt returns the present time, since a status has none. A later time only keeps old values in the ledger longer.
func (job) SyncedAt(s *subject) time.Time {
	if status, current := s.Input.Status(); current && status.Reason == driver.Synced {
		return time.Now()
	}
	return time.Time{}
}

// Declare leaves it to the pass, because a volume gets no ledger before the cloud has shown it to be the cluster's own.
func (job) Declare(*subject) func(context.Context) (*driver.UpdateMachineResponse, error) {
	return nil
}

func (j job) Pass(subjects []*subject) engine.Pass {
	pass := fleet.VolumePass{Call: j.Driver.UpdateVolumes, Accounts: slices.Clone(j.watch.accounts), Policy: j.scope.Policy, DryRun: j.DryRun}
	if i := indexOf(pass.Accounts, subjects[0].Account); i > 0 {
		pass.Accounts[0], pass.Accounts[i] = pass.Accounts[i], pass.Accounts[0]
	}
	volumes := make([]fleet.Volume, len(subjects))
	for i, s := range subjects {
		volumes[i] = s.Input
		volumes[i].Ledger = s.Ledger()
	}
	return func(ctx context.Context, report func(driver.Result, fleet.Account)) error {
		// A pass can take minutes, and must not keep the outdated PersistentVolumes in memory.
		sent := volumes
		volumes = nil
		pass.Run(ctx, sent, report)
		return nil
	}
}
