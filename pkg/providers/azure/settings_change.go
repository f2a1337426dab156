package azure

import (
	"cmp"
	"context"
	"errors"
	"maps"
	"net/http"
	"regexp"
	"slices"
	"strings"

	"github.com/mcm-driver/mcm-driver/pkg/driver"
	"github.com/mcm-driver/mcm-driver/pkg/settings"
)

// settingsPatch has a member for each field that may change, and no other. Azure would also accept a size or a disk's caching
// and reboot the VM, and it replaces tags and data disks whole.
type settingsPatch struct {
	Identity   identities `json:"identity,omitzero"`
	Properties struct {
		DiagnosticsProfile struct {
			BootDiagnostics *bootDiagnostics `json:"bootDiagnostics"`
		} `json:"diagnosticsProfile,omitzero"`
		CapacityReservation struct {
			Group reference `json:"capacityReservationGroup"`
		} `json:"capacityReservation,omitzero"`
	} `json:"properties,omitzero"`
}

// vmChange is one PATCH of a VM's settings.
type vmChange struct {
	settingsAccount
	name   string
	spec   *spec
	writes []settings.Write
	// current is what the last direct read showed, and patch is built from it.
	current *record
	patch   settingsPatch
}

// ChangeSettings patches a VM under If-Match. A later listing shows the outcome, which is cheaper than following each VM.
func (a settingsAccount) ChangeSettings(ctx context.Context, change driver.SettingsChange) (done bool, _ error) {
	s, err := readSpec(change.Class.ProviderSpec.Raw)
	if err != nil {
		return false, err
	}
	c := &vmChange{settingsAccount: a, name: vmName(change.Name, change.ProviderID), spec: s, writes: change.Writes}
	err = a.deliver(ctx, func() error { return c.explainRefusal(a.sendChecked(ctx, vmAPI, c.name, changeVM, c, c.transmit)) })
	switch {
	case errors.Is(err, errInPlace):
		return true, nil
	case err != nil || !c.current.failed:
		return false, err
	}
	// This may be the second try of an update that fails, and only its own outcome tells whether a setting is to blame.
	return c.outcome(ctx)
}

func (*vmChange) needsRead() bool {
	return true
}

// precheck reads the VM directly, and builds the patch from the fields that still differ. Naming an identity or a group
// that the VM has already would take a permission on it.
func (c *vmChange) precheck(ctx context.Context) (err error) {
	if c.current, err = c.get(ctx, vmAPI, c.name); c.current == nil {
		return cmp.Or(err, c.missing(driver.Resource{Kind: driver.Instance, Name: c.name}))
	}
	if c.current.busy {
		return driver.Postponed(busyWait, otherOperation)
	}
	if c.current.etag == "" {
		return driver.Refusal(driver.CloudError, "Azure shows no ETag for the VM, so an update could undo another writer's")
	}
	vm, differs := c.view(c.name, c.current, true), false
	c.patch = settingsPatch{}
	for _, write := range c.writes {
		have := settingsTable.Read(vm, []settings.Want{write.Want})[0]
		switch {
		case satisfies(have, write.Want), write.Remove && !write.Differs:
			continue
		case have.Call.API == "":
			refusal := driver.Refusal(driver.NeedsReplacement, cmp.Or(have.Cannot, write.String()+" cannot change on a running VM"))
			refusal.Culprits = []string{write.Path}
			return refusal
		}
		c.add(vm, write.Want)
		differs = true
	}
	if !differs {
		return errInPlace
	}
	c.patch.Identity.deriveType(vm.identity)
	return nil
}

func (c *vmChange) add(vm *vmView, want settings.Want) {
	switch p := &c.patch; want.Path {
	case reservationPath:
		p.Properties.CapacityReservation.Group.ID = want.Value
	case identityPath:
		if p.Identity.UserAssigned == nil {
			p.Identity.UserAssigned = map[string]*struct{}{}
		}
		entry := &struct{}{}
		if want.Remove {
			entry = nil
		}
		p.Identity.UserAssigned[cmp.Or(vm.identity.spelling(want.Item), want.Item)] = entry
	case diagnosticsPath, storageURIPath:
		// A VM without diagnostics may still show the account that it once used, so it gets the class's, as a new VM would.
		next := cmp.Or(p.Properties.DiagnosticsProfile.BootDiagnostics, new(vm.DiagnosticsProfile.BootDiagnostics))
		if want.Path == storageURIPath {
			next.StorageURI = want.Value
		} else if on := want.Value == "true"; on != next.Enabled {
			*next = bootDiagnostics{Enabled: on, StorageURI: c.spec.diagnosticsStorage()}
		}
		p.Properties.DiagnosticsProfile.BootDiagnostics = next
	}
}

