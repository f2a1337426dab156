package e2e

import (
	"bytes"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	gardencorev1beta1 "github.com/gardener/gardener/pkg/apis/core/v1beta1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/client-go/rest"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/mcm-driver/mcm-driver/extension/test/landscape"
	"github.com/mcm-driver/mcm-driver/test/stack"
)

type shootEdit = func(*gardencorev1beta1.Shoot)

const (
	tag     = "vm.tag.provider.gardener.cloud/"
	setting = "setting.provider.gardener.cloud/"
	typo    = "vm.tags.provider.gardener.cloud/team"
)

// annotate sets an annotation of the worker "web", or removes it if the value is empty.
func annotate(key, value string) shootEdit {
	return func(s *gardencorev1beta1.Shoot) {
		worker := &s.Spec.Provider.Workers[0]
		if worker.Annotations == nil {
			worker.Annotations = map[string]string{}
		}
		if worker.Annotations[key] = value; value == "" {
			delete(worker.Annotations, key)
		}
	}
}

// addWorker puts the new worker first, which moves the others.
func addWorker(annotations map[string]string) shootEdit {
	return func(s *gardencorev1beta1.Shoot) {
		worker := landscape.Worker("batch")
		worker.Annotations = annotations
		s.Spec.Provider.Workers = slices.Insert(s.Spec.Provider.Workers, 0, worker)
	}
}

// addExtension puts another extension first, which moves the others.
func addExtension(name, providerConfig string) shootEdit {
	return func(s *gardencorev1beta1.Shoot) {
		s.Spec.Extensions = slices.Insert(s.Spec.Extensions, 0, gardencorev1beta1.Extension{Type: name, ProviderConfig: &runtime.RawExtension{Raw: []byte(providerConfig)}})
	}
}

func ownTags(vm string) shootEdit {
	return optIn(landscape.Config(`"tags": {"vm": {` + vm + `}}`))
}

func onCloud(cloud string) shootEdit {
	return func(s *gardencorev1beta1.Shoot) { s.Spec.Provider.Type = cloud }
}

func workerless(s *gardencorev1beta1.Shoot) {
	s.Spec.Provider.Workers, s.Spec.Networking, s.Spec.CredentialsBindingName = nil, nil, nil
}

type warnings []string

func (w *warnings) HandleWarningHeader(_ int, _, text string) { *w = append(*w, text) }

