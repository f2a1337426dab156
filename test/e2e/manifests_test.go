package e2e

import (
	"bytes"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"sigs.k8s.io/yaml"

	"github.com/mcm-driver/mcm-driver/internal/controller/trial"
	"github.com/mcm-driver/mcm-driver/internal/plan"
	"github.com/mcm-driver/mcm-driver/pkg/driver"
	"github.com/mcm-driver/mcm-driver/pkg/tags"
	"github.com/mcm-driver/mcm-driver/test/sim"
	"github.com/mcm-driver/mcm-driver/test/sim/simulators"
	"github.com/mcm-driver/mcm-driver/test/stack"
)

const manifestDir = "../../kubernetes"

func (e *env) tryKubectl(stdin string, args ...string) (string, error) {
	cmd := exec.CommandContext(e.ctx, stack.Kubectl(), append([]string{"--kubeconfig", e.Kubeconfig}, args...)...)
	cmd.Env, cmd.Stdin = []string{"HOME=" + e.Dir}, strings.NewReader(stdin)
	output, err := cmd.CombinedOutput()
	if err != nil {
		err = fmt.Errorf("kubectl %s: %w: %.2000s", strings.Join(args, " "), err, output)
	}
	return string(output), err
}

func (e *env) kubectl(stdin string, args ...string) string {
	e.t.Helper()
	output, err := e.tryKubectl(stdin, args...)
	e.must(err)
	return output
}

// manifests returns a copy of a folder of kubernetes/, moved to the test's namespace as a user would move it.
// extra is added to its kustomization.yaml, where the list items named by uncomment are enabled.
func (e *env) manifests(folder, extra string, uncomment ...string) string {
	e.t.Helper()
	root := filepath.Join(e.t.TempDir(), "kubernetes")
	e.must(os.CopyFS(root, os.DirFS(manifestDir)))
	e.must(os.CopyFS(root+"/../monitoring", os.DirFS(manifestDir+"/../monitoring")))
	files, err := filepath.Glob(filepath.Join(root, folder, "*.yaml"))
	e.must(err)
	for _, file := range files {
		text, err := os.ReadFile(file)
		e.must(err)
		text = regexp.MustCompile(`namespace: ("?machines"?|shoot--project--name)`).ReplaceAll(text, []byte("namespace: "+e.Namespace))
		if filepath.Base(file) == "kustomization.yaml" {
			for _, item := range uncomment {
				text = bytes.Replace(text, []byte("# - "+item), []byte("- "+item), 1)
			}
			text = append(text, extra...)
		}
		e.must(os.WriteFile(file, text, 0o600))
	}
	return filepath.Join(root, folder)
}

// render gives the names a suffix, since the tests share the cluster-wide ones. The trials' Secret must keep its name.
func (e *env) render(folder, extra string, uncomment ...string) string {
	e.t.Helper()
	objects := e.kubectl("", "kustomize", e.manifests(folder, extra+"nameSuffix: -"+e.Namespace+"\n", uncomment...))
	return strings.ReplaceAll(objects, trial.Secret+"-"+e.Namespace, trial.Secret)
}

// deploy applies a kustomization under the restricted Pod Security Standard, and returns its pod.
func (e *env) deploy(folder, extra string, uncomment ...string) corev1.PodSpec {
	e.t.Helper()
	e.kubectl("", "label", "namespace", e.Namespace, "pod-security.kubernetes.io/warn=restricted")
	e.kubectl(e.render(folder, extra, uncomment...), "apply", "--warnings-as-errors", "-f", "-")
	list, err := e.Core.AppsV1().Deployments(e.Namespace).List(e.ctx, listAll)
	e.must(err)
	if len(list.Items) != 1 {
		e.t.Fatalf("%d Deployments, want 1", len(list.Items))
	}
	pod := list.Items[0].Spec.Template.Spec
	for _, c := range slices.Concat(pod.InitContainers, pod.Containers) {
		if !*c.SecurityContext.ReadOnlyRootFilesystem || c.LivenessProbe == nil || c.ReadinessProbe == nil || c.Command != nil {
			e.t.Errorf("container %s is writable, lacks a probe or bypasses the entrypoint", c.Name)
		}
		port := ":" + strconv.Itoa(int(c.Ports[0].ContainerPort))
		if !slices.Contains(c.Args, "--port="+port[1:]) && !slices.Contains(c.Args, "--metrics-address="+port) {
			e.t.Errorf("container %s is probed on %s and has the arguments %q", c.Name, port, c.Args)
		}
	}
	return pod
}

