package gcp

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net/http"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"time"

	"cloud.google.com/go/compute/apiv1/computepb"
	"github.com/gardener/machine-controller-manager/pkg/util/provider/machinecodes/codes"

	"github.com/mcm-driver/mcm-driver/pkg/driver"
	"github.com/mcm-driver/mcm-driver/pkg/providers/fields"
	"github.com/mcm-driver/mcm-driver/pkg/providers/providerspec"
	"github.com/mcm-driver/mcm-driver/pkg/settings"
)

// coolDownGuess is when to try a disk again. Google does not say how much of its cool-down is left.
const coolDownGuess = 30 * time.Minute

// ChangeSettings waits for the change's operation, so a change without an error is done.
func (a *classAccount) ChangeSettings(ctx context.Context, change driver.SettingsChange) (done bool, err error) {
	// A field that is right already is left as it is. On a disk it has a cool-down of its own.
	change.Writes = slices.DeleteFunc(slices.Clone(change.Writes), func(w settings.Write) bool { return !w.Differs })
	in := a.accountOf(change.Subject)
	switch disk := strings.TrimPrefix(change.Resource, diskPrefix); {
	case change.API == updateDiskAPI && resourceName.MatchString(disk):
		err = in.changeDisk(ctx, disk, change.Writes)
	case change.API == setMetadataAPI:
		err = in.changeMetadata(ctx, change)
	case change.API == setSchedulingAPI:
		err = in.changeScheduling(ctx, change.Name, change.Writes)
	default:
		err = driver.Refusal(driver.CloudError, fmt.Sprintf("%s cannot be changed with %s", change.Resource, change.API))
	}
	if refusal, ok := errors.AsType[*driver.Error](err); ok && refusal.Lasts() && refusal.Reason != driver.VMNotFound {
		for _, w := range change.Writes {
			if word := wordInRefusals[w.Path]; word != "" && strings.Contains(strings.ToLower(refusal.Message), word) {
				refusal.Culprits = append(refusal.Culprits, w.Path)
			}
		}
	}
	return err == nil, err
}

// wordInRefusals is how Google names a field when it refuses its value, so that the request's other field can go ahead.
var wordInRefusals = map[string]string{iopsPath: "iops", throughputPath: "throughput", restartPath: "automaticrestart", maintenancePath: "onhostmaintenance"}

// changeDisk sends both measures at once, since each limits the other.
func (a *zoneAccount) changeDisk(ctx context.Context, name string, writes []settings.Write) error {
	disk := &computepb.Disk{Name: &name}
	var paths []string
	for _, w := range writes {
		value, _ := strconv.ParseInt(w.Value, 10, 64)
		switch w.Path {
		case iopsPath:
			disk.ProvisionedIops, paths = &value, append(paths, "provisionedIops")
		case throughputPath:
			disk.ProvisionedThroughput, paths = &value, append(paths, "provisionedThroughput")
		}
	}
	err := a.send(ctx, updateDisk, func(ctx context.Context, id string) (*computepb.Operation, error) {
		return a.startUpdateDisk(ctx, id, disk, paths)
	})
	if gone(err, "disks", name) {
		return a.missing(driver.Disk, name)
	}
	return explainChange(updateDisk, err, driver.InvalidSetting)
}

// changeMetadata replaces all items, so it starts from a fresh read, whose fingerprint guards the others' items.
func (a *zoneAccount) changeMetadata(ctx context.Context, change driver.SettingsChange) error {
	name := change.Name
	class, err := providerspec.Decode[spec](change.Class.ProviderSpec.Raw)
	if err != nil {
		return err
	}
	if slices.ContainsFunc(change.Writes, func(w settings.Write) bool { return protectedKey.MatchString(w.Item) }) {
		return driver.Refusal(driver.InvalidSetting, "scripts, user data and SSH keys are never changed on a running VM")
	}
	// A list that lags shows the old fingerprint, which must not bring back the old items.
	a.metadata.Remove(a.providerID(name))
	vm, err := a.fetchOwnVM(ctx, name, identityFields+",metadata")
	if err != nil {
		return err
	}
	metadata := cmp.Or(vm.Metadata, &computepb.Metadata{})
	if !editMetadata(metadata, change.Writes, class.metadataValues()) {
		return nil
	}
	err = a.send(ctx, setMetadata, func(ctx context.Context, id string) (*computepb.Operation, error) {
		return a.startSetMetadata(ctx, name, id, metadata)
	})
	if refusal, ok := errors.AsType[*cloudError](err); ok {
		refusal.message = quotedValue.ReplaceAllString(refusal.message, "$1")
	}
	if gone(err, "instances", name) {
		return a.missing(driver.Instance, name)
	}
	return explainChange(setMetadata, err, driver.InvalidSetting)
}

