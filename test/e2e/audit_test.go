package e2e

import (
	"encoding/csv"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/gardener/machine-controller-manager/pkg/apis/machine/v1alpha1"
	rbacv1 "k8s.io/api/rbac/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/mcm-driver/mcm-driver/internal/cli/audit"
	"github.com/mcm-driver/mcm-driver/pkg/tags"
	"github.com/mcm-driver/mcm-driver/test/sim"
	"github.com/mcm-driver/mcm-driver/test/stack"
)

// throughProxy runs a command that reaches the API server through the proxy, as e.User. It checks the exit code, and
// that no credential is in the output.
func (e *env) throughProxy(wantCode int, args ...string) (stdout, stderr string) {
	e.t.Helper()
	kubeconfig, err := e.Proxy.Kubeconfig(e.User)
	e.must(err)
	var out, errOut strings.Builder
	cmd := exec.CommandContext(e.ctx, e.Driver, args...)
	// The race detector would otherwise sleep for a second at the exit.
	cmd.Env = append(e.cloud.Env(), "KUBECONFIG="+kubeconfig, "GORACE=atexit_sleep_ms=0")
	cmd.Stdout, cmd.Stderr = &out, &errOut
	if err := cmd.Run(); !errors.As(err, new(*exec.ExitError)) {
		e.must(err)
	}
	stdout, stderr = out.String(), errOut.String()
	if code := cmd.ProcessState.ExitCode(); code != wantCode || strings.Contains(stderr, "DATA RACE") {
		e.t.Fatalf("%q exited with %d, want %d:\n%s%s", args, code, wantCode, stdout, stderr)
	}
	for _, secret := range append(e.cloud.SecretValues(), "<<BOOTSTRAP_TOKEN>>") {
		if strings.Contains(stdout+stderr, secret) {
			e.t.Errorf("%q printed the secret %q", args, secret)
		}
	}
	return stdout, stderr
}

// look runs audit or check, and holds it to changing nothing.
func (e *env) look(wantCode int, args ...string) (stdout, stderr string) {
	e.t.Helper()
	e.world.ResetCounts()
	e.Proxy.ResetWrites()
	stdout, stderr = e.throughProxy(wantCode, slices.Concat(args, []string{"-n", e.Namespace}, e.cloud.Args())...)
	e.wantNoCalls(sim.TagWrite, sim.Create, sim.Delete, sim.Other)
	if writes := e.Proxy.Writes(); len(writes) > 0 {
		e.t.Errorf("%q wrote to Kubernetes: %v", args, writes)
	}
	return stdout, stderr
}

func (e *env) wantMentions(output string, mentions ...string) {
	e.t.Helper()
	if !containsAll(strings.Join(strings.Fields(output), " "), mentions) {
		e.t.Errorf("want %q in:\n%s", mentions, output)
	}
}

// actAsReader gives the commands the least that any of the sidecar's roles allows: lists in one namespace.
func (e *env) actAsReader(more ...string) {
	e.t.Helper()
	e.User = e.Namespace
	meta := metav1.ObjectMeta{Name: "reader"}
	_, err := e.Core.RbacV1().Roles(e.Namespace).Create(e.ctx, &rbacv1.Role{ObjectMeta: meta, Rules: []rbacv1.PolicyRule{
		{APIGroups: []string{"", v1alpha1.GroupName}, Resources: append(more, "machines", "machineclasses", "secrets"), Verbs: []string{"list"}},
	}}, metav1.CreateOptions{})
	e.must(err)
	_, err = e.Core.RbacV1().RoleBindings(e.Namespace).Create(e.ctx, &rbacv1.RoleBinding{
		ObjectMeta: meta, RoleRef: rbacv1.RoleRef{Kind: "Role", Name: meta.Name}, Subjects: []rbacv1.Subject{{Kind: "User", Name: e.User}},
	}, metav1.CreateOptions{})
	e.must(err)
	e.eventually(func() error {
		_, err := e.tryKubectl("", "auth", "can-i", "list", "secrets", "-n", e.Namespace, "--as", e.User)
		return err
	})
}

