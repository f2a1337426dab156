package azure

import (
	"fmt"

	"github.com/mcm-driver/mcm-driver/pkg/providers/azure/azuretags"
	"github.com/mcm-driver/mcm-driver/pkg/tags"
)

// changedIdentity names the first of the class's identity keys that a VM lacks, or nothing. Orphan collection
// ignores their values and needs their exact spelling. Nothing on Azure finds a VM by its Name tag.
func (s *spec) changedIdentity(vm map[string]string) string {
	for _, key := range s.identityKeys(&problems{}) {
		switch spelled, _, found := azuretags.Rules.Lookup(vm, key); {
		case !found:
			return fmt.Sprintf("the tag %s is missing and must be %s", tags.Quote(key), tags.Quote(s.Tags[key]))
		case spelled != key:
			return fmt.Sprintf("the tag %s is spelled %s", tags.Quote(key), tags.Quote(spelled))
		}
	}
	return ""
}

// clusterKeys counts the cluster keys among a resource's tags that the class has too, and the others.
func (s *spec) clusterKeys(resource map[string]string) (own, other int) {
	for key := range resource {
		if !hasPrefixFold(key, azuretags.ClusterKeyPrefix) {
			continue
		}
		if _, _, ok := azuretags.Rules.Lookup(s.Tags, key); ok {
			own++
		} else {
			other++
		}
	}
	return own, other
}

// ofOtherCluster reports whether tags name some cluster, and not the class's. It is false if the class names none.
func (s *spec) ofOtherCluster(resource map[string]string) bool {
	own, other := s.clusterKeys(resource)
	named, _ := s.clusterKeys(s.Tags)
	return named > 0 && own == 0 && other > 0
}

// nameTaken reports whether the VM of a machine's name is another cluster's. A providerID holds nothing but
// that name. So the NIC's tags decide between a foreign VM and the machine's own VM whose cluster tag was edited.
func (s *spec) nameTaken(vm, nic map[string]string) bool {
	own, _ := s.clusterKeys(nic)
	return s.ofOtherCluster(vm) && own == 0
}

// takenText explains why a VM for which nameTaken holds is left alone.
func (s *spec) takenText(name string, vm map[string]string) string {
	return "VM " + name + " and its NIC are tagged as another cluster's, so it is neither tagged nor deleted: " + s.changedIdentity(vm) +
		"; if the class's cluster key was edited, undo that"
}