// quotedValue matches the value in "Invalid value for field 'resource': '…'. Why", which can be the user data.
var quotedValue = regexp.MustCompile(`(?s): '(?:.*'(\. )|.*)`)

// editMetadata reports whether it has changed anything. spelt holds the values as the class spells them.
func editMetadata(metadata *computepb.Metadata, writes []settings.Write, spelt map[string]string) (changed bool) {
	for _, w := range writes {
		at := indexOfKey(metadata.Items, w.Item)
		switch {
		case w.Remove && at >= 0 && meaning(metadata.Items[at].GetValue()) == w.Old:
			metadata.Items = slices.Delete(metadata.Items, at, at+1)
		case w.Remove || at >= 0 && meaning(metadata.Items[at].GetValue()) == w.Value:
			continue
		case at >= 0:
			metadata.Items[at].Value = new(spelt[w.Item])
		default:
			metadata.Items = append(metadata.Items, &computepb.Items{Key: new(w.Item), Value: new(spelt[w.Item])})
		}
		changed = true
	}
	return changed
}

// changeScheduling sends the whole object as it was just read. There is no fingerprint, and Google does not say what
// becomes of a field that is left out.
func (a *zoneAccount) changeScheduling(ctx context.Context, name string, writes []settings.Write) error {
	vm, err := a.fetchOwnVM(ctx, name, identityFields+",scheduling")
	if err != nil {
		return err
	}
	scheduling, changed := cmp.Or(vm.Scheduling, &computepb.Scheduling{}), false
	for _, w := range writes {
		switch {
		case w.Path == restartPath && fields.Flag(scheduling.AutomaticRestart) != w.Value:
			scheduling.AutomaticRestart, changed = new(w.Value == "true"), true
		case w.Path == maintenancePath && scheduling.GetOnHostMaintenance() != w.Value:
			scheduling.OnHostMaintenance, changed = new(w.Value), true
		}
	}
	if !changed {
		return nil
	}
	err = a.send(ctx, setScheduling, func(ctx context.Context, id string) (*computepb.Operation, error) {
		return a.startSetScheduling(ctx, name, id, scheduling)
	})
	if gone(err, "instances", name) {
		return a.missing(driver.Instance, name)
	}
	return explainChange(setScheduling, err, driver.NeedsReplacement)
}

// explainChange is explain for a change of settings. ifInvalid is what a 400 means for this request.
func explainChange(op operation, err error, ifInvalid driver.Reason) error {
	refusal, answered := errors.AsType[*cloudError](err)
	if !answered {
		return explain(op, err)
	}
	switch verdict, words := judge(err), withoutVolatile(err.Error()); {
	case verdict == coolingDown:
		return driver.CoolDown(coolDownGuess, "a Hyperdisk's IOPS and throughput can each change once in four hours, or six for Hyperdisk ML: "+words)
	case verdict == conflict:
		return driver.Postponed(time.Second, "another look at the VM, which someone else has just changed")
	case verdict == invalid:
		return driver.Refusal(ifInvalid, words)
	case verdict == againstPolicy:
		return &driver.Error{Code: codes.FailedPrecondition, Reason: driver.PolicyDenied, Message: words}
	// A quota of IOPS, say. Nothing was written.
	case verdict == noCapacity || verdict == otherRefusal && refusal.status >= http.StatusBadRequest:
		return driver.Refusal(driver.CloudError, words)
	}
	return explain(op, err)
}
