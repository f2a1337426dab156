package awssim

import (
	"fmt"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/mcm-driver/mcm-driver/test/sim"
)

// AddVolume makes a volume that is not attached. EBS has no regional volumes, so Regional changes nothing.
//
// A CSI volume has the tags that CreateVolume in aws-ebs-csi-driver v1.69 writes under the flags that Gardener
// passes, --k8s-tag-cluster-id and --extra-create-metadata. An in-tree volume has the cluster's tag from buildTags
// in k8s.io/legacy-cloud-providers v0.26, and the three tags that the CSI driver's source says it took over.
func (s *Server) AddVolume(v sim.Volume) (id string, source corev1.PersistentVolumeSource) {
	id = s.resourceID("vol")
	tags := map[string]string{
		"Name":                                    v.Cluster + "-dynamic-" + v.Name,
		"kubernetes.io/cluster/" + v.Cluster:      "owned",
		"kubernetes.io/created-for/pv/name":       v.Name,
		"kubernetes.io/created-for/pvc/name":      v.ClaimName,
		"kubernetes.io/created-for/pvc/namespace": v.ClaimNamespace,
	}
	if v.InTree {
		zone := Region + "a"
		if v.Elsewhere {
			zone = Region + "b"
		}
		source.AWSElasticBlockStore = &corev1.AWSElasticBlockStoreVolumeSource{VolumeID: "aws://" + zone + "/" + id}
	} else {
		tags["CSIVolumeName"], tags["ebs.csi.aws.com/cluster"] = v.Name, "true"
		tags["KubernetesCluster"], tags["ebs.csi.aws.com/cluster-name"] = v.Cluster, v.Cluster
		source.CSI = &corev1.CSIPersistentVolumeSource{Driver: "ebs.csi.aws.com", VolumeHandle: id}
	}
	if v.Bare {
		tags = map[string]string{"Name": v.Name}
	}
	s.world.Do(func(state *sim.State) {
		s.parts[id] = &part{Resource: state.Add(sim.Resource{ID: id, Kind: sim.Disk, Tags: tags}), keep: true, volume: plainVolume}
	})
	return id, source
}

// AttachExistingVolume moves a volume to a machine's instance. An empty machine only detaches it.
func (s *Server) AttachExistingVolume(id, machine string) {
	s.world.Do(func(*sim.State) {
		p := s.parts[id]
		if p == nil {
			panic("there is no volume " + id)
		}
		if p.detach(); machine != "" {
			in := s.liveInstance(machine)
			p.owner, p.device, p.attachedAfter = in, in.nextDevice(), bootTime+time.Since(in.launchTime)
			in.parts = append(in.parts, p)
		}
	})
}

// DetachVolume deletes a volume, whether or not it is attached.
func (s *Server) DetachVolume(id string) {
	s.world.Do(func(state *sim.State) {
		if p := s.parts[id]; p != nil {
			p.detach()
			delete(s.parts, id)
		}
		state.Delete(id)
	})
}

func (p *part) detach() {
	if p.owner != nil {
		p.owner.parts = slices.DeleteFunc(p.owner.parts, func(other *part) bool { return other == p })
		p.owner = nil
	}
}

// nextDevice returns the first free device name from /dev/xvdaa on, as the CSI driver chooses them.
func (in *instance) nextDevice() string {
	for n := 0; ; n++ {
		device := fmt.Sprintf("/dev/xvd%c%c", 'a'+n/26, 'a'+n%26)
		if !slices.ContainsFunc(in.parts, func(p *part) bool { return p.device == device }) {
			return device
		}
	}
}