// container returns what the kubelet would start for a container, but for its image and mounts.
func (e *env) container(pod corev1.PodSpec, name string) *exec.Cmd {
	containers := slices.Concat(pod.InitContainers, pod.Containers)
	c := containers[slices.IndexFunc(containers, func(c corev1.Container) bool { return c.Name == name })]
	cmd := exec.Command(e.Driver)
	if !strings.Contains(c.Image, "/mcm-driver:") {
		cmd = exec.Command(e.MCM)
	}
	cmd.Env = e.Account.Env()
	variables := []string{"/run/mcm-driver/", filepath.Join(e.Dir, e.Namespace) + "-"}
	for _, v := range c.Env {
		if v.ValueFrom != nil && v.ValueFrom.FieldRef.FieldPath == "metadata.namespace" {
			v.Value = e.Namespace
		}
		variables, cmd.Env = append(variables, "$("+v.Name+")", v.Value), append(cmd.Env, v.Name+"="+v.Value)
	}
	for _, arg := range c.Args {
		cmd.Args = append(cmd.Args, strings.NewReplacer(variables...).Replace(arg))
	}
	return cmd
}

// startContainer runs a container's command on loopback as the pod's service account, and waits for its probe.
func (e *env) startContainer(pod corev1.PodSpec, name string, environment ...string) *stack.Process {
	e.t.Helper()
	cmd, port := e.container(pod, name), stack.FreePort()
	cmd.Env = append(cmd.Env, environment...)
	if cmd.Args[1] == "serve" {
		cmd.Args = append(cmd.Args, "--metrics-address=127.0.0.1:"+strconv.Itoa(port))
	} else {
		kubeconfig, err := e.Proxy.Kubeconfig("system:serviceaccount:" + e.Namespace + ":" + pod.ServiceAccountName)
		e.must(err)
		cmd.Args = append(cmd.Args, "--control-kubeconfig="+kubeconfig, "--target-kubeconfig="+kubeconfig, "--address=127.0.0.1", "--port="+strconv.Itoa(port))
	}
	if cmd.Path == e.Driver {
		cmd.Args = append(cmd.Args, e.Account.Args()...)
	}
	process, err := e.Track(cmd, port)
	e.must(err)
	e.eventually(func() error {
		_, err := process.Get("/healthz")
		return err
	})
	return process
}

// drainAndDelete takes the pool through the part of its life that needs the most permissions.
func (e *env) drainAndDelete() {
	e.t.Helper()
	_, err := e.Core.CoreV1().Pods(e.Namespace).Create(e.ctx, &corev1.Pod{
		ObjectMeta: metav1.ObjectMeta{Name: "workload"},
		// No kubelet would confirm a graceful end.
		Spec: corev1.PodSpec{NodeName: e.node(e.first()).Name, TerminationGracePeriodSeconds: new(int64(0)), Containers: []corev1.Container{{Name: "c", Image: "c"}}},
	}, metav1.CreateOptions{})
	e.must(err)
	// A rollout has MCM's core taint the old Nodes.
	old := e.first()
	e.startRollout(func(*stack.Template) {})
	e.eventually(func() error {
		if len(e.node(old).Spec.Taints) == 0 {
			return errors.New("the old Node has no taint")
		}
		return nil
	})

	// MCM deletes a machine in steps that are five seconds apart.
	e.kubectl("", "delete", "-n", e.Namespace, "--timeout", (3 * patience).String(), "machinedeployments", "--all")
	e.kubectl("", "delete", "-n", e.Namespace, "--timeout", patience.String(), "machineclasses", "--all")
	if left := e.kubectl("", "get", "-n", e.Namespace, "-o", "name", "pods,machines"); left != "" {
		e.t.Errorf("these are left: %s", left)
	}
}