func (e *env) adoptPool(replicas int, template stack.Template) []*v1alpha1.Machine {
	e.t.Helper()
	adopted, err := e.pool.Adopt(e.ctx, e.cloud, e.pool.Class(nil), replicas, template)
	e.must(err)
	return adopted
}

// setInCloud tags all of a machine's resources behind the driver's back.
func (e *env) setInCloud(machine, key, value string) {
	for _, r := range e.world.Resources(machine) {
		e.world.EditTags(r.ID, func(tags kv) { tags[key] = value })
	}
}

type auditReport struct {
	Rows     []audit.Row
	Pools    []audit.Pool
	Problems []audit.Problem
	Summary  audit.Summary
}

func (e *env) auditJSON(wantCode int, args ...string) (report auditReport) {
	e.t.Helper()
	stdout, _ := e.look(wantCode, append([]string{"audit", "-o", "json"}, args...)...)
	e.must(json.Unmarshal([]byte(stdout), &report))
	return report
}

// states returns, sorted, "kind state" for each of a machine's rows with this key.
func (r auditReport) states(machine, key string) (states []string) {
	for _, row := range r.Rows {
		if row.Machine == machine && row.Key == key {
			states = append(states, strings.TrimSpace(row.Kind+" "+string(row.State)))
		}
	}
	slices.Sort(states)
	return states
}

func (e *env) wantStates(r auditReport, machine, key string, want ...string) {
	e.t.Helper()
	if e.cloudName == "gcp" {
		want = slices.DeleteFunc(want, func(state string) bool { return strings.HasPrefix(state, "nic ") })
	}
	if got := r.states(machine, key); !slices.Equal(got, want) {
		e.t.Errorf("%s has %q for the key %q, want %q", machine, got, key, want)
	}
}

func onAll(state string) []string {
	return []string{"disk " + state, "disk " + state, "instance " + state, "nic " + state}
}

func TestAuditPreviewsAFirstStartAndShowsWhatIsInTheCloud(t *testing.T) {
	onEveryCloud(t, func(e *env) {
		adopted := e.adoptPool(3, labels(kv{domainKey + "team": "blue"}))
		good, other, bare := adopted[0].Name, adopted[1].Name, adopted[2].Name
		e.setInCloud(good, "team", "blue")
		e.setInCloud(other, "team", "red")
		e.setInCloud(good, "backup", "daily")
		e.actAsReader()

		report := e.auditJSON(1)
		e.wantStates(report, good, "team", onAll("ok")...)
		e.wantStates(report, other, "team", onAll("differs")...)
		e.wantStates(report, bare, "team", onAll("missing")...)
		e.wantStates(report, good, "backup")
		each := len(e.world.Resources(good))
		if want := (audit.Pool{Namespace: e.Namespace, Name: e.pool.Name, Machines: 3, Resources: 3 * each, Complying: each}); !slices.Equal(report.Pools, []audit.Pool{want}) {
			e.t.Errorf("the pools are %+v, want %+v", report.Pools, want)
		}
		table, _ := e.look(1, "audit")
		e.wantMentions(table, "team blue red differs", "team blue - missing", fmt.Sprintf("%d of %d resources comply (33.3%%)", each, 3*each))
		if strings.Contains(table, good) {
			e.t.Errorf("the table lists a machine that complies:\n%s", table)
		}

		// Another writer's tag meets a requirement only where it is, and an empty value does not.
		e.setInCloud(other, "team", "blue")
		e.setInCloud(bare, "team", "blue")
		e.setInCloud(other, "backup", "")
		e.look(0, "audit", "--require", "team=~bl.*", "--volumes=false")
		report = e.auditJSON(1, "--all", "--require", "backup", "--volumes=false")
		e.wantStates(report, good, "backup", onAll("foreign")...)
		e.wantStates(report, other, "backup", "disk differs", "disk differs", "instance differs", "nic foreign")
		e.wantStates(report, bare, "backup", "disk missing", "disk missing", "instance missing")

		// What cannot be read never passes, and the rest is still reported.
		e.cloud.RemoveVM(bare)
		report = e.auditJSON(2)
		e.wantStates(report, bare, "", "unread")
		e.wantStates(report, good, "team", onAll("ok")...)
	})
}

