// Package chartvalues checks the values that a landscape's operator gives the Gardener extension's charts. The
// extension and "driver plan" both use it, so it imports nothing of Gardener.
package chartvalues

//go:generate cp values.schema.json ../../extension/charts/shoot-mcm-driver/
//go:generate cp values.schema.json ../../extension/charts/shoot-mcm-driver-admission-runtime/
//go:generate cp values.schema.json ../../extension/charts/shoot-mcm-driver-admission-virtual/

import (
	"cmp"
	_ "embed"
	"encoding/json"
	"errors"
	"fmt"
	"strconv"
	"sync"

	"github.com/google/jsonschema-go/jsonschema"
	"sigs.k8s.io/yaml"
)

// The charts put both values into one ConfigMap, which the API server would refuse above 1 MiB. Their templates have
// the same limits.
const (
	maxQuotedPolicyBytes = 900 << 10
	maxDriverBytes       = 16 << 10
)

//go:embed values.schema.json
var schemaText []byte

var schema = sync.OnceValues(func() (*jsonschema.Resolved, error) {
	var s jsonschema.Schema
	if err := json.Unmarshal(schemaText, &s); err != nil {
		return nil, err
	}
	return s.Resolve(nil)
})

// Values are the values that concern Shoots.
type Values struct {
	// Policy is the text that the extension gives to shootpolicy.ParseLandscape, which makes the checks on it.
	Policy string
	Driver Driver
}

// written holds the values that have passed the schema. The types that it leaves open are checked here.
type written struct {
	Image  image `json:"image"`
	Driver struct {
		Image    image          `json:"image"`
		Settings map[string]any `json:"settings"`
		Env      map[string]any `json:"env"`
	} `json:"driver"`
	Policy any `json:"policy"`
}

type image struct {
	Repository string `json:"repository"`
	Tag        any    `json:"tag"`
}

// Check makes the checks of the seed's chart on its values, given as JSON, and those that the extension makes on the
// value "driver".
func Check(values []byte) (*Values, error) {
	w, err := decode(values)
	if err != nil {
		return nil, err
	}
	if w.Driver.Image.Repository == "" {
		return nil, errors.New("driver.image.repository is required")
	}
	return w.check(fmt.Sprint(w.Driver.Image.Repository, ":", cmp.Or(w.Driver.Image.Tag, "version")))
}

// CheckAdmission is Check for the values of the admission's two charts, which have no use for the driver's image.
func CheckAdmission(values []byte) (*Values, error) {
	w, err := decode(values)
	if err != nil {
		return nil, err
	}
	return w.check("unused")
}

func decode(values []byte) (*written, error) {
	resolved, err := schema()
	if err != nil {
		return nil, err
	}
	var all map[string]any
	if len(values) > 0 {
		if err := json.Unmarshal(values, &all); err != nil {
			return nil, fmt.Errorf("the values must be a map: %w", err)
		}
	}
	if all["image"] == nil {
		return nil, errors.New("image.repository is required")
	}
	// Gardener's renderer writes the values as JSON and reads them back as YAML, which allows fewer characters.
	values, _ = json.Marshal(all)
	if values, err = yaml.YAMLToJSON(values); err != nil {
		return nil, fmt.Errorf("the values cannot be given to a chart: %w", err)
	}
	if err := resolved.Validate(all); err != nil {
		return nil, fmt.Errorf("the charts refuse these values: %w", err)
	}
	var w written
	if err := json.Unmarshal(values, &w); err != nil {
		return nil, err
	}
	if w.Image.Repository == "" {
		return nil, errors.New("image.repository is required")
	}
	return &w, nil
}

func (w *written) check(driverImage string) (*Values, error) {
	policy, err := w.policyText()
	if err != nil {
		return nil, err
	}
	// What was decoded from JSON encodes.
	settings, _ := json.Marshal(w.Driver.Settings)
	env, _ := json.Marshal(w.Driver.Env)
	if len(settings)+len(env) > maxDriverBytes {
		return nil, fmt.Errorf("driver.settings and driver.env are larger than %d KiB", maxDriverBytes>>10)
	}
	driver, err := ParseDriver(fmt.Sprintf(`{"image": %q, "settings": %s, "env": %s}`, driverImage, settings, env))
	if err != nil {
		return nil, err
	}
	return &Values{Policy: policy, Driver: *driver}, nil
}

func (w *written) policyText() (string, error) {
	switch policy := w.Policy.(type) {
	case nil:
		return "", nil
	case string:
		if len(strconv.Quote(policy)) > maxQuotedPolicyBytes {
			return "", errors.New("policy is too large for a ConfigMap")
		}
		return policy, nil
	case map[string]any:
		// The empty policy holds no value that Helm could change, so it needs no quotes.
		if len(policy) == 0 {
			return "{}", nil
		}
	}
	return "", errors.New("policy must be text: write 'policy: |' and indent the policy below it")
}
