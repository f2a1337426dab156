package gcpsim

import (
	"cmp"
	"encoding/json"
	"maps"
	"time"

	"github.com/mcm-driver/mcm-driver/test/sim"
)

// Machines are in homeZone.
const homeRegion, homeZone, otherZone = "europe-west3", "europe-west3-a", "europe-west3-b"

// Spec returns a providerSpec as Gardener writes it, with the class's labels repeated on each disk.
func (s *Server) Spec(cluster string, classTags map[string]string) []byte {
	return must(json.Marshal(s.spec(cluster, classTags)))
}

func (s *Server) spec(cluster string, classTags map[string]string) object {
	labels := map[string]string{"name": cluster, "k8s-cluster-name": cluster}
	maps.Copy(labels, classTags)
	return object{
		"region": homeRegion, "zone": homeZone, "machineType": "n2-standard-4", "canIpForward": true,
		"labels": labels,
		"tags":   []string{cluster, "kubernetes-io-cluster-" + cluster, "kubernetes-io-role-node"},
		"disks": []object{
			{"boot": true, "autoDelete": true, "type": "pd-balanced", "sizeGb": 50, "labels": labels, "image": "projects/example-images/global/images/example-linux"},
			{"boot": false, "autoDelete": true, "type": "pd-balanced", "sizeGb": 100, "labels": labels},
		},
		"metadata":          []object{{"key": "block-project-ssh-keys", "value": "TRUE"}},
		"networkInterfaces": []object{{"subnetwork": cluster + "-nodes", "disableExternalIP": true}},
		"scheduling":        object{"automaticRestart": true, "onHostMaintenance": "MIGRATE", "preemptible": false},
		"serviceAccounts":   []object{{"email": s.email(), "scopes": []string{"https://www.googleapis.com/auth/compute"}}},
	}
}

// upstreamSpec is a providerSpec. The fields that it does not declare have the same form in a launch.
type upstreamSpec struct {
	instanceBody
	Zone     string
	Tags     []string
	Metadata []metadataItem
	Disks    []struct {
		Type, Interface string
		Boot            bool
		AutoDelete      *bool
		Labels          map[string]string
		Encryption      struct{ KMSKeyName string }

		SizeGB, ProvisionedIOPS, ProvisionedThroughput int64
	}
	NetworkInterfaces []struct {
		nicBody
		DisableExternalIP bool
	}
	GPU *struct {
		AcceleratorType string
		Count           int
	}
	ShieldedInstanceConfiguration struct{ SecureBoot bool }
}

// request is what the upstream provider sends. It leaves out every false but that of automaticRestart.
func (spec upstreamSpec) request(machine string) instanceBody {
	body := spec.instanceBody
	body.Name, body.Tags.Items = machine, spec.Tags
	body.Metadata = &metadata{Items: append([]metadataItem{{"startup-script", userData}}, spec.Metadata...)}
	body.Scheduling.AutomaticRestart = cmp.Or(body.Scheduling.AutomaticRestart, new(false))
	if spec.ShieldedInstanceConfiguration.SecureBoot {
		body.ShieldedInstanceConfig = map[string]bool{"enableSecureBoot": true}
	}
	if gpu := spec.GPU; gpu != nil {
		body.GuestAccelerators = []gpuBody{{gpu.AcceleratorType, gpu.Count}}
	}
	for _, d := range spec.Disks {
		body.Disks = append(body.Disks, diskBody{
			Type: d.Type, Interface: d.Interface, Boot: d.Boot, AutoDelete: d.AutoDelete == nil || *d.AutoDelete, DiskEncryptionKey: d.Encryption,
			InitializeParams: diskParams{
				Labels: d.Labels, DiskType: d.Type, DiskSizeGB: d.SizeGB, ProvisionedIOPS: d.ProvisionedIOPS, ProvisionedThroughput: d.ProvisionedThroughput,
			},
		})
	}
	for _, nic := range spec.NetworkInterfaces {
		if !nic.DisableExternalIP {
			nic.AccessConfigs = []struct{}{{}}
		}
		body.NetworkInterfaces = append(body.NetworkInterfaces, nic.nicBody)
	}
	return body
}

// AddUpstreamVM makes a VM as the upstream provider would: each disk has only its own labels.
func (s *Server) AddUpstreamVM(machine string, providerSpec []byte) (providerID, nodeName string) {
	var spec upstreamSpec
	if err := json.Unmarshal(providerSpec, &spec); err != nil {
		panic(err)
	}
	body := spec.request(machine)
	s.world.Do(func(state *sim.State) { s.launch(state, spec.Zone, body) })
	return "gce:///" + s.project + "/" + spec.Zone + "/" + machine, machine
}

// RemoveVM deletes a machine's VM and its own disks behind the driver's back.
func (s *Server) RemoveVM(machine string) {
	s.world.Do(func(state *sim.State) {
		if vm := s.instances.byName[machine]; vm != nil {
			s.terminate(state, vm, func(a attachment) bool {
				d := s.disks.byName[a.disk]
				return d != nil && d.Machine == machine
			})
		}
	})
}

// StopVM leaves a machine's VM in place with the status TERMINATED, as if it had stopped at this age.
func (s *Server) StopVM(machine string, age time.Duration) {
	s.world.Do(func(*sim.State) {
		vm := s.instances.byName[machine]
		vm.status, vm.stopped = "TERMINATED", vm.created.Add(age)
	})
}

// SetStatus gives a machine's VM one of the statuses in the API reference, such as STAGING.
func (s *Server) SetStatus(machine, status string) {
	s.world.Do(func(*sim.State) { s.instances.byName[machine].status = status })
}