func TestAuditShowsStaleTagsAndMistakesInPools(t *testing.T) {
	e := newEnv(t, "aws")
	machine := e.adoptPool(1, labels(nil))[0].Name
	e.setInCloud(machine, "old", "=1+1")
	e.annotate(machine, tags.LedgerAnnotation, `{"vm":["old"],"network":[]}`)
	text, _ := e.look(1, "audit", "-o", "csv")
	text, hasMark := strings.CutPrefix(text, "\ufeff")
	records, err := csv.NewReader(strings.NewReader(text)).ReadAll()
	e.must(err)
	if !hasMark || strings.Join(records[0], ",") != "namespace,pool,machine,kind,resource,key,wanted,actual,state,checked" {
		t.Errorf("the file starts with %q; has a byte order mark: %t", records[0], hasMark)
	}
	stale := slices.DeleteFunc(records[1:], func(r []string) bool { return r[8] == "ok" })
	want := []string{e.Namespace, e.pool.Name, machine, "instance", e.world.Resources(machine)[0].ID, "old", "", "'=1+1", "stale"}
	if len(stale) != 4 || !slices.Equal(stale[0][:9], want) {
		t.Fatalf("the rows that differ are %q, want four that start with %q", stale, want)
	}
	_, err = time.Parse(time.RFC3339, stale[0][9])
	e.must(err)

	e.must(stack.Update(e.ctx, e.machineClient(), machine, func(m *v1alpha1.Machine) {
		m.Annotations, m.Spec.NodeTemplateSpec.Annotations = nil, kv{tags.MapAnnotation: `{"aws:team": "blue"}`}
	}))
	table, _ := e.look(1, "audit")
	e.wantMentions(table, "Problem: "+machine, "aws:team", "4 of 4 resources comply (100%); 1 problem")

	e.must(e.SetPolicy(e.ctx, "required: {owner: ''}\nenforced: {vm: {env: dev}}"))
	report := e.auditJSON(1)
	e.wantStates(report, machine, "owner", "disk missing", "disk missing", "instance missing")
	if len(report.Problems) != 1 || strings.Contains(report.Problems[0].Message, "dry run") {
		t.Errorf("the problems are %+v", report.Problems)
	}

	e.must(e.SetPolicy(e.ctx, "enforce: {}"))
	table, _ = e.look(2, "audit")
	e.wantMentions(table, "Not read:", "policy.yaml")
	table, _ = e.look(2, "audit", "-l", "name=nobody")
	e.wantMentions(table, "Not read:")
}

func TestAuditStartsFromTheCloud(t *testing.T) {
	e := newEnvOnOwnCluster(t, "azure")
	machine := e.adoptPool(1, labels(nil))[0].Name
	e.setInCloud(machine, "cost-center", "4711")
	gate := []string{"--require", "cost-center", "--target-kubeconfig", e.Kubeconfig}
	e.auditJSON(0, gate...)

	volume, err := e.CreateVolume(e.ctx, e.cloud, "data", nil)
	e.must(err)
	e.wantStates(e.auditJSON(1, gate...), volume.Name, "cost-center", "volume missing")
	table, _ := e.look(0, "audit", "--require", "cost-center", "--volumes=false")
	e.wantMentions(table, "Left out: volumes (--volumes=false)")

	// The Machine goes, and its VM stays.
	e.must(e.machineClient().Delete(e.ctx, machine, metav1.DeleteOptions{}))
	text, remarks := e.look(1, "audit", "--require", "cost-center", "--by", "resource", "-o", "csv")
	e.wantMentions(text, ",instance,"+path.Base(e.world.Resources(machine)[0].ID)+",true,", ",volume,"+path.Base(volume.ID)+",false,")
	e.wantMentions(remarks, "Resources without a Machine", "hibernated")
}

