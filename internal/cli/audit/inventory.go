package audit

import (
	"context"
	"errors"
	"net/url"
	"slices"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/mcm-driver/mcm-driver/internal/cluster"
	"github.com/mcm-driver/mcm-driver/internal/fleet"
	"github.com/mcm-driver/mcm-driver/internal/require"
	"github.com/mcm-driver/mcm-driver/pkg/driver"
	"github.com/mcm-driver/mcm-driver/pkg/tags"
)

var kinds = map[driver.Kind]tags.Kind{driver.Instance: tags.Instance, driver.Disk: tags.Disk, driver.NIC: tags.NIC, driver.Volume: tags.Volume}

// inventory joins what the cloud lists to a namespace's Machines and PersistentVolumes.
type inventory struct {
	*namespaceAudit
	// listed holds the resources that have their rows.
	listed map[resourceKey]bool
	// volumes is nil if the PersistentVolumes were not read.
	volumes map[string]*persistentVolume
	// strays and unused name the resources without a Machine and without a PersistentVolume. handedOver names the disks
	// that have the cluster's marks and may be another cluster's.
	strays, unused, handedOver []string
}

type resourceKey struct {
	kind tags.Kind
	name string
}

// keyOf ignores case, which Azure varies between replies.
func keyOf(kind tags.Kind, name string) resourceKey {
	if kind == tags.Volume {
		kind = tags.Disk
	}
	return resourceKey{kind, strings.ToLower(name)}
}

// persistentVolume is the search for one's disk, which goes through all accounts.
type persistentVolume struct {
	claim string
	// reclaimed says that its disk is being deleted, and ofOtherDriver that the sidecar of another namespace tags it.
	reclaimed, ofOtherDriver bool
	found                    bool
	// miss is the weightiest reason so far why the disk has not been read. It stays nil for other storage.
	miss *driver.Error
}

func (n *namespaceAudit) takeInventory(ctx context.Context) {
	inv := &inventory{namespaceAudit: n, listed: map[resourceKey]bool{}}
	for _, s := range n.subjects {
		for _, r := range s.resources {
			inv.listed[keyOf(r.kind, r.name)] = true
		}
	}
	req := driver.InventoryRequest{Policy: n.fleet.Policy(), InventoryScope: driver.InventoryScope{
		NoVolumes: n.NoVolumes, Known: func(kind driver.Kind, name string) bool { return inv.listed[keyOf(kinds[kind], name)] },
	}}
	if !n.NoVolumes && !n.NoTarget {
		target, err := n.Target(n.Name)
		if err == nil {
			err = inv.readVolumes(ctx, target, &req)
		}
		// On a seed the guess is wrong, which matters only if a volume could be a finding.
		if err != nil && (inv.judgesVolumes() || !target.Guessed) {
			inv.explainUnreadVolumes(err)
		}
	}
	n.Progress.Setf("Listing the cluster's resources in the cloud")
	for _, account := range n.accounts {
		req.Secret, req.Classes = account.Secret, account.Classes
		id := n.accountID(account)
		if err := n.Inspector.TakeInventory(ctx, &req, func(item driver.InventoryItem) { inv.add(item, id) }); err != nil {
			n.failures = append(n.failures, "the cluster's resources could not all be listed: "+driver.AsError(err).Message)
		}
	}
	inv.addMisses()
	n.note("Resources without a Machine are judged by --require alone", inv.strays)
	n.note("Volumes without a PersistentVolume are judged by --require alone", inv.unused)
	n.note("Disks with this cluster's marks were left out, because their tag "+tags.VolumeUIDKey+" hands them to a PersistentVolume that it does not have", inv.handedOver)
}

func (inv *inventory) readVolumes(ctx context.Context, target cluster.Target, req *driver.InventoryRequest) error {
	tagged, others, err := inv.fleet.Volumes(ctx, target)
	if err != nil {
		return err
	}
	if !inv.tagsVolumes {
		tagged, others = nil, slices.Concat(tagged, others)
	}
	inv.volumes = make(map[string]*persistentVolume, len(tagged)+len(others))
	req.Tagged, req.Untagged = inv.expect(tagged), inv.expect(others)
	if inv.tagsVolumes {
		inv.nameOtherDriversVolumes(others)
	}
	return nil
}

// nameOtherDriversVolumes names the volumes that only their status keeps from being compared with the policy.
func (inv *inventory) nameOtherDriversVolumes(volumes []fleet.Volume) {
	var names []string
	for _, v := range volumes {
		if v.AnnotatedByOther() {
			names = append(names, v.Object.Name)
		}
	}
	if cluster.MayShareTarget(inv.Name) {
		inv.note("PersistentVolumes of another namespace's driver are judged by --require alone", names)
	} else if len(names) > 0 {
		inv.mistakes = append(inv.mistakes, "the policy does not reach the PersistentVolumes whose annotation "+tags.StatusAnnotation+
			" names another namespace; delete it from "+tags.SomeOf(names))
	}
}

func (inv *inventory) expect(volumes []fleet.Volume) []driver.PersistentVolume {
	requested := make([]driver.PersistentVolume, len(volumes))
	for i, v := range volumes {
		pv := v.Object
		released := pv.Status.Phase == corev1.VolumeReleased && pv.Spec.PersistentVolumeReclaimPolicy == corev1.PersistentVolumeReclaimDelete
		inv.volumes[pv.Name] = &persistentVolume{claim: fleet.ClaimKey(pv), reclaimed: released || pv.DeletionTimestamp != nil, ofOtherDriver: v.AnnotatedByOther()}
		requested[i] = v.ForDriver()
	}
	return requested
}

