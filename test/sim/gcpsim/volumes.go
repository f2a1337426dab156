package gcpsim

import (
	"encoding/json"
	"net/http"
	"strings"

	corev1 "k8s.io/api/core/v1"

	"github.com/mcm-driver/mcm-driver/test/sim"
)

const csiDriver = "pd.csi.storage.gke.io"

// AddVolume makes the disk of a persistent volume, and returns its Resource's ID and the PersistentVolume's source.
//
// Both provisioners put the names of the PersistentVolume and its claim into the description, as JSON
// (gcp-compute-persistent-disk-csi-driver v1.29.3, pkg/parameters; legacy-cloud-providers v0.25, gce_disks.go).
// Gardener starts the CSI driver with --extra-labels=k8s-cluster-name. The in-tree provisioner sets no label.
func (s *Server) AddVolume(v sim.Volume) (id string, source corev1.PersistentVolumeSource) {
	zone := homeZone
	switch {
	case v.Regional:
		zone = homeRegion
	case v.Elsewhere:
		zone = otherZone
	}
	marks := map[string]string{
		"kubernetes.io/created-for/pv/name": v.Name, "kubernetes.io/created-for/pvc/name": v.ClaimName,
		"kubernetes.io/created-for/pvc/namespace": v.ClaimNamespace,
	}
	name, labels := v.Name, map[string]string{}
	if v.InTree {
		// Kubernetes' GenerateVolumeName cuts the prefix so that the name fits 63 characters.
		prefix := v.Cluster + "-dynamic"
		name = prefix[:min(len(prefix), 62-len(v.Name))] + "-" + v.Name
		source.GCEPersistentDisk = &corev1.GCEPersistentDiskVolumeSource{PDName: name}
	} else {
		marks["storage.gke.io/created-by"], labels["k8s-cluster-name"] = csiDriver, v.Cluster
		source.CSI = &corev1.CSIPersistentVolumeSource{Driver: csiDriver, VolumeHandle: s.path(zone, "disks", name)}
	}
	description := string(must(json.Marshal(marks)))
	if v.Bare {
		description, labels = "", map[string]string{}
	}
	s.world.Do(func(state *sim.State) {
		d := s.addDisk(state, zone, name, "", labels)
		d.description, id = description, d.ID
	})
	return id, source
}

// SetDescription replaces a disk's description.
func (s *Server) SetDescription(id, description string) {
	s.world.Do(func(*sim.State) { s.disks.byName[strings.TrimPrefix(id, diskIDPrefix)].description = description })
}

// AttachExistingVolume moves a volume to a machine, under the device name that the CSI driver gives it. An empty
// machine detaches it.
func (s *Server) AttachExistingVolume(id, machine string) {
	name := strings.TrimPrefix(id, diskIDPrefix)
	s.world.Do(func(*sim.State) {
		d := s.disks.byName[name]
		if d.attachedTo != nil {
			d.attachedTo.detach(name)
		}
		if d.attachedTo = s.instances.byName[machine]; d.attachedTo == nil {
			return
		}
		a := attachment{disk: name, deviceName: name, location: d.zone}
		if regionName.MatchString(d.zone) {
			a.deviceName += "_regional"
		}
		d.attachedTo.attachments = append(d.attachedTo.attachments, a)
	})
}

// listAllDisks groups a page by zone and region. As the API reference says, an unreachable zone fails the list
// unless the caller accepts a partial result. The status of that failure is assumed.
func (s *Server) listAllDisks(r *request) (object, *Failure) {
	query, outage := r.URL.Query(), s.controls.unreachable
	if outage != "" && query.Get("returnPartialSuccess") != "true" {
		return nil, &Failure{Status: http.StatusServiceUnavailable, Reason: "backendError", Message: "A zone is unreachable."}
	}
	page, failure := s.page(r, s.disks.sorted, func(name string) object {
		d := s.disks.byName[name]
		if d == nil || d.Hidden || d.zone == outage || d.zone == s.controls.unreadZone {
			return nil
		}
		return s.viewDisk(name, d, r.stale)
	})
	if failure != nil {
		return nil, failure
	}
	items, _ := page["items"].([]object)
	page["items"] = s.byLocation(items)
	if outage != "" {
		page["unreachables"] = []string{location(outage)}
	}
	return s.masked(r, page)
}

func (s *Server) byLocation(disks []object) object {
	groups := map[string][]object{}
	for _, view := range disks {
		where := location(s.disks.byName[view["name"].(string)].zone)
		groups[where] = append(groups[where], view)
	}
	// As the API reference says, a warning replaces the list of a location that has no disks.
	items := object{location(homeZone): warning("NO_RESULTS_ON_PAGE"), location(otherZone): warning("NO_RESULTS_ON_PAGE")}
	for where, group := range groups {
		items[where] = object{"disks": group}
	}
	if zone := s.controls.unreadZone; zone != "" {
		items[location(zone)] = warning(s.controls.warning)
	}
	return items
}