func TestTheGardenRefusesWhatAnEditBringsAndNothingThatWasThere(t *testing.T) {
	var (
		in      = optIn("")
		owned   = annotate(tag+"owner", "jo@example.com")
		scale   = machines(3)
		disable = func(s *gardencorev1beta1.Shoot) { s.Spec.Extensions[0].Disabled = new(true) }
		watch   = func(conditions ...string) shootEdit {
			return func(s *gardencorev1beta1.Shoot) {
				s.Spec.Provider.Workers[0].MachineControllerManagerSettings = &gardencorev1beta1.MachineControllerManagerSettings{NodeConditions: conditions}
			}
		}
		iops   = annotate(setting+"root-disk-iops", "6000")
		listed = watch("DiskPressure", "VMTagsSynced")
		many   []string
	)
	for i := range 60 {
		many = append(many, fmt.Sprintf(`"k%d": "v"`, i))
	}
	type edits = []shootEdit
	cases := []struct {
		name string
		// before makes the Shoot while admission is down. If it is nil, the edit is the Shoot's creation.
		before, edit     edits
		refusal, warning string
	}{
		{"a good Shoot", nil, edits{in, owned}, "", ""},
		{"a Shoot without the extension", nil, edits{annotate(typo, "blue")}, "", ""},
		{"a new Shoot with a typo", nil, edits{in, owned, annotate(typo, "blue")}, `did you mean "` + tag + `team"`, ""},
		{"a new Shoot without the required tag", nil, edits{in}, `worker "web": the operator's policy requires the tag "owner"`, ""},
		{"a required tag from the providerConfig", nil, edits{ownTags(`"owner": "jo@example.com"`)}, "", ""},
		{"an operator's entry that this cloud refuses", nil, edits{in, owned, ownTags(`"a": "b"`)}, "", ""},

		{"another cloud", nil, edits{onCloud("openstack"), in}, `the Shoot's provider is "openstack"; remove the extension`, ""},
		{"no workers", nil, edits{in, workerless}, "has no workers", ""},
		{"another cloud that had it before", edits{onCloud("openstack"), in}, edits{scale}, "", "remove the extension"},

		{"a new typo", edits{in, owned}, edits{annotate(typo, "blue")}, "did you mean", ""},
		{"a reserved key", edits{in, owned}, edits{annotate("provider.gardener.cloud/vm-tags", `"aws:a": b`)}, `"aws:a" is refused`, ""},
		{"an enforced key", edits{in, owned}, edits{annotate(tag+"cost-center", "1")}, `enforces "cost-center=4711"`, ""},
		{"an allowed network tag", edits{onCloud("gcp"), in, owned}, edits{annotate("network.tag.provider.gardener.cloud/team-a", "true")}, "", ""},
		{"another network tag", edits{onCloud("gcp"), in, owned}, edits{annotate("network.tag.provider.gardener.cloud/ssh", "true")}, "--allow-network-tags", ""},
		{"an old typo", edits{in, owned, annotate(typo, "blue")}, edits{annotate(tag+"tier", "gold")}, "", "did you mean"},
		{"an old typo in a worker that moves", edits{in, owned, annotate(typo, "blue")}, edits{addWorker(map[string]string{tag + "owner": "al@example.com"})}, "", "did you mean"},
		{"an old typo that gets a new value", edits{in, owned, annotate(typo, "blue")}, edits{annotate(typo, "red")}, "did you mean", ""},
		{"a new tag beside an old annotation that is too large", edits{in, owned, annotate("example.com/a", strings.Repeat("a", 130<<10))}, edits{annotate(tag+"tier", "gold")}, "", "shorten"},
		{"an old misplaced key in an extension that moves", edits{in, owned, addExtension("other", `{"`+tag+`a": "b"}`)}, edits{addExtension("third", "{}")}, "", "is not read here"},
		{"an old typo when opting in", edits{annotate(typo, "blue")}, edits{in}, "", "did you mean"},
		{"a new typo when opting out", edits{in}, edits{optOut, annotate(typo, "blue")}, "", ""},
		{"a new typo when disabling", edits{in}, edits{disable, annotate(typo, "blue")}, "", ""},
		{"opting out with our condition in nodeConditions", edits{in, listed}, edits{optOut}, "remove that entry first", ""},
		{"disabling in the edit that removes it", edits{in, listed}, edits{disable, watch()}, "remove that entry first", ""},
		{"opting out with other nodeConditions", edits{in, watch("DiskPressure")}, edits{optOut}, "", ""},
		{"opting out with the settings' condition there", edits{in, watch("VMSettingsSynced")}, edits{optOut}, "nodeConditions lists VMSettingsSynced, so", ""},
		{"another edit with it", edits{in, owned, listed}, edits{scale}, "", "nodeConditions"},

		{"a good setting", edits{in, owned}, edits{iops}, "", ""},
		{"a misspelt setting", edits{in, owned}, edits{annotate(setting+"root-disk-iop", "6000")}, `did you mean "root-disk-iops"?`, ""},
		{"a setting out of range", edits{in, owned}, edits{annotate(setting+"root-disk-iops", "9")}, "must be a whole number from 100", ""},
		{"a setting of another cloud", edits{in, owned}, edits{annotate(setting+"boot-diagnostics", "true")}, "the settings on aws are root-disk-type", ""},
		{"a setting against the policy", edits{onCloud("azure"), in, owned}, edits{annotate(setting+"boot-diagnostics", "false")}, `the policy sets it to "true"; remove`, ""},
		{"an old bad setting", edits{in, owned, annotate(setting+"root-disk-iops", "9")}, edits{scale}, "", "must be a whole number"},
		{"opting out with a setting", edits{in, iops}, edits{optOut}, "", "new VMs will lack the settings root-disk-iops;"},
		{"disabling with a setting", edits{in, iops}, edits{disable}, "", "new VMs will lack the settings root-disk-iops;"},
		{"opting out under the policy's setting", edits{onCloud("azure"), in}, edits{optOut}, "", "new VMs will lack the settings boot-diagnostics;"},

		{"a required tag that was never there", edits{in}, edits{scale}, "", `requires the tag "owner"`},
		{"a new worker without it", edits{in, owned}, edits{addWorker(nil)}, `worker "batch": the operator's policy requires`, ""},
		{"removing it", edits{in, owned}, edits{annotate(tag+"owner", "")}, `requires the tag "owner"`, ""},
		{"removing it from the providerConfig", edits{ownTags(`"owner": "jo@example.com"`)}, edits{in}, `requires the tag "owner"`, ""},
		{"a value that does not match", edits{in, owned}, edits{annotate(tag+"owner", "jo")}, `must match .+@example\.com`, ""},

		{"a providerConfig with the operator's fields", edits{in, owned}, edits{optIn(landscape.Config(`"ignored": ["cost-center"]`))}, `unknown field "ignored"`, ""},
		{"a providerConfig with an enforced key", edits{in, owned}, edits{ownTags(`"cost-center": "1"`)}, `tags.vm["cost-center"]: the operator's policy enforces`, ""},
		{"a providerConfig with more tags than fit", edits{in, owned}, edits{ownTags(strings.Join(many, ","))}, "no slot is free", ""},
		{"an old bad providerConfig", edits{optIn(`{"kind": "Other"}`), owned}, edits{scale}, "", "write apiVersion"},
		{"a new tag beside an old unquoted one", edits{ownTags(`"cost": 1`), owned}, edits{ownTags(`"a": "b", "cost": 1`)}, "", "in quotes"},
		{"a new bad tag beside an old unquoted one", edits{ownTags(`"cost": 1`), owned}, edits{ownTags(`"aws:a": "b", "cost": 1`)}, `tags.vm["aws:a"]`, ""},
		{"an old conflict beside a new tag", edits{ownTags(`"cost-center": "1"`), owned}, edits{ownTags(`"cost-center": "1", "a": "b"`)}, "", "enforces"},
		{"an old ignored key and a new worker", edits{ownTags(`"corp:a": "1", "owner": "jo@example.com"`)}, edits{addWorker(nil)}, "", "ignored"},
	}

	e := newEnv(t)
	e.restoreAfterwards()
	world.Admission.Stop()
	shoots := make([]*gardencorev1beta1.Shoot, len(cases))
	for i, c := range cases {
		if shoots[i] = manifest("aws", c.before...); c.before != nil {
			e.must(world.Client.Create(e.ctx, shoots[i]))
		}
	}
	deleted := manifest("aws", in, annotate(typo, "blue"), func(s *gardencorev1beta1.Shoot) { s.Finalizers = []string{"example.com/gardener"} })
	e.must(world.Client.Create(e.ctx, deleted))
	e.install(landscape.Values{
		"driver": landscape.Values{"settings": landscape.Values{"allowNetworkTags": []string{"team-*"}}},
		"policy": `{enforced: {vm: {cost-center: 4711}}, defaults: {vm: {"aws:note": a}}, required: {owner: '.+@example\.com'}, ignored: ["corp:*"],
  settings: {azure: {boot-diagnostics: true}}}`,
	})

	var warned warnings
	config := rest.CopyConfig(world.Config)
	config.WarningHandler = &warned
	garden, err := client.New(config, client.Options{Scheme: world.Client.Scheme()})
	e.must(err)
	for i, c := range cases {
		warned = nil
		for _, edit := range c.edit {
			edit(shoots[i])
		}
		if c.before == nil {
			err = garden.Create(e.ctx, shoots[i])
		} else {
			err = garden.Update(e.ctx, shoots[i])
		}
		if c.refusal == "" && err != nil || c.refusal != "" && (!apierrors.IsForbidden(err) || !strings.Contains(err.Error(), c.refusal)) {
			t.Errorf("%s: got %v, want the refusal %q", c.name, err, c.refusal)
		}
		if got := strings.Join(warned, "\n"); (got == "") != (c.warning == "") || !strings.Contains(got, c.warning) {
			t.Errorf("%s: got the warnings %q, want %q", c.name, got, c.warning)
		}
	}

	// A Shoot with mistakes can be deleted.
	metav1.SetMetaDataAnnotation(&deleted.ObjectMeta, "confirmation.gardener.cloud/deletion", "true")
	e.must(garden.Update(e.ctx, deleted))
	e.must(garden.Delete(e.ctx, deleted))
	e.must(garden.Get(e.ctx, client.ObjectKeyFromObject(deleted), deleted))
	deleted.Finalizers = nil
	e.must(garden.Update(e.ctx, deleted))

	// Under autoEnable a Shoot is judged without listing the extension, unless the driver cannot serve it.
	e.autoEnable()
	if err := garden.Create(e.ctx, manifest("aws")); !apierrors.IsForbidden(err) || !strings.Contains(err.Error(), `requires the tag "owner"`) {
		t.Errorf("under autoEnable, a Shoot without the required tag gave %v", err)
	}
	e.must(garden.Create(e.ctx, manifest("openstack")))
}

func TestKubectlAppliesTheExampleShootAndRefusesItWithATypo(t *testing.T) {
	e := parallel(t)
	example, err := os.ReadFile(filepath.Join(world.Module, "example", "shoot.yaml"))
	e.must(err)
	for _, c := range []struct{ from, to, want string }{
		{"", "", "shoot.core.gardener.cloud/harbor created"},
		{"vm.tag.", "vm.tags.", `worker "web": annotation "vm.tags.provider.gardener.cloud/tier" is refused: the key looks misspelt; did you mean "` + tag + `tier"?`},
		{`vm: {team: "blue"}`, "vm: {team: 7}", "put each value in quotes"},
	} {
		kubectl := exec.CommandContext(e.ctx, stack.Kubectl(), "--kubeconfig", world.Kubeconfig, "--cache-dir", t.TempDir(), "apply", "--dry-run=server", "-f", "-")
		kubectl.Stdin = bytes.NewReader(bytes.Replace(example, []byte(c.from), []byte(c.to), 1))
		if output, err := kubectl.CombinedOutput(); (err == nil) != (c.from == "") || !strings.Contains(string(output), c.want) {
			t.Errorf("with %q, kubectl gave %v and printed %s; want %s", c.to, err, output, c.want)
		}
	}
}
