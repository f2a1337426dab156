package audit

import (
	"encoding/json"
	"fmt"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/gardener/machine-controller-manager/pkg/apis/machine/v1alpha1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/mcm-driver/mcm-driver/pkg/tags"
	"github.com/mcm-driver/mcm-driver/test/sim"
)

var ofSettings = Options{Settings: true}

// launch gives the class a spec, and adds a Machine that was made from it.
func (s *shoot) launch(spec []byte) *v1alpha1.Machine {
	m := s.addMachine()
	s.cloud.RemoveVM(m.Name)
	m.Name, s.classes[0].ProviderSpec.Raw = m.Name+"-new", spec
	m.Spec.ProviderID, _ = s.cloud.AddUpstreamVM(m.Name, spec)
	return m
}

// mends returns "field mendedBy" for each difference.
func mends(o outcome) (found []string) {
	for row := range o.fieldRows() {
		if row.Field != "" {
			found = append(found, row.Field+" "+row.MendedBy)
		}
	}
	slices.Sort(found)
	return found
}

// set changes the member of a decoded providerSpec at a path of names and positions.
func set(node, value any, path ...any) {
	for _, step := range path[:len(path)-1] {
		if i, ok := step.(int); ok {
			node = node.([]any)[i]
		} else {
			node = node.(map[string]any)[step.(string)]
		}
	}
	node.(map[string]any)[path[len(path)-1].(string)] = value
}

func TestAnEditedClassShowsWhatDiffersAndWhatMendsIt(t *testing.T) {
	onEveryCloud(t, func(s *shoot) {
		cloud := s.cloud.(sim.SettingsCloud)
		s.launch(cloud.SettingsSpec(ours))
		s.want(s.audit(ofSettings), 0, "1 of 1 resources comply", "Left out: tags")

		var spec any
		s.must(json.Unmarshal(cloud.SettingsSpec(ours, "extra"), &spec))
		var want []string
		switch s.cloudName {
		case "aws":
			set(spec, 4000, "blockDevices", 0, "ebs", "iops")
			set(spec, map[string]any{"httpPutResponseHopLimit": 7}, "instanceMetadataOptions")
			set(spec, map[string]any{"name": "other"}, "iam")
			set(spec, "m5.8xlarge", "machineType")
			want = []string{"ebs.iops.* follow-class", "iam follow-class", "HopLimit follow-class", "machineType replacement", "sg-extra] follow-class"}
		case "azure":
			set(spec, map[string]any{"enabled": true}, "properties", "diagnosticsProfile")
			set(spec, "Standard_D32s_v5", "properties", "hardwareProfile", "vmSize")
			want = []string{"diagnosticsProfile.enabled follow-class", "hardwareProfile replacement", "identityID.* follow-class"}
		case "gcp":
			set(spec, 4000, "disks", 0, "provisionedIops")
			set(spec, "c3-standard-44", "machineType")
			want = []string{"provisionedIops.* follow-class", "machineType replacement", "extra] follow-class"}
		}
		edited, err := json.Marshal(spec)
		s.must(err)
		s.launch(edited)
		o := s.audit(ofSettings)
		s.want(o, 1, "1 of 2 resources comply (50%)", "MENDED BY")
		wantMends := func(o outcome, inPlace string) {
			s.Helper()
			pattern := "^.*" + strings.ReplaceAll(strings.Join(want, "\n.*"), "follow-class", inPlace) + "$"
			if got := strings.Join(mends(o), "\n"); !regexp.MustCompile(pattern).MatchString(got) {
				s.Errorf("got\n%s\nwant\n%s", got, pattern)
			}
		}
		wantMends(o, "follow-class")

		var report struct{ Rows []FieldRow }
		text, _ := o.print(s, "json")
		s.must(json.Unmarshal([]byte(text), &report))
		csv, _ := o.print(s, "csv")
		if rows := len(want) + 1; len(report.Rows) != rows || report.Rows[rows-1].State != "ok" || strings.Count(csv, "\n") != rows+1 || !strings.Contains(csv, ",differs,replacement,") {
			s.Errorf("want a row for each difference and one for the new machine:\n%s%s", text, csv)
		}
		s.machines[0].Spec.NodeTemplateSpec.Annotations = map[string]string{tags.FollowClassAnnotation: "true"}
		wantMends(s.audit(ofSettings), "driver")
	})
}

func TestMetadataValuesAreNeverShown(t *testing.T) {
	s := newShoot(t, "gcp", 1)
	withToken := func(value string) []byte {
		var spec any
		s.must(json.Unmarshal(s.cloud.Spec(ours, nil), &spec))
		set(spec, []any{map[string]any{"key": "token", "value": value}}, "metadata")
		raw, err := json.Marshal(spec)
		s.must(err)
		return raw
	}
	s.launch(withToken("hush-old"))
	s.classes[0].ProviderSpec.Raw = withToken("hush-new")
	o := s.audit(ofSettings)
	for _, format := range Formats {
		if text, _ := o.print(s, format); strings.Contains(text, "hush") || !strings.Contains(text, "metadata[token]") {
			t.Errorf("want the key and neither value:\n%s", text)
		}
	}
}

func TestSettingsCountAndWhatIsUnreadDoesNotPass(t *testing.T) {
	onEveryCloud(t, func(s *shoot) {
		m := s.launch(s.cloud.(sim.SettingsCloud).SettingsSpec(ours))
		name, value := "boot-diagnostics", "true"
		if s.cloudName != "azure" {
			name, value = "root-disk-iops", "4000"
		}
		s.policy = fmt.Sprintf("settings: {%s: {%s: %q}}", s.cloudName, name, value)
		s.want(s.audit(ofSettings), 1, name+" "+value, " driver", "0 of 1 resources comply")

		s.policy, m.Spec.NodeTemplateSpec.Annotations = "", map[string]string{tags.SettingPrefix + name + "x": value}
		s.want(s.audit(ofSettings), 1, "did you mean", "1 of 1 resources comply (100%); 1 problem")
		s.policy, m.Spec.NodeTemplateSpec.Annotations = "settings: 1", nil
		s.want(s.audit(ofSettings), 2, "what the policy wants is unknown")
		s.policy = ""

		gone := s.addMachine()
		s.cloud.RemoveVM(gone.Name)
		s.want(s.audit(ofSettings), 2, "Not read: "+gone.Name, "1 of 1 resources comply, but")
		gone.DeletionTimestamp = new(metav1.Now())
		s.want(s.audit(ofSettings), 0, "being deleted were left out")
		defer s.world.FailCalls(sim.Read, sim.Denied)()
		s.want(s.audit(ofSettings), 2, "No resource could be read")
	})
}
