package gcp

import (
	"fmt"
	"regexp"
	"slices"
	"strings"

	"cloud.google.com/go/compute/apiv1/computepb"

	"github.com/mcm-driver/mcm-driver/pkg/providers/gcp/gcptags"
	"github.com/mcm-driver/mcm-driver/pkg/tags"
)

// identity is the pair of network tags that makes a VM a cluster's.
type identity struct {
	cluster, role string
}

// identityOf picks the same two tags as the upstream provider, so that both agree on which cluster owns a VM.
func identityOf(networkTags []string) (id identity) {
	for _, tag := range networkTags {
		if strings.Contains(tag, gcptags.ClusterTagPart) {
			id.cluster = tag
		} else if strings.Contains(tag, gcptags.RoleTagPart) {
			id.role = tag
		}
	}
	return id
}

func (id identity) complete() bool {
	return id.cluster != "" && id.role != ""
}

// membership tells a class's VMs from others, by the class's network tags.
type membership struct {
	identity
	classTags []string
}

func membershipOf(classTags []string) membership {
	return membership{identity: identityOf(classTags), classTags: classTags}
}

// isClusterName reports a name of the class's cluster. Gardener puts it into the cluster tag, into a network tag of
// its own and into a label.
func (m membership) isClusterName(name string) bool {
	return name != "" && (gcptags.ClusterTagPart+name == m.cluster || slices.Contains(m.classTags, name))
}

// includes reports a VM that is the class's by its tags alone. MCM may delete such a VM as an orphan, so one that
// another cluster made, and that someone then gave this cluster's tag, does not count.
func (m membership) includes(vm *computepb.Instance) bool {
	have := vm.GetTags().GetItems()
	maker := vm.Labels[gcptags.ClusterLabel]
	madeByAnother := !m.isClusterName(maker) && (slices.Contains(have, maker) || slices.Contains(have, gcptags.ClusterTagPart+maker))
	return m.complete() && identityOf(have) == m.identity && !madeByAnother
}

// excludes reports a VM that has another cluster's tag and no trace of this cluster. A providerID does not rule that
// out: it holds only a name, which another cluster can use once our VM is gone.
func (m membership) excludes(vm *computepb.Instance) bool {
	have := vm.GetTags().GetItems()
	_, name, _ := strings.Cut(m.cluster, gcptags.ClusterTagPart)
	trace := slices.Contains(have, m.cluster) || slices.Contains(have, name) || m.isClusterName(vm.Labels[gcptags.ClusterLabel])
	return identityOf(have).cluster != "" && !trace
}

// changes says which of a VM's identity tags differ from the class's, or is empty.
func (m membership) changes(vm *computepb.Instance) string {
	have := identityOf(vm.GetTags().GetItems())
	var changes []string
	for _, tag := range []struct{ kind, have, want string }{{"cluster", have.cluster, m.cluster}, {"role", have.role, m.role}} {
		switch {
		case tag.want == "" || tag.have == tag.want:
		case tag.have == "":
			changes = append(changes, "the network tag "+tags.Quote(tag.want)+" is missing")
		default:
			changes = append(changes, fmt.Sprintf("the last %s network tag is %s and must be %s", tag.kind, tags.Quote(tag.have), tags.Quote(tag.want)))
		}
	}
	return strings.Join(changes, ", and ")
}

// providerID has three slashes. MCM deletes a VM whose ID differs from its Machine's by one byte.
func (z zone) providerID(vm string) string {
	return "gce:///" + z.project + "/" + z.name + "/" + vm
}

// providerIDForm admits the two slashes of a Node's providerID too.
var providerIDForm = regexp.MustCompile(`^gce:///?([^/]+)/([^/]+)/([^/]+)$`)

// zoneOf returns the zone that a Machine's providerID names, under z's credentials, or else z and false. A VM is
// always named after its Machine, so an ID with another name was copied from another Machine and does not count.
func (z zone) zoneOf(machine, providerID string) (zone, bool) {
	parts := providerIDForm.FindStringSubmatch(providerID)
	if parts == nil || !projectID.MatchString(parts[1]) || !resourceName.MatchString(parts[2]) || parts[3] != machine {
		return z, false
	}
	return zone{client: z.client, project: parts[1], name: parts[2]}, true
}
