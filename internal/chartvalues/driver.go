package chartvalues

import (
	"errors"
	"fmt"
	"maps"
	"slices"
	"strconv"
	"strings"
	"time"
	"unicode"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/validation"
	"sigs.k8s.io/yaml"

	"github.com/mcm-driver/mcm-driver/internal/flagvalues"
)

// ImageVariable holds the image that the extension put into the container. It marks the container as the
// driver's even after the operator has moved on to another image.
const ImageVariable = "GARDENER_EXTENSION_SHOOT_MCM_DRIVER_IMAGE"

// Driver is the sidecar that opted-in Shoots get.
type Driver struct {
	Image    string   `json:"image,omitempty"`
	Settings Settings `json:"settings,omitzero"`
	// Env holds other variables, such as HTTPS_PROXY.
	Env map[string]string `json:"env,omitempty"`
}

// Settings are the driver's flags that make sense under Gardener. One that is not set keeps the driver's default.
// --tags-only, --dry-run and --driver-endpoint are missing on purpose: each would stop the VM lifecycle.
type Settings struct {
	TagResyncPeriod     string   `json:"tagResyncPeriod,omitempty"`
	TagQuotaShare       *float64 `json:"tagQuotaShare,omitempty"`
	SettingsTrialPeriod string   `json:"settingsTrialPeriod,omitempty"`
	AllowNetworkTags    []string `json:"allowNetworkTags,omitempty"`
	AllowTokenFiles     []string `json:"allowTokenFiles,omitempty"`
	AllowTokenHosts     []string `json:"allowTokenHosts,omitempty"`
	AzureEndpoint       string   `json:"azureEndpoint,omitempty"`
	GCPEndpoint         string   `json:"gcpEndpoint,omitempty"`
}

// ParseDriver reads the value "driver" as the charts pass it on, with the image as one text.
func ParseDriver(text string) (*Driver, error) {
	var driver Driver
	// Unlike encoding/json, this takes a number or a boolean where text is wanted.
	if err := yaml.UnmarshalStrict([]byte(text), &driver); err != nil {
		return nil, fmt.Errorf("driver: %w", err)
	}
	if err := driver.validate(); err != nil {
		return nil, err
	}
	return &driver, nil
}

// Variables returns the sidecar's environment. It is sorted, since another order would restart every MCM.
func (d Driver) Variables() []corev1.EnvVar {
	s := d.Settings
	values := map[string]string{
		flagvalues.Variable("tag-resync-period"):     s.TagResyncPeriod,
		flagvalues.Variable("settings-trial-period"): s.SettingsTrialPeriod,
		flagvalues.Variable("allow-network-tags"):    strings.Join(s.AllowNetworkTags, ","),
		flagvalues.Variable("allow-token-files"):     strings.Join(s.AllowTokenFiles, ","),
		flagvalues.Variable("allow-token-hosts"):     strings.Join(s.AllowTokenHosts, ","),
		flagvalues.Variable("azure-endpoint"):        s.AzureEndpoint,
		flagvalues.Variable("gcp-endpoint"):          s.GCPEndpoint,
	}
	if s.TagQuotaShare != nil {
		values[flagvalues.Variable("tag-quota-share")] = strconv.FormatFloat(*s.TagQuotaShare, 'f', -1, 64)
	}
	maps.DeleteFunc(values, func(_, value string) bool { return value == "" })
	maps.Copy(values, d.Env)
	var variables []corev1.EnvVar
	for _, name := range slices.Sorted(maps.Keys(values)) {
		variables = append(variables, corev1.EnvVar{Name: name, Value: values[name]})
	}
	return variables
}

// validate refuses what the sidecar would exit on, because that would stop the VM lifecycle of every Shoot.
func (d Driver) validate() error {
	errs := d.Settings.validate()
	if d.Image == "" {
		errs = append(errs, errors.New("driver.image is required"))
	} else if strings.ContainsFunc(d.Image, unicode.IsSpace) {
		errs = append(errs, errors.New("driver.image must not contain white space"))
	}
	for _, name := range slices.Sorted(maps.Keys(d.Env)) {
		why := validation.IsEnvVarName(name)
		if strings.HasPrefix(name, flagvalues.VariablePrefix) {
			why = append(why, "set the driver's flags under driver.settings")
		} else if name == ImageVariable {
			why = append(why, "the extension sets this variable")
		}
		if len(why) > 0 {
			errs = append(errs, fmt.Errorf("driver.env[%q]: %s", name, strings.Join(why, "; ")))
		}
	}
	return errors.Join(errs...)
}

func (s Settings) validate() (errs []error) {
	check := func(name string, err error) { errs = append(errs, flagvalues.Named("driver.settings."+name, err)) }
	checkPeriod := func(name, text string, checkValue func(time.Duration) error) {
		if period, err := time.ParseDuration(text); err == nil {
			check(name, checkValue(period))
		} else if text != "" {
			check(name, errors.New("must be a duration with a unit, such as 10m"))
		}
	}
	checkPeriod("tagResyncPeriod", s.TagResyncPeriod, flagvalues.CheckResyncPeriod)
	checkPeriod("settingsTrialPeriod", s.SettingsTrialPeriod, flagvalues.CheckTrialPeriod)
	if s.TagQuotaShare != nil {
		check("tagQuotaShare", flagvalues.CheckQuotaShare(*s.TagQuotaShare))
	}
	checkList := func(name string, items []string) {
		for i, item := range items {
			err := flagvalues.CheckPatterns(item)
			// The sidecar reads a list as one line of CSV.
			if item == "" || strings.ContainsAny(item, ",\"\r\n") {
				err = errors.New("must be one item, without commas, quotes or line breaks")
			}
			check(fmt.Sprintf("%s[%d]", name, i), err)
		}
	}
	checkList("allowNetworkTags", s.AllowNetworkTags)
	checkList("allowTokenFiles", s.AllowTokenFiles)
	checkList("allowTokenHosts", s.AllowTokenHosts)
	check("azureEndpoint", flagvalues.CheckEndpoint(s.AzureEndpoint))
	check("gcpEndpoint", flagvalues.CheckEndpoint(s.GCPEndpoint))
	return errs
}
