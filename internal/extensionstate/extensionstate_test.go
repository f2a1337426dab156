package extensionstate

import (
	"testing"

	"github.com/google/go-cmp/cmp"

	"github.com/mcm-driver/mcm-driver/internal/chartvalues"
)

func TestEachFormatOpensWhole(t *testing.T) {
	// These texts are stored in seeds and ShootStates, and must not be edited.
	const (
		format1 = `{"apiVersion":"mcm-driver.extensions.gardener.cloud/v1alpha1","claimKeys":["app"],"kind":"Config","tags":{"vm":{"team":"blue"}}}`
		format2 = `{"format":2,"providerConfig":` + format1 + `,"policy":"paused: true\n","driver":{"image":"a:1","settings":{"tagQuotaShare":0.5},"env":{"A":""}}}`
	)
	whole := State{Format: 2, ProviderConfig: []byte(format1), Policy: "paused: true\n", Driver: &chartvalues.Driver{
		Image: "a:1", Settings: chartvalues.Settings{TagQuotaShare: new(0.5)}, Env: map[string]string{"A": ""},
	}}
	for raw, want := range map[string]State{
		``:      {Format: 1},
		`null`:  {Format: 1},
		format1: {Format: 1, ProviderConfig: []byte(format1)},
		format2: whole,
		`{"format":3,"policy":"{}","later":true}`: {Format: 3, Policy: "{}"},
	} {
		got, err := Decode([]byte(raw))
		if diff := cmp.Diff(want, got); err != nil || diff != "" {
			t.Errorf("%s: %v\n%s", raw, err, diff)
		}
	}
	if got, err := whole.Encode(); string(got) != format2 {
		t.Errorf("Encode gave %s, %v", got, err)
	}
	if _, err := Decode([]byte(`{"format":"2"}`)); err == nil {
		t.Error("a broken state was read")
	}
}
