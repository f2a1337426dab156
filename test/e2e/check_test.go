package e2e

import (
	"encoding/json"
	"slices"
	"strings"
	"testing"

	"github.com/mcm-driver/mcm-driver/internal/cli/check"
	"github.com/mcm-driver/mcm-driver/pkg/driver"
	"github.com/mcm-driver/mcm-driver/pkg/tags"
	"github.com/mcm-driver/mcm-driver/test/sim"
	"github.com/mcm-driver/mcm-driver/test/sim/gcpsim"
)

func (e *env) denyPermission(name string, denied bool) {
	e.cloud.(interface{ DenyPermission(string, bool) }).DenyPermission(name, denied)
}

func (e *env) checkJSON(wantCode int, args ...string) check.Account {
	e.t.Helper()
	stdout, _ := e.look(wantCode, append([]string{"check", "-o", "json"}, args...)...)
	var report struct{ Namespaces []check.Namespace }
	e.must(json.Unmarshal([]byte(stdout), &report))
	if len(report.Namespaces) != 1 || len(report.Namespaces[0].Accounts) != 1 {
		e.t.Fatalf("want one set of credentials:\n%s", stdout)
	}
	return report.Namespaces[0].Accounts[0]
}

func TestCheckNamesAMissingPermissionAndChangesNothing(t *testing.T) {
	onEveryCloud(t, func(e *env) {
		e.adoptPool(1, labels(kv{tags.VMDomainPrefix + "team": "blue"}))
		e.actAsReader("machinedeployments", "machinesets")
		account := e.checkJSON(0)
		if len(account.Permissions) == 0 || len(account.Reads) == 0 || account.Grant != "" || !slices.Equal(account.Secrets, []string{"cloudprovider"}) {
			e.t.Errorf("with every permission, got %+v", account)
		}

		name := kv{"aws": "ec2:DeleteTags", "azure": "Microsoft.Resources/tags/write", "gcp": "compute.instances.setLabels"}[e.cloudName]
		e.denyPermission(name, true)
		table, _ := e.look(1, "check")
		findings, grant, _ := strings.Cut(table, "This grants what is missing:")
		e.wantMentions(grant, kv{"aws": name, "azure": "az role assignment create", "gcp": name}[e.cloudName])
		if !slices.ContainsFunc(strings.Split(findings, "\n"), func(row string) bool { return containsAll(row, []string{name, "tagging", "denied"}) }) {
			e.t.Errorf("no row shows %s as denied:\n%s", name, table)
		}

		// The cloud's refusal may quote the credentials, which look checks for.
		e.cloud.RotateCredentials()
		if account := e.checkJSON(1); account.Failure == nil || account.Failure.Result != "refused" {
			e.t.Errorf("with revoked credentials, got %+v", account)
		}
		e.look(2, "audit")
	})
}

func TestCheckNeedsTheSettingsPermissionsOnlyIfAPoolOrThePolicyAsks(t *testing.T) {
	onEveryCloud(t, func(plain *env) {
		e := withSettings(plain)
		e.start()
		e.create(1, nil)
		e.sidecar.Kill()
		forSettings := func(p check.Test) bool { return slices.Contains(p.Uses, driver.ForSettings) }
		if permissions := e.checkJSON(0).Permissions; slices.ContainsFunc(permissions, forSettings) {
			e.t.Errorf("a pool that asks for nothing needs %+v", permissions)
		}
		name := kv{"aws": "ec2:ModifyVolume", "azure": "Microsoft.Compute/virtualMachines/write", "gcp": "compute.disks.update"}[e.cloudName]
		wantDenied := func() {
			e.t.Helper()
			account := e.checkJSON(1)
			denied := func(p check.Test) bool { return p.Name == name && p.Result == "denied" && p.Needed && forSettings(p) }
			if !slices.ContainsFunc(account.Permissions, denied) || !strings.Contains(account.Grant, name) {
				e.t.Errorf("want %s denied for settings, got %+v", name, account)
			}
		}
		e.ask(e.values[0])
		e.checkJSON(0)
		e.denyPermission(name, true)
		wantDenied()
		e.ask("")
		e.must(e.SetPolicy(e.ctx, "settings: {"+e.cloudName+": {"+e.setting+": '"+e.values[0]+"'}}"))
		wantDenied()
		e.wantChanges(0)
	})
}