func (e *env) wantNothingForbidden() {
	e.t.Helper()
	for _, process := range e.Processes() {
		if line := regexp.MustCompile(`(?i).*forbidden.*`).FindString(process.Log()); line != "" {
			e.t.Errorf("%s: %s", process.LogFile, line)
		}
	}
}

// shortTrialVariable is shortTrial for a container.
const shortTrialVariable = "MCM_DRIVER_SETTINGS_TRIAL_PERIOD=1s"

// landSetting changes the running VMs, which the sidecar does only once it has stored their trial.
func (e *env) landSetting() {
	e.t.Helper()
	s := withSettings(e)
	s.ask(s.values[0])
	s.waitForSettings(s.setting, driver.Synced)
	s.waitHaving(s.values[0], len(e.pool.Members()))
}

// wantApplyToKeepTheTrials uses a dry run, which shows what an apply leaves before the sidecar could mend it.
func (e *env) wantApplyToKeepTheTrials() {
	e.t.Helper()
	objects := e.render("tags-only/standalone", "")
	for _, mode := range []string{"", "--server-side --force-conflicts --field-manager=pipeline"} {
		args := strings.Fields("apply --dry-run=server -f - " + mode + ` -o jsonpath={.items[?(@.kind=="Secret")].data}`)
		if data := e.kubectl(objects, args...); !regexp.MustCompile(trial.Key + `":"\w`).MatchString(data) {
			e.t.Errorf("apply %s leaves the data %q", mode, data)
		}
	}
}

func (e *env) wantDenied(pod corev1.PodSpec, actions ...string) {
	e.t.Helper()
	user := "system:serviceaccount:" + e.Namespace + ":" + pod.ServiceAccountName
	for _, action := range actions {
		if answer, _ := e.tryKubectl("", append([]string{"auth", "can-i", "-n", e.Namespace, "--as", user}, strings.Fields(action)...)...); !strings.HasSuffix(answer, "no\n") {
			e.t.Errorf("can it %s? %s", action, answer)
		}
	}
}

func TestManifestsRunTheMainScenario(t *testing.T) {
	e := newEnv(t, "aws")
	pod := e.deploy("standalone", "")
	e.startContainer(pod, "machine-controller-manager")
	e.sidecar = e.startContainer(pod, "driver", shortTrialVariable)
	mainScenario(e)
	e.landSetting()
	t.Log("the sidecar restores the Secret that the removal of tags-only takes along")
	e.kubectl("", "delete", "-n", e.Namespace, "secret", trial.Secret)
	e.waitStoredTrials()
	e.drainAndDelete()
	e.wantNothingForbidden()
	e.wantDenied(pod, "delete secrets")
}

func TestGardenersRBACIsEnough(t *testing.T) {
	e := newEnv(t, "azure")
	roles, err := os.ReadFile("testdata/gardener-rbac.yaml")
	e.must(err)
	e.kubectl(strings.ReplaceAll(string(roles), "SHOOT", e.Namespace), "apply", "-f", "-")
	e.User = e.Namespace
	e.start(shortTrial)
	mainScenario(e)
	e.landSetting()
	e.drainAndDelete()
	e.wantNothingForbidden()
}

func TestSocketComponentServesTheSidecar(t *testing.T) {
	e := newEnv(t, "gcp")
	pod := e.deploy("standalone", "components: [../components/socket]\n")
	server := e.startContainer(pod, "driver-server")
	e.startContainer(pod, "machine-controller-manager")
	e.sidecar = e.startContainer(pod, "driver")
	e.createPool(1, labels(kv{pathKey + "team": "blue"}), nil)
	e.wantTags(kv{"team": "blue"})
	if metrics, err := server.Get("/metrics"); err != nil || !strings.Contains(metrics, "mcm_cloud_api_requests_total") {
		t.Errorf("the server did not call the cloud: %v", err)
	}
	e.wantNothingForbidden()
}