// judgesVolumes reports whether a volume could be a finding. If none can, it does not matter which were not seen.
func (inv *inventory) judgesVolumes() bool {
	return inv.tagsVolumes || len(inv.Require) > 0
}

// explainUnreadVolumes fails the audit, unless there is no cluster that could have answered. A hibernated Shoot has
// neither Machines nor an API server.
func (inv *inventory) explainUnreadVolumes(err error) {
	_, unreachable := errors.AsType[*url.Error](err)
	if inv.idle && (unreachable || errors.Is(err, cluster.ErrNoTarget)) {
		inv.notes = append(inv.notes, "There is no Machine, as in a hibernated Shoot, and no PersistentVolume was read. "+
			"Volumes were found by their marks, and are judged by --require alone.")
		return
	}
	inv.failures = append(inv.failures, "the PersistentVolumes could not be read: "+err.Error()+
		"; to find volumes by their marks alone, pass --target-kubeconfig none, or to leave them out, --volumes=false")
}

func (inv *inventory) add(item driver.InventoryItem, account string) {
	volume := inv.volumes[item.PersistentVolume]
	if item.Name == "" {
		if miss := driver.AsError(item.Err); volume.miss == nil || weightOf(miss) > weightOf(volume.miss) {
			volume.miss = miss
		}
		return
	}
	if volume != nil {
		volume.found = true
	}
	key := keyOf(kinds[item.Kind], item.Name)
	if inv.listed[key] || item.Kind == driver.Volume && inv.NoVolumes || inv.launching[item.Machine] {
		return
	}
	inv.listed[key] = true
	location := driver.Location{Account: account, Region: item.Region}
	if item.HandedOver && inv.volumes != nil {
		inv.addHandedOver(item, location)
		return
	}
	s := inv.subjectOf(item)
	s.location, s.checked = location, time.Now()
	if item.Compared == nil {
		s.resources = append(s.resources, newResource(item.Plan, uncompared(item), inv.Options, nil))
		return
	}
	s.paused = inv.fleet.Policy().Paused()
	s.take(*item.Compared, inv.Options, nil)
	// The sidecar would mend any other volume's tags.
	if resources, complying := s.count(); item.Err != nil && complying < resources {
		s.problem = driver.AsError(item.Err).Message
	}
}

// addHandedOver takes a disk with the cluster's marks whose PersistentVolume is either another cluster's or deleted.
// Nothing tells which. So it must not pass unless it meets --require, and its tags are not shown.
func (inv *inventory) addHandedOver(item driver.InventoryItem, location driver.Location) {
	if !slices.ContainsFunc(inv.Require, func(r require.Requirement) bool { return r.CheckResource(item.Plan, tags.Volume, item.Tags) != "" }) {
		inv.handedOver = append(inv.handedOver, item.Name)
		return
	}
	inv.subjects = append(inv.subjects, &subject{
		kind: ofVolume, location: location, checked: time.Now(), resources: []resource{{kind: tags.Volume, name: item.Name, notOurs: true}},
		problem: "the disk " + item.Name + " has this cluster's marks and fails --require; its tag " + tags.VolumeUIDKey +
			" names a PersistentVolume that is deleted or in another cluster",
	})
}

// subjectOf returns the subject that gets a resource. A Machine that was read in full has all of its own already.
func (inv *inventory) subjectOf(item driver.InventoryItem) *subject {
	s := &subject{kind: ofVolume, name: item.PersistentVolume}
	switch machine := inv.machines[item.Machine]; {
	case item.PersistentVolume != "":
		s.claim = inv.volumes[s.name].claim
	case item.Kind == driver.Volume && inv.volumes != nil:
		inv.unused = append(inv.unused, item.Name)
	case item.Kind == driver.Volume:
	case machine != nil && (machine.leaving || machine.unread != ""):
		return machine
	default:
		s.kind, inv.strays = ofNoMachine, append(inv.strays, item.Name)
	}
	inv.subjects = append(inv.subjects, s)
	return s
}

// weightOf ranks the answers of several accounts. A failed read ranks highest, because the disk may be there.
func weightOf(miss *driver.Error) int {
	switch miss.Reason {
	case driver.VolumeNotFound:
		return 0
	case driver.NotOurs:
		return 1
	}
	return 2
}

// addMisses gives a row to each PersistentVolume whose disk was not read.
func (inv *inventory) addMisses() {
	var ofOtherDrivers []string
	for name, volume := range inv.volumes {
		if volume.found || volume.miss == nil || !inv.judgesVolumes() || volume.reclaimed && volume.miss.Reason == driver.VolumeNotFound {
			continue
		}
		s := &subject{kind: ofVolume, name: name, claim: volume.claim, checked: time.Now()}
		switch reason := volume.miss.Reason; {
		case volume.ofOtherDriver && cluster.MayShareTarget(inv.Name) && (reason == driver.NotOurs || reason == driver.VolumeNotFound):
			ofOtherDrivers = append(ofOtherDrivers, name)
			continue
		case reason == driver.NotOurs:
			s.problem, s.resources = volume.miss.Message, []resource{{kind: tags.Volume, notOurs: true}}
		default:
			s.unread = volume.miss.Message
		}
		inv.subjects = append(inv.subjects, s)
	}
	inv.note("PersistentVolumes of another namespace's driver were left to its audit", ofOtherDrivers)
}