func TestCheckCountsTheVolumesPermissionsOnlyIfVolumesAreOn(t *testing.T) {
	e := newEnv(t, "gcp")
	e.adoptPool(1, labels(nil))
	permissions := e.checkJSON(0).Permissions
	i := slices.IndexFunc(permissions, func(p check.Test) bool { return len(p.Uses) == 1 && p.Uses[0] == "volumes" })
	if i < 0 {
		t.Fatalf("no permission is for volumes alone: %+v", permissions)
	}
	forVolumes, forMachines := permissions[i].Name, "compute.instances.delete"
	e.denyPermission(forVolumes, true)
	table, _ := e.look(0, "check")
	e.wantMentions(table, forVolumes+" denied volumes (off)")

	e.denyPermission(forMachines, true)
	if grant := e.checkJSON(1).Grant; !strings.Contains(grant, forMachines) || strings.Contains(grant, forVolumes) {
		t.Errorf("with volumes off, the grant is %s", grant)
	}
	e.denyPermission(forMachines, false)
	e.must(e.SetPolicy(e.ctx, "claimKeys: [team]"))
	table, _ = e.look(2, "check")
	e.wantMentions(table, "the tags of the volumes are unknown")
	if grant := e.checkJSON(1, "--target-kubeconfig=none").Grant; !strings.Contains(grant, forVolumes) {
		t.Errorf("with volumes on, the grant is %s", grant)
	}

	e.stall(sim.Read)
	table, _ = e.look(2, "check", "--timeout", "1s")
	e.wantMentions(table, "gave up after 1s")
}

func TestCheckTestsAPoolThatHasNoMachineWithItsOwnTags(t *testing.T) {
	e := newEnv(t, "aws")
	e.adoptPool(1, labels(kv{tags.VMDomainPrefix + "cost-center": "4711"}))
	e.world.Require("cost-center", true)
	empty, spare := e.Pool("empty"), e.Pool("spare")
	e.must(spare.Create(e.ctx, spare.Class(nil), 0, labels(kv{tags.VMDomainPrefix + "cost-center": "4712"})))
	e.checkJSON(0)

	e.must(empty.Create(e.ctx, empty.Class(nil), 0, labels(kv{tags.VMDomainPrefix + "team": "blue"})))
	table, _ := e.look(1, "check")
	e.wantMentions(table, "ec2:RunInstances denied", "Pool "+empty.Name+": ")
	e.checkJSON(0, "-l", "name="+e.pool.Name)

	e.actAsReader()
	table, _ = e.look(2, "check")
	e.wantMentions(table, "the pools that have no Machine are unknown", "machinedeployments")
}

func TestCheckDoesNotPassWhileANeededRightIsUnknown(t *testing.T) {
	e := newEnv(t, "gcp")
	e.adoptPool(1, labels(nil))
	e.cloud.(*gcpsim.Server).DisableAPI("cloudresourcemanager.googleapis.com")
	e.denyPermission("compute.instances.create", true)
	table, _ := e.look(2, "check")
	e.wantMentions(table, "compute.instances.create not testable", "gcloud services enable cloudresourcemanager.googleapis.com", "--accept-untested")
	e.checkJSON(2, "--accept-untested", "*.create")
	e.checkJSON(0, "--accept-untested", "*.create,compute.zoneOperations.get")

	// A denial is never accepted.
	e.denyPermission("compute.instances.delete", true)
	e.checkJSON(1, "--accept-untested", "*")
	e.checkJSON(1)
}

func TestAnInvalidClassKeepsCheckFromPassingButNotFromTestingTheOthers(t *testing.T) {
	onEveryCloud(t, func(e *env) {
		e.adoptPool(1, labels(nil))
		broken := e.Pool("broken")
		class := broken.Class(nil)
		class.ProviderSpec.Raw = []byte(`{}`)
		e.must(broken.Create(e.ctx, class, 0, labels(nil)))
		account := e.checkJSON(2)
		if len(account.Permissions) == 0 || account.Reads[0].Result != "unanswered" || !strings.Contains(account.Reads[0].Name, broken.Name) {
			e.t.Errorf("got %+v", account)
		}
	})
}

func TestCheckPassesBesideAnotherCloudOnlyIfToldTo(t *testing.T) {
	e := newEnv(t, "aws")
	e.adoptPool(1, labels(nil))
	other := e.Pool("other")
	class := other.Class(nil)
	class.Provider = "OpenStack"
	e.must(other.Create(e.ctx, class, 0, labels(nil)))
	table, _ := e.look(2, "check")
	e.wantMentions(table, `the provider "OpenStack"; to leave it out, pass --skip-other-clouds`)
	table, _ = e.look(0, "check", "--skip-other-clouds")
	e.wantMentions(table, "skipped: MachineClass "+class.Name, "1 on other clouds skipped")
}
