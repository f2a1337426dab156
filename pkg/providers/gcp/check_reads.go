package gcp

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	"cloud.google.com/go/compute/apiv1/computepb"

	"github.com/mcm-driver/mcm-driver/pkg/driver"
)

const (
	// maxSamples is how many machines or volumes a check tries, since one may have been deleted meanwhile.
	maxSamples = 3
	// absentName fills a filter where the check has no real name, or needs a second one.
	absentName = "mcm-driver-check"
)

// sample is a VM or a disk that the check reads.
type sample struct {
	in   *zoneAccount
	name string
	// exists says that a get has found it, so that a list must show it too.
	exists bool
}

func (s sample) resource(collection string) iamResource {
	location := "zones/"
	if s.in.regional {
		location = "regions/"
	}
	return computeResource(location+s.in.name+"/"+collection+"/"+s.name, s.in.project)
}

// read is one kind of read that the provider relies on.
type read struct {
	name string
	op   operation
	uses []driver.Use
}

// send sends a read once and records its result, which is also a test of its permission. It returns the request's
// error. A resource that is gone proves nothing, and is not recorded.
func (c *check) send(ctx context.Context, r read, of sample, request func(context.Context) error) error {
	pacer := of.in.pacer
	if r.op.route == listVolumes.route {
		pacer = c.volumes.global
	}
	err := paced(ctx, pacer, r.op)(request)
	if gone(err, "instances", of.name) || gone(err, "disks", of.name) {
		return err
	}
	refusal, answered := errors.AsType[*cloudError](err)
	if _, unanswered := errors.AsType[*connectionError](err); unanswered || answered && (refusal.login || judge(err) == badLogin) {
		c.cutOff = explain(r.op, err)
	}
	c.results.AddRead(driver.Read{Name: r.name, Scope: c.project.path, Uses: r.uses, Err: explain(r.op, err)})
	if err == nil {
		c.servedReads[r.op.Permission] = true
	} else if judge(err) == denied && strings.Contains(err.Error(), r.op.Permission) {
		c.deniedReads[r.op.Permission] = withoutVolatile(err.Error())
	}
	return err
}

// list sends the first page of a list. Its visitor calls saw with the name and the label fingerprint of each item.
func (c *check) list(ctx context.Context, r read, of sample, pages func(saw func(name, fingerprint string)) page) {
	_ = c.send(ctx, r, of, func(ctx context.Context) error { // The error is in the results.
		shown := false
		next, err := pages(func(name, fingerprint string) { shown = shown || name == of.name && fingerprint != "" })(ctx, "")
		if err == nil && of.exists && !shown && next == "" {
			return driver.Refusal(driver.CloudError, fmt.Sprintf("%s exists, but the list lacks it or its label fingerprint", of.name))
		}
		return err
	})
}

// listZone sends the list with which MCM looks for orphans. It also shows whether a class's zone exists.
func (c *check) listZone(ctx context.Context, in *zoneAccount) {
	c.list(ctx, read{"instances.list of zone " + in.name, listInstances, forLifecycle}, sample{in: in}, func(func(string, string)) page {
		return in.instancePages("", lookupFields, func(*computepb.Instance) {})
	})
}

func (c *check) readMachines(ctx context.Context, candidates []sample) {
	vm := sample{in: c.volumes.home, name: absentName}
	for _, s := range candidates {
		err := c.getVM(ctx, read{"instances.get with the field mask for tagging", getInstance, forTagging}, s, vmFields)
		if !gone(err, "instances", s.name) {
			vm, c.vm = sample{in: s.in, name: s.name, exists: err == nil}, s.resource("instances")
			break
		}
	}
	// A boot disk has the name of its VM.
	disk := sample{in: vm.in, name: vm.name}
	if c.vm.path != "" {
		// The lifecycle does not need the permission, so a denial here would be no finding of its own.
		if vm.exists {
			_ = c.getVM(ctx, read{"instances.get with the field mask for lookups", getInstance, forLifecycle}, vm, lookupFields)
		}
		disk.exists = c.getDisk(ctx, read{"disks.get with the field mask for tagging", getDisk, forTagging}, disk, diskFields) == nil
	}
	for _, filter := range [][2]string{{"by names", nameFilter(vm.name, absentName)}, {"by prefix", prefixFilter(vm.name)}} {
		c.list(ctx, read{"instances.list " + filter[0], listInstances, forTagging}, vm, func(saw func(string, string)) page {
			return vm.in.instancePages(filter[1], vmFields, func(vm *computepb.Instance) { saw(vm.GetName(), vm.GetLabelFingerprint()) })
		})
		c.list(ctx, read{"disks.list " + filter[0], listDisks, forTagging}, disk, func(saw func(string, string)) page {
			return disk.in.diskPages(filter[1], diskFields, func(disk *computepb.Disk) { saw(disk.GetName(), disk.GetLabelFingerprint()) })
		})
	}
	if slices.ContainsFunc(c.pools, func(pool checkedPool) bool { return len(pool.Settings) > 0 }) {
		c.listSettings(ctx, sample{in: vm.in, name: vm.name})
	}
}