func TestTagsOnlyManifestsRetagUnderTheirRBAC(t *testing.T) {
	e := newEnv(t, "aws")
	e.start()
	e.createPool(1, stack.Template{}, nil)
	e.sidecar.Kill()
	e.setLabel(domainKey+"team", "blue")
	e.world.ResetCounts()

	pod := e.deploy("tags-only/standalone", "")
	dryRun := e.startContainer(pod, "driver")
	e.waitLog(dryRun, "dryRun=true", "team")
	dryRun.Kill()
	e.wantNoCalls(sim.TagWrite)

	e.startContainer(pod, "driver", "MCM_DRIVER_DRY_RUN=false", shortTrialVariable)
	e.waitFor(driver.Synced)
	e.wantTags(kv{"team": "blue"})
	e.landSetting()
	e.eventually(func() error {
		lease, err := e.Core.CoordinationV1().Leases(e.Namespace).Get(e.ctx, "mcm-driver-tags", metav1.GetOptions{})
		if err == nil && !lease.Spec.RenewTime.After(lease.Spec.AcquireTime.Time) {
			err = errors.New("the lease was not renewed")
		}
		return err
	})
	e.wantNothingForbidden()
	e.wantDenied(pod, "create machines", "delete machines", "patch nodes", "create secrets", "update secrets/"+stack.CredentialsSecret, "update leases/machine-controller")
	e.wantApplyToKeepTheTrials()

	t.Log("the sidecar fills a Secret that was deleted and applied again")
	e.kubectl("", "delete", "-n", e.Namespace, "secret", trial.Secret)
	e.kubectl(e.render("tags-only/standalone", ""), "apply", "-f", "-")
	e.waitStoredTrials()
}

func (e *env) waitStoredTrials() {
	e.t.Helper()
	e.eventually(func() error {
		secret, err := e.Core.CoreV1().Secrets(e.Namespace).Get(e.ctx, trial.Secret, metav1.GetOptions{})
		if err == nil && len(secret.Data[trial.Key]) == 0 {
			err = errors.New("the trials' Secret is empty")
		}
		return err
	})
}

func TestTagsOnlyOnGardenerTargetsTheShoot(t *testing.T) {
	e := newEnv(t, "aws")
	pod := e.deploy("tags-only/gardener", "")
	// Without this argument it would take the seed's Nodes for the Shoot's.
	want := "--target-kubeconfig=" + pod.Containers[0].VolumeMounts[0].MountPath + "/kubeconfig"
	if !slices.Contains(pod.Containers[0].Args, want) || !slices.Contains(stack.GardenerArgs(""), want) {
		t.Errorf("%q lacks Gardener's %s", pod.Containers[0].Args, want)
	}
	e.startContainer(pod, "driver")
}

func TestExamplesCreateTaggedVMs(t *testing.T) {
	onEveryCloud(t, func(e *env) {
		e.kubectl("", "apply", "--warnings-as-errors", "-f", e.manifests("examples/"+e.cloudName, ""))
		e.must(stack.Update(e.ctx, e.Core.CoreV1().Secrets(e.Namespace), e.cloudName, func(secret *corev1.Secret) {
			// Only the example's own keys are filled in, so that a wrong one fails.
			for key := range secret.Data {
				if key != driver.UserDataKey {
					secret.Data[key] = e.Credentials()[key]
				}
			}
		}))
		e.pool.Name = "web-" + e.cloudName
		e.start()
		e.waitFor(driver.Synced, "5 tags")
		for _, r := range e.resources(e.first().Name) {
			e.must(has(r.Tags, kv{"team": "blue", "cost-center": "4711", "environment": "production"}))
		}
	})
}

// Gardener and the Prometheus Operator do not run here, so their kinds get CRDs that store anything.
func (e *env) standIn(group, version, kind string) {
	e.t.Helper()
	name := strings.ToLower(kind) + "s." + group
	e.kubectl(fmt.Sprintf(`---
{apiVersion: apiextensions.k8s.io/v1, kind: CustomResourceDefinition, metadata: {name: %s}, spec: {
  group: %s, scope: Namespaced, names: {kind: %s, plural: %ss},
  versions: [{name: %s, served: true, storage: true, schema: {openAPIV3Schema: {type: object, x-kubernetes-preserve-unknown-fields: true}}}]}}`,
		name, group, kind, strings.ToLower(kind), version), "apply", "-f", "-")
	e.kubectl("", "wait", "--for=condition=Established", "--timeout", patience.String(), "crd/"+name)
}

