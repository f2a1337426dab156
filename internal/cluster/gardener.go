package cluster

import (
	"context"
	"encoding/json"
	"fmt"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/mcm-driver/mcm-driver/internal/shootpolicy"
)

const gardenerAPI = "/apis/extensions.gardener.cloud/v1alpha1"

var (
	gardenerClusters   = Resource{gardenerAPI, "clusters", 0}
	gardenerExtensions = Resource{gardenerAPI, "extensions", 0}
)

// Shoot is what a seed knows about the Shoot whose control plane is in one of its namespaces.
type Shoot struct {
	Facts shootpolicy.Shoot
	// Cloud is the provider's type.
	Cloud string
	// OptedIn says that there is an Extension of ours. ProviderConfig and State are its fields, and may be nil.
	OptedIn               bool
	ProviderConfig, State json.RawMessage
}

type gardenerCluster struct {
	Spec struct {
		Shoot struct {
			Metadata metav1.ObjectMeta `json:"metadata"`
			Spec     struct {
				SeedName string `json:"seedName"`
				Purpose  string `json:"purpose"`
				Provider struct {
					Type string `json:"type"`
				} `json:"provider"`
			} `json:"spec"`
			Status struct {
				TechnicalID string `json:"technicalID"`
			} `json:"status"`
		} `json:"shoot"`
	} `json:"spec"`
}

type gardenerExtension struct {
	Metadata metav1.ObjectMeta `json:"metadata"`
	Spec     struct {
		ProviderConfig json.RawMessage `json:"providerConfig"`
	} `json:"spec"`
	Status struct {
		State json.RawMessage `json:"state"`
	} `json:"status"`
}

// ReadShoot reads a namespace's Cluster and Extension. It returns nil if the namespace is no Shoot's control plane.
func (c *Client) ReadShoot(ctx context.Context, namespace string) (*Shoot, error) {
	// Elsewhere, a user with few rights would be refused a Cluster, and not told that there is none.
	if isSeed, err := c.serves(ctx, gardenerAPI, "Gardener's Clusters"); !isSeed {
		return nil, err
	}
	found, err := Find[gardenerCluster](ctx, c, gardenerClusters, "", namespace)
	if err != nil {
		return nil, fmt.Errorf("read the Shoot's Cluster: %w", err)
	} else if found == nil {
		return nil, nil
	}
	extension, err := Find[gardenerExtension](ctx, c, gardenerExtensions, namespace, shootpolicy.ExtensionType)
	if err != nil {
		return nil, fmt.Errorf("read the Shoot's Extension: %w", err)
	}
	s := found.Spec.Shoot
	shoot := &Shoot{Cloud: s.Spec.Provider.Type, Facts: shootpolicy.Shoot{
		Name: s.Metadata.Name, Namespace: s.Metadata.Namespace, TechnicalID: s.Status.TechnicalID, Seed: s.Spec.SeedName, Purpose: s.Spec.Purpose,
	}}
	if extension != nil && extension.Metadata.DeletionTimestamp == nil {
		shoot.OptedIn, shoot.ProviderConfig, shoot.State = true, extension.Spec.ProviderConfig, extension.Status.State
	}
	return shoot, nil
}
