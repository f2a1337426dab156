package chartvalues

import (
	"bytes"
	"maps"
	"os"
	"path/filepath"
	"reflect"
	"slices"
	"strings"
	"testing"
)

// The extension's tests compare Check with the charts themselves, value by value.

func TestEachChartHasTheSchema(t *testing.T) {
	charts, _ := filepath.Glob("../../extension/charts/*/Chart.yaml")
	if len(charts) != 3 {
		t.Fatalf("found the charts %v", charts)
	}
	for _, chart := range charts {
		path := filepath.Join(filepath.Dir(chart), "values.schema.json")
		if text, err := os.ReadFile(path); !bytes.Equal(text, schemaText) {
			t.Errorf("%s is not current; run make generate (%v)", path, err)
		}
	}
}

func TestTheSchemaNamesEachSetting(t *testing.T) {
	resolved, err := schema()
	if err != nil {
		t.Fatal(err)
	}
	var want []string
	for field := range reflect.TypeFor[Settings]().Fields() {
		name, _, _ := strings.Cut(field.Tag.Get("json"), ",")
		want = append(want, name)
	}
	slices.Sort(want)
	if got := slices.Sorted(maps.Keys(resolved.Schema().Properties["driver"].Properties["settings"].Properties)); !slices.Equal(got, want) {
		t.Errorf("the schema has %v, want %v", got, want)
	}
}

func TestCheckReturnsThePolicyAsTyped(t *testing.T) {
	const admission = `{"image": {"repository": "a"}, "driver": {"settings": {"allowNetworkTags": ["team-*"]}}, "policy": "a: 0471\n"}`
	got, err := CheckAdmission([]byte(admission))
	if err != nil || got.Policy != "a: 0471\n" || !slices.Equal(got.Driver.Settings.AllowNetworkTags, []string{"team-*"}) {
		t.Errorf("got %+v, %v", got, err)
	}
	for values, want := range map[string]string{
		admission: "driver.image.repository is required",
		``:        "image.repository is required",
		`null`:    "image.repository is required",
		`[]`:      "must be a map",
		`{"image": {"repository": "a"}, "polciy": ""}`: "polciy",
	} {
		if _, err := Check([]byte(values)); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%s gave %v, want %q", values, err, want)
		}
	}
}