func TestGardenerFilesAreWellFormed(t *testing.T) {
	e := newEnv(t, "aws")
	e.standIn("core.gardener.cloud", "v1beta1", "Shoot")
	e.kubectl("apiVersion: v1\nkind: Namespace\nmetadata: {name: garden-project}", "apply", "-f", "-")
	e.kubectl("", "apply", "-f", manifestDir+"/examples/shoots")
	if stdout, code := e.command(e.kubectl("", "get", "shoots", "-A", "-o", "yaml"), "plan", "-f", "-"); code != 0 || !strings.Contains(stdout, "3 pools, 0 refusals") {
		t.Errorf("plan exited with %d:\n%s", code, stdout)
	}
	for _, cloud := range simulators.Names {
		var values struct{ ImageVectorOverwrite string }
		var vector struct {
			Images []struct{ Name, Repository, Tag string }
		}
		text, err := os.ReadFile(manifestDir + "/gardener/values-" + cloud + ".yaml")
		e.must(err)
		e.must(yaml.UnmarshalStrict(text, &values))
		e.must(yaml.UnmarshalStrict([]byte(values.ImageVectorOverwrite), &vector))
		if len(vector.Images) != 1 || vector.Images[0].Name != "machine-controller-manager-provider-"+cloud {
			t.Errorf("%s: %+v", cloud, vector)
		}
	}
}

// withTemplate returns an object of one of MCM's kinds. metadata is its nodeTemplate's, in JSON.
func withTemplate(kind, name, metadata string) string {
	spec := `{"class": {"name": "small"}, "nodeTemplate": {"metadata": ` + metadata + `}}`
	if kind != "Machine" {
		spec = `{"template": {"spec": ` + spec + `}}`
	}
	return fmt.Sprintf(`{"apiVersion": "machine.sapcloud.io/v1alpha1", "kind": %q, "metadata": {"name": %q}, "spec": %s}`, kind, name, spec)
}

func annotationOf(text string, n int) string {
	return `{"annotations": {"a": "` + strings.Repeat(text, n) + `"}}`
}