func TestAuditReportsACloudThatRefusesOrHangs(t *testing.T) {
	e := newEnv(t, "aws")
	table, _ := e.look(2, "audit")
	e.wantMentions(table, "No machine with a VM was found")

	machine := e.adoptPool(1, labels(nil))[0].Name
	mend := e.world.FailCalls(sim.Read, sim.Denied)
	text, remarks := e.look(2, "audit", "-o", "csv")
	e.wantMentions(text, machine+",,,,,,unread,")
	e.wantMentions(remarks, "Not read: "+machine, "ec2:Describe")
	mend()

	e.stall(sim.Read)
	table, _ = e.look(2, "audit", "--timeout", "1s")
	e.wantMentions(table, "gave up after 1s")
}

func TestAuditJudgesByAPolicyThatIsNotInForce(t *testing.T) {
	onEveryCloud(t, func(e *env) {
		adopted := e.adoptPool(2, labels(nil))
		tagged, bare := adopted[0].Name, adopted[1].Name
		e.setInCloud(tagged, "env", "prod")
		e.setInCloud(tagged, "cost", "0815")
		e.must(e.SetPolicy(e.ctx, "enforced: {vm: {in-force: 'true'}}"))
		e.actAsReader()
		file := filepath.Join(e.t.TempDir(), "policy.yaml")
		preview := func(wantCode int, policy string) auditReport {
			e.must(os.WriteFile(file, []byte(policy), 0o600))
			return e.auditJSON(wantCode, "--policy", file)
		}

		report := preview(1, "enforced: {vm: {cost: '4711'}}\ndefaults: {vm: {env: dev}}")
		e.wantStates(report, tagged, "env", onAll("kept")...)
		e.wantStates(report, tagged, "cost", onAll("differs")...)
		e.wantStates(report, bare, "env", onAll("missing")...)
		e.wantStates(report, bare, "in-force")
		e.setInCloud(bare, "env", "test")
		preview(0, "defaults: {vm: {env: dev}}")

		report = preview(2, "overrides: [{match: {project: docks}, paused: true}]")
		e.wantMentions(fmt.Sprint(report.Problems), "has no Cluster", "only a Shoot can match")
	})
}

func TestAuditFindsWhatFollowClassThenMends(t *testing.T) {
	onEveryCloud(t, func(plain *env) {
		e := withSettings(plain)
		giveClass := func(entries ...string) {
			e.must(e.pool.EditClass(e.ctx, func(class *v1alpha1.MachineClass) {
				class.ProviderSpec.Raw = e.cloud.SettingsSpec(e.Namespace, entries...)
			}))
		}
		wantAudit := func(code int, mentions ...string) {
			e.t.Helper()
			table, _ := e.throughProxy(code, slices.Concat([]string{"audit", "--settings", "-n", e.Namespace}, e.cloud.Args())...)
			e.wantMentions(table, mentions...)
		}
		e.start(shortTrial)
		e.create(2, nil)
		wantAudit(0, "2 of 2 resources comply")
		giveClass("extra")
		wantAudit(1, "extra", " follow-class", "0 of 2 resources comply")
		e.wantChanges(0)

		e.edit(func(t *stack.Template) { t.Annotations[tags.FollowClassAnnotation] = "true" })
		e.wantStatus("--wait", 0)
		wantAudit(0, "2 of 2 resources comply")

		e.t.Log("an entry that the class has lost is known by the ledger")
		e.sidecar.Kill()
		giveClass()
		wantAudit(1, "extra", " driver")
		_, refusal := e.throughProxy(2, "audit", "--settings", "--require", "team")
		e.wantMentions(refusal, "--require is about tags")
	})
}
