package azure

import (
	"context"
	"fmt"

	"github.com/gardener/machine-controller-manager/pkg/util/provider/machinecodes/codes"
	"k8s.io/klog/v2"

	"github.com/mcm-driver/mcm-driver/pkg/driver"
)

// fail cleans up after Azure has refused or failed to create a resource, and returns the launch's error. If the outcome is unknown,
// everything stays: the request may yet land, and the next try takes over what is there.
func (l *launch) fail(ctx context.Context, what partName, f *failure) error {
	err := &driver.Error{Code: codes.Internal, Message: fmt.Sprintf("cannot create %s %s: %s", what.api.kind, what.name, f.report())}
	// A lack of capacity is definite even if it comes with the status of a throttle or a server error.
	noRoom := !f.accepted && f.exhausted(what.api.kind)
	if !f.refused() && !f.operationFailed() && !noRoom {
		return err
	}
	gone := l.abandon(ctx, what.api == vmAPI, f)
	maybeSetting, namesSetting := l.spec.blamesSetting(f)
	err.SettingRefusal = gone && what.api == vmAPI && maybeSetting
	switch {
	case f.exhausted(what.api.kind):
		err.Code = codes.ResourceExhausted
	case f.mayBeAboutATag():
		err.TagRefusal = gone && !namesSetting
	}
	return err
}

// abandon removes what a failed launch has left, and reports whether it is certain that no VM exists. A dead VM would
// otherwise hold its disks and its address until MCM's next try. A VM that is not dead stays, with its parts.
func (l *launch) abandon(ctx context.Context, askedForVM bool, f *failure) bool {
	parts := l.made
	if askedForVM {
		// Even a refusal can follow a request that the SDK repeated after Azure had taken it.
		vm, err := l.findVM(ctx)
		if err != nil || vm != nil && (l.launched || vm.death() == nil) {
			l.logLeftovers(err)
			return false
		}
		if vm != nil {
			err := l.removeDeadVM(ctx)
			l.logLeftovers(err)
			return err == nil
		}
		// A disk left over from an earlier VM of this name may have caused the failure, so delete all parts by name.
		// That is not needed if a tag was refused.
		if !f.mayBeAboutATag() {
			parts = l.parts()
		}
	}
	if !l.launched {
		l.logLeftovers(l.deleteParts(ctx, parts))
	}
	return true
}

// removeDeadVM does not fail for a part that stays, such as a NIC that Azure still reserves: a launch can take it over.
func (l *launch) removeDeadVM(ctx context.Context) error {
	if err := l.remove(ctx, partName{vmAPI, l.name}); err != nil {
		return err
	}
	l.logLeftovers(l.deleteParts(ctx, l.parts()))
	return nil
}

func (l *launch) logLeftovers(err error) {
	if err != nil {
		klog.InfoS("Cannot clean up after a failed launch; the next try or deleting the Machine will", "machine", l.name, "cause", driver.AsError(err).Message)
	}
}