// listSettings sends the field masks for settings. It leaves out the one for metadata, which would download user data.
func (c *check) listSettings(ctx context.Context, vm sample) {
	c.list(ctx, read{"instances.list with the field mask for settings", listInstances, forSettings}, vm, func(func(string, string)) page {
		return vm.in.instancePages(nameFilter(vm.name), classFields, func(*computepb.Instance) {})
	})
	c.list(ctx, read{"disks.list with the field mask for settings", listDisks, forSettings}, vm, func(func(string, string)) page {
		return vm.in.diskPages(nameFilter(vm.name), diskSettingsFields, func(*computepb.Disk) {})
	})
}

func (c *check) getVM(ctx context.Context, r read, vm sample, fields string) error {
	return c.send(ctx, r, vm, func(ctx context.Context) error {
		_, err := vm.in.getInstance(ctx, vm.name, fields)
		return err
	})
}

// getDisk also makes the first disk that is not gone the one to ask about permissions.
func (c *check) getDisk(ctx context.Context, r read, disk sample, fields string) error {
	err := c.send(ctx, r, disk, func(ctx context.Context) error {
		_, err := disk.in.getDisk(ctx, disk.name, fields)
		return err
	})
	if c.disk.path == "" && !gone(err, "disks", disk.name) {
		c.disk = disk.resource("disks")
	}
	return err
}

// readVolumes finds the volumes to get by a list, so that a forged PersistentVolume cannot make the check fail, or
// make it report on another cluster's disk.
func (c *check) readVolumes(ctx context.Context, subjects []driver.AccessVolume) {
	a := c.volumes
	claimed, names := map[string]volume{}, []string{absentName}
	for _, subject := range subjects {
		if v, err := parseVolume(subject.Name, subject.Volume, a.home.project); err == nil && len(names) < maxFilterNames {
			v.uid = subject.VolumeUID
			claimed[v.disk], names = v, append(names, v.disk)
		}
	}
	var ours []sample
	c.list(ctx, read{"disks.aggregatedList by names", listVolumes, forVolumes}, sample{in: a.home}, func(func(string, string)) page {
		return a.home.projectDiskPages(nameFilter(names...), new(bool), func(location string, disk *computepb.Disk) {
			if v, ok := claimed[disk.GetName()]; ok && v.checkMarks(disk, a.cluster) == nil {
				ours = append(ours, sample{in: a.at(location), name: disk.GetName(), exists: true})
			}
		})
	})
	if len(ours) > 0 {
		c.volume = ours[0].resource("disks")
	}
	for _, method := range []string{"disks.get", "regionDisks.get"} {
		if i := slices.IndexFunc(ours, func(s sample) bool { return s.in.regional == (method == "regionDisks.get") }); i >= 0 {
			_ = c.getDisk(ctx, read{method + " with the field mask for volumes", getDisk, forVolumes}, ours[i], volumeFields)
		}
	}
	expected := sample{in: a.home, name: absentName}
	if len(ours) > 0 {
		expected = ours[0]
	}
	c.list(ctx, read{"disks.aggregatedList by prefix", listVolumes, forVolumes}, expected, func(saw func(string, string)) page {
		return a.home.projectDiskPages(prefixFilter(expected.name), new(bool), func(_ string, disk *computepb.Disk) { saw(disk.GetName(), disk.GetLabelFingerprint()) })
	})
}
