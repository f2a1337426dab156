// Package registration reads the manifest with which a landscape's operator registers the Gardener extension: the
// Extension of gardener-operator. It makes the checks that gardener-operator, the charts and the extension would make.
//
// Gardener's own code would make the driver much larger, so its checks are written again here. A test in the
// extension's module holds the two together.
package registration

import (
	"bytes"
	"fmt"
	"slices"

	"go.yaml.in/yaml/v3"

	"github.com/mcm-driver/mcm-driver/internal/chartvalues"
	"github.com/mcm-driver/mcm-driver/internal/manifest"
	"github.com/mcm-driver/mcm-driver/internal/shootpolicy"
)

const (
	group      = "operator.gardener.cloud"
	apiVersion = group + "/v1alpha1"
	kind       = "Extension"

	seedValuesPath      = "spec.deployment.extension.values"
	admissionValuesPath = "spec.deployment.admission.values"

	// maxAppliedBytes is the limit of an object's annotations, among which kubectl apply keeps a copy of the manifest.
	maxAppliedBytes = 256 << 10
	// maxStoredBytes is etcd's default limit of 1.5 MiB, less room for the status and the managed fields.
	maxStoredBytes = 1500 << 10
)

// Registration is what a manifest means for Shoots.
type Registration struct {
	// Policy is the text of the seeds' policy, and Landscape what the extension makes of it.
	Policy    string
	Landscape *shootpolicy.Landscape
	// AllowNetworkTags is the sidecars' setting of that name.
	AllowNetworkTags []string
	// AutoEnabled says that a Shoot has the extension without listing it.
	AutoEnabled bool
	// Notes name what is allowed, and probably not meant.
	Notes []string
}

// Find returns the objects that register the extension. If none does, it returns the Extensions that there are, so that
// Read can say what is wrong with one.
func Find(objects []manifest.Object) []manifest.Object {
	all := slices.DeleteFunc(slices.Clone(objects), func(o manifest.Object) bool { return o.Group() != group || o.Kind != kind })
	ours := slices.DeleteFunc(slices.Clone(all), func(o manifest.Object) bool {
		var e extension
		// Read reports what cannot be decoded.
		_ = o.Decode(&e)
		return !slices.ContainsFunc(e.Spec.Resources, resource.isOurs)
	})
	if len(ours) > 0 {
		return ours
	}
	return all
}

// Read checks an Extension. file is the text from which it was read, by whose lines a mistake in the policy is named.
func Read(object manifest.Object, file []byte) (*Registration, error) {
	if object.APIVersion != apiVersion {
		return nil, object.Errorf("apiVersion: write %s", apiVersion)
	}
	var e extension
	if err := object.DecodeStrict(&e); err != nil {
		return nil, err
	}
	if err := e.validate(); err != nil {
		return nil, object.Errorf("%w", err)
	}
	r, err := e.readValues(file)
	if err != nil {
		return nil, object.Errorf("%w", err)
	}
	r.AutoEnabled = slices.Contains(e.Spec.Resources[0].AutoEnable, "shoot")
	switch size := object.Size(); {
	case size > maxStoredBytes:
		return nil, object.Errorf("as JSON it has %d KiB, and etcd stores no more than about %d KiB; shorten the policy", size>>10, maxStoredBytes>>10)
	// The margin is for the other annotations, which count twice.
	case size > maxAppliedBytes-4<<10:
		r.Notes = append(r.Notes, "it is too large for a plain kubectl apply; add --server-side")
	}
	return r, nil
}

func (e *extension) readValues(file []byte) (*Registration, error) {
	deployment := e.Spec.Deployment
	seeds, landscape, err := e.readChart(seedValuesPath, deployment.Extension.Values, chartvalues.Check, file)
	if err != nil {
		return nil, err
	}
	r := &Registration{Policy: seeds.Policy, Landscape: landscape, AllowNetworkTags: seeds.Driver.Settings.AllowNetworkTags}
	if deployment.Admission == nil || bytes.Equal(deployment.Admission.Values, deployment.Extension.Values) {
		return r, nil
	}
	garden, _, err := e.readChart(admissionValuesPath, deployment.Admission.Values, chartvalues.CheckAdmission, file)
	if err != nil {
		return nil, err
	}
	if garden.Policy != seeds.Policy || !slices.Equal(garden.Driver.Settings.AllowNetworkTags, r.AllowNetworkTags) {
		r.Notes = append(r.Notes, admissionValuesPath+" has another policy or allowNetworkTags than the seeds, so the garden judges Shoots by other rules than those shown here")
	}
	return r, nil
}

// readChart checks one block of values.
func (e *extension) readChart(path string, raw []byte, check func([]byte) (*chartvalues.Values, error), file []byte) (*chartvalues.Values, *shootpolicy.Landscape, error) {
	if err := e.checkTemplates(path, raw, true); err != nil {
		return nil, nil, err
	}
	values, err := check(raw)
	if err != nil {
		return nil, nil, fmt.Errorf("%s: %w", path, err)
	}
	path += ".policy"
	firstLine := firstLineOf(values.Policy, file)
	if firstLine == 0 {
		path, firstLine = path+", counting its own lines", 1
	}
	if err := CheckPolicyText(values.Policy, firstLine); err != nil {
		return nil, nil, fmt.Errorf("%s: %w", path, err)
	}
	landscape, err := shootpolicy.ParseLandscapeAt(values.Policy, firstLine)
	if err != nil {
		return nil, nil, fmt.Errorf("%s: %w", path, err)
	}
	return values, landscape, nil
}

// firstLineOf returns the line of a file in which a policy starts. It returns 0 unless the policy is written as
// "policy: |", since only then each of its lines is one of the file.
func firstLineOf(policy string, file []byte) int {
	var find func(node *yaml.Node) int
	find = func(node *yaml.Node) int {
		if node.Style&yaml.LiteralStyle != 0 && node.Value == policy {
			return node.Line + 1
		}
		for _, child := range node.Content {
			if line := find(child); line != 0 {
				return line
			}
		}
		return 0
	}
	for decoder := yaml.NewDecoder(bytes.NewReader(file)); ; {
		var document yaml.Node
		if decoder.Decode(&document) != nil {
			return 0
		}
		if line := find(&document); line != 0 {
			return line
		}
	}
}