func TestAdmissionPolicyRefusesWhatStopsMCM(t *testing.T) {
	e := newEnv(t, "aws")
	tryCreate := func(object string) error {
		_, err := e.tryKubectl(object, "create", "-n", e.Namespace, "--dry-run=server", "-f", "-")
		return err
	}
	e.kubectl(withTemplate("MachineSet", "earlier", `{"labels": {"cost": 4711}}`), "create", "-n", e.Namespace, "-f", "-")
	listing := func(kind, list string) string {
		return strings.Replace(withTemplate(kind, "listing", `{}`), `"class":`, `"nodeConditions": "`+list+`", "class":`, 1)
	}
	e.kubectl(listing("MachineDeployment", "VMTagsSynced"), "create", "-n", e.Namespace, "-f", "-")
	// Other tests store what the policy refuses.
	e.kubectl("", "apply", "--warnings-as-errors", "-k", e.manifests("admission", `patches:
  - target: {kind: ValidatingAdmissionPolicyBinding}
    patch: '[{"op": "add", "path": "/spec/matchResources", "value": {"namespaceSelector": {"matchLabels": {"kubernetes.io/metadata.name": "`+e.Namespace+`"}}}}]'
`))
	e.eventually(func() error {
		if tryCreate(withTemplate("Machine", "m", `{"labels": {"a": 1}}`)) == nil {
			return errors.New("the policy is not in force")
		}
		return nil
	})

	const tooLarge = "bytes of each Node's annotations"
	for metadata, refusal := range (kv{
		`{}`: "",
		`{"labels": null, "creationTimestamp": null}`:                                  "",
		`{"labels": {"` + pathKey + `a": "4711"}, "annotations": {"b": "", "c": "é"}}`: "",
		`{"labels": {"a": "b", "cost": 4711}}`:                                         `value of "cost" is not text`,
		`{"labels": {"a": "b"}, "annotations": {"on": true}}`:                          `value of "on" is not text`,
		`{"annotations": {"tags": {"a": "b"}}}`:                                        `value of "tags" is not text`,
		`{"labels": ["a"]}`:                                                            "must be maps",
		annotationOf("x", plan.MaxNodeBytes/2-200):                                     "",
		annotationOf("x", plan.MaxNodeBytes/2+200):                                     tooLarge,
		annotationOf("é", plan.MaxNodeBytes/4+200):                                     tooLarge,
		annotationOf("<", plan.MaxNodeBytes/7-200):                                     "",
		annotationOf("<", plan.MaxNodeBytes/7+200):                                     tooLarge,
		annotationOf(`\n`, plan.MaxNodeBytes/3+200):                                    tooLarge,
		annotationOf("x", 1<<20):                                                       tooLarge,
	}) {
		for _, kind := range []string{"MachineDeployment", "MachineSet", "Machine"} {
			if err := tryCreate(withTemplate(kind, "m", metadata)); (err == nil) != (refusal == "") || !strings.Contains(fmt.Sprint(err), refusal) {
				t.Errorf("%s with %.60s (%d bytes): got %v, want %q", kind, metadata, len(metadata), err, refusal)
			}
		}
		if stdout, code := e.command(withTemplate("Machine", "m", metadata), "plan", "--cloud", "aws", "-f", "-"); (code == 0) != (refusal == "") {
			t.Errorf("plan disagrees on %.60s (%d bytes): %s", metadata, len(metadata), stdout)
		}
	}

	// A pool from before the policy can grow, be scaled and be mended, but not be broken anew.
	e.must(tryCreate(strings.Replace(withTemplate("Machine", "m", annotationOf("x", 135<<10)), `"name": "m"`,
		`"name": "m", "ownerReferences": [{"apiVersion": "machine.sapcloud.io/v1alpha1", "kind": "MachineSet", "name": "s", "uid": "1"}]`, 1)))
	patch := func(spec string) error {
		return e.Machines.MachineV1alpha1().RESTClient().Patch(types.MergePatchType).Namespace(e.Namespace).
			Resource("machinesets").Name("earlier").Body([]byte(`{"spec": ` + spec + `}`)).Do(e.ctx).Error()
	}
	const cost = `{"template": {"spec": {"nodeTemplate": {"metadata": {"labels": {"cost": %s}}}}}}`
	e.must(patch(`{"replicas": 2}`))
	e.must(patch(fmt.Sprintf(cost, `"4711"`)))
	if err := patch(fmt.Sprintf(cost, `4712`)); !strings.Contains(fmt.Sprint(err), "is not text") {
		t.Errorf("an update to a number gave %v", err)
	}

	for _, kind := range []string{"MachineDeployment", "MachineSet", "Machine"} {
		e.must(tryCreate(strings.Replace(listing(kind, "DiskPressure"), "listing", "harmless", 1)))
		for _, ours := range []string{"VMTagsSynced", "VMSettingsSynced"} {
			if err := tryCreate(listing(kind, "DiskPressure,"+ours)); !strings.Contains(fmt.Sprint(err), "remove "+ours+" from the list") {
				t.Errorf("a %s that lists %s gave %v", kind, ours, err)
			}
		}
	}
	const both = `{"template": {"spec": {"nodeConditions": "VMTagsSynced,VMSettingsSynced"}}}`
	if err := patch(both); !strings.Contains(fmt.Sprint(err), "remove VMTagsSynced and VMSettingsSynced from the list") {
		t.Errorf("an update that lists our conditions gave %v", err)
	}
	_, err := e.tryKubectl("", "patch", "-n", e.Namespace, "machinedeployment/listing", "--type=merge", "--patch", `{"spec": `+both+`}`)
	if !strings.Contains(fmt.Sprint(err), "remove VMSettingsSynced from the list") {
		t.Errorf("listing the second condition beside the first gave %v", err)
	}
	e.kubectl("", "patch", "-n", e.Namespace, "machinedeployment/listing", "--type=merge", "--patch", `{"spec": {"replicas": 2}}`)

	_, err = e.tryKubectl("", "annotate", "-n", e.Namespace, "machinedeployment/listing", tags.SyncAnnotation+"=paused")
	if !strings.Contains(fmt.Sprint(err), "pauses nothing here") {
		t.Errorf("a pause on the MachineDeployment itself gave %v", err)
	}
	e.must(tryCreate(strings.Replace(withTemplate("Machine", "m", `{}`), `"name": "m"`, `"name": "m", "annotations": {"`+tags.SyncAnnotation+`": "paused"}`, 1)))
}
