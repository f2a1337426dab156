package chartvalues

import (
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
	corev1 "k8s.io/api/core/v1"
)

func TestSettingsBecomeSortedVariablesAndUnsetOnesAreLeftOut(t *testing.T) {
	driver, err := ParseDriver(`
  image: registry.example.com/mcm-driver:v1
  settings: {tagQuotaShare: 0.25, settingsTrialPeriod: 5m, allowNetworkTags: [team-*, web], allowTokenFiles: []}
  env: {NO_PROXY: "", HTTPS_PROXY: "http://proxy.example.com"}
`)
	if err != nil {
		t.Fatal(err)
	}
	if diff := cmp.Diff([]corev1.EnvVar{
		{Name: "HTTPS_PROXY", Value: "http://proxy.example.com"},
		{Name: "MCM_DRIVER_ALLOW_NETWORK_TAGS", Value: "team-*,web"},
		{Name: "MCM_DRIVER_SETTINGS_TRIAL_PERIOD", Value: "5m"},
		{Name: "MCM_DRIVER_TAG_QUOTA_SHARE", Value: "0.25"},
		{Name: "NO_PROXY"},
	}, driver.Variables()); diff != "" {
		t.Error(diff)
	}
}

func TestWhatWouldEndTheSidecarIsRefused(t *testing.T) {
	for driver, want := range map[string]string{
		`image: "a b"`:                                        "driver.image must not",
		`env: {}`:                                             "driver.image is required",
		`settings: {dryRun: true}`:                            `unknown field "dryRun"`,
		`settings: {tagResyncPeriod: 0s}`:                     "driver.settings.tagResyncPeriod",
		`settings: {tagResyncPeriod: 600}`:                    "such as 10m",
		`settings: {settingsTrialPeriod: 0s}`:                 "driver.settings.settingsTrialPeriod must be above zero",
		`settings: {settingsTrialPeriod: 120}`:                "driver.settings.settingsTrialPeriod must be a duration",
		`settings: {tagQuotaShare: 0}`:                        "driver.settings.tagQuotaShare",
		`settings: {tagQuotaShare: 1001}`:                     "driver.settings.tagQuotaShare",
		`settings: {allowNetworkTags: [a, "[b"]}`:             "driver.settings.allowNetworkTags[1]",
		`settings: {allowTokenFiles: ['a"b']}`:                "driver.settings.allowTokenFiles[0]",
		`settings: {allowTokenHosts: ["a,b"]}`:                "driver.settings.allowTokenHosts[0]",
		`settings: {azureEndpoint: example.com}`:              "driver.settings.azureEndpoint",
		`settings: {gcpEndpoint: "ftp://a"}`:                  "driver.settings.gcpEndpoint",
		`env: {MCM_DRIVER_TAGS_ONLY: "true"}`:                 "under driver.settings",
		`env: {"A=B": c}`:                                     "driver.env",
		`env: {GARDENER_EXTENSION_SHOOT_MCM_DRIVER_IMAGE: a}`: "the extension sets this variable",
	} {
		if _, err := ParseDriver("{" + driver + "}"); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%s gave %v, want %q", driver, err, want)
		}
	}
}
