package docs

import (
	"encoding/json"
	"testing"

	"sigs.k8s.io/yaml"
)

// Example is a YAML block, completed to what a reader would have in a file. At most one field is set.
type Example struct {
	// Shoot is a whole Shoot, as JSON.
	Shoot []byte
	// NodeTemplate is a pool's nodeTemplate, as JSON.
	NodeTemplate []byte
	Policy       string
}

// Example recognizes a YAML block by its first-level keys. A Shoot is put on the given cloud.
func (b Block) Example(t testing.TB, cloud string) Example {
	t.Helper()
	if b.Language != "yaml" {
		return Example{}
	}
	var top map[string]any
	if err := yaml.UnmarshalStrict([]byte(b.Text), &top); err != nil {
		t.Fatalf("%s: %v", b.Section, err)
	}
	encode := func(value any) []byte {
		text, err := json.Marshal(value)
		if err != nil {
			t.Fatal(err)
		}
		return text
	}
	if top["enforced"] != nil || top["defaults"] != nil || top["settings"] != nil {
		return Example{Policy: b.Text}
	}
	spec, isSpec := top["spec"].(map[string]any)
	switch {
	case len(top) != 1:
		return Example{}
	case top["nodeTemplate"] != nil:
		return Example{NodeTemplate: encode(top["nodeTemplate"])}
	case top["annotations"] != nil:
		return Example{NodeTemplate: encode(map[string]any{"metadata": top})}
	case top["workers"] != nil:
		spec = map[string]any{"provider": top}
	case !isSpec:
		return Example{}
	}
	provider, ok := spec["provider"].(map[string]any)
	if !ok {
		provider = map[string]any{"workers": []any{map[string]any{"name": "web"}}}
	}
	provider["type"], spec["provider"] = cloud, provider
	return Example{Shoot: encode(map[string]any{
		"apiVersion": "core.gardener.cloud/v1beta1", "kind": "Shoot", "spec": spec,
		"metadata": map[string]any{"name": "name", "namespace": "garden-project"},
	})}
}
