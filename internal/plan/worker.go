package plan

import (
	"maps"
	"strings"

	"github.com/mcm-driver/mcm-driver/internal/manifest"
	"github.com/mcm-driver/mcm-driver/internal/shootpolicy"
	"github.com/mcm-driver/mcm-driver/pkg/tags"
)

// addWorker plans a Worker, which is gardenlet's copy of a Shoot's workers in the seed.
func (b *builder) addWorker(object manifest.Object) error {
	var body struct {
		Spec struct {
			Type  string `json:"type"`
			Pools []struct {
				worker
				Architecture string `json:"architecture"`
			} `json:"pools"`
		} `json:"spec"`
	}
	if err := object.Decode(&body); err != nil {
		return err
	}
	set := workerSet{
		Object: object, cloudField: "spec.type", cloud: body.Spec.Type, list: fieldAt("spec.pools"),
		shoot:   shootpolicy.Shoot{Name: object.Name, TechnicalID: object.Namespace},
		guessed: []string{"seed", "purpose"},
	}
	if object.Namespace == "" {
		set.guessTechnicalID()
	}
	for _, pool := range body.Spec.Pools {
		pool.Machine.Architecture = pool.Architecture
		set.workers = append(set.workers, pool.worker)
	}
	return b.addWorkers(set)
}

// takeGardenersLabels moves the labels that gardenlet has added out of a Worker's pool, where they replace the
// expected ones. A Worker that was written by hand has none.
func takeGardenersLabels(expected, labels map[string]string) map[string]string {
	if labels[tags.PoolLabel] == "" {
		return expected
	}
	added := map[string]string{}
	maps.DeleteFunc(labels, func(key, value string) bool {
		_, isGardeners := expected[key]
		if isGardeners = isGardeners || strings.HasPrefix(key, containerRuntimeLabel); isGardeners {
			added[key] = value
		}
		return isGardeners
	})
	return added
}