// deriveType gives a change of identities the type that keeps all others. A system-assigned identity that is dropped never
// comes back, and Azure takes no map once the last user-assigned one goes.
func (i *identities) deriveType(current identities) {
	if len(i.UserAssigned) == 0 {
		return
	}
	after := map[string]bool{}
	for id := range current.UserAssigned {
		after[id] = true
	}
	for id, entry := range i.UserAssigned {
		after[id] = entry != nil
	}
	var types []string
	if strings.Contains(strings.ToLower(current.Type), "systemassigned") {
		types = append(types, "SystemAssigned")
	}
	if slices.Contains(slices.Collect(maps.Values(after)), true) {
		types = append(types, "UserAssigned")
	} else {
		i.UserAssigned = nil
	}
	i.Type = cmp.Or(strings.Join(types, ", "), "None")
}

func (c *vmChange) transmit(ctx context.Context) error {
	_, _, err := c.exchange(ctx, request{op: changeVM, link: c.resourceLink(vmAPI, c.name), ifMatch: c.current.etag, body: c.patch}, &struct{}{})
	return err
}

var stoppedOnlyWords = regexp.MustCompile(`(?i)deallocat|PropertyChangeNotAllowed`)

func (c *vmChange) explainRefusal(err error) error {
	f, ok := errors.AsType[*failure](err)
	switch {
	case !ok:
		return err
	case f.status == http.StatusPreconditionFailed:
		return notYet{waitingFor: "the VM, which keeps changing between reading and updating it"}
	case !f.refused(), f.login, f.busy(), f.byPolicy(), f.status == http.StatusUnauthorized, f.status == http.StatusForbidden:
	case f.names(stoppedOnlyWords):
		return c.blame(driver.Refusal(driver.NeedsReplacement, f.stable()), f)
	case f.status == http.StatusBadRequest, f.aboutValue():
		return c.blame(driver.Refusal(driver.InvalidSetting, f.stable()), f)
	case f.absent():
		// The get of the next try decides whether it is gone.
		return notYet{waitingFor: "Azure to find the VM"}
	}
	return c.blame(driver.AsError(explain(changeVM.Permission, f)), f)
}

var wordsByPath = map[string]*regexp.Regexp{
	diagnosticsPath: diagnosticsWords, storageURIPath: diagnosticsWords, reservationPath: reservationWords, identityPath: identityWords,
}

// blame gives a refusal the paths of the fields that Azure names, so that the others can be sent without them.
func (c *vmChange) blame(refusal *driver.Error, f *failure) error {
	for _, write := range c.writes {
		if words := wordsByPath[write.Path]; refusal.Lasts() && write.Differs && words != nil && f.names(words) {
			refusal.Culprits = append(refusal.Culprits, write.Path)
		}
	}
	return refusal
}

// aboutValue reports whether an update failed for what it asked for.
func (f *failure) aboutValue() bool {
	return f.names(diagnosticsWords, reservationWords, identityWords) || f.exhausted(driver.Instance)
}

// outcome waits for the end of an accepted update. If that takes too long, later reads show it.
func (c *vmChange) outcome(ctx context.Context) (done bool, _ error) {
	ctx, cancel := context.WithTimeout(ctx, c.waits.operation)
	defer cancel()
	var after *record
	if c.watch(ctx, 0, func() (_ bool, err error) {
		if after, err = c.getAt(ctx, vmAPI, c.statusLink(c.name)); after == nil || after.busy {
			return false, cmp.Or[error](err, driver.Postponed(0, "the VM's update to end"))
		}
		return true, nil
	}) != nil {
		return false, nil
	}
	switch cause := c.view(c.name, after, true).failedUpdate; {
	case cause == nil:
		return true, nil
	case cause.aboutValue():
		return false, driver.Refusal(driver.InvalidSetting, "the VM's update failed: "+cause.stable())
	default:
		return false, errors.New("the VM's update was accepted, and failed: " + cause.stable())
	}
}
