package azure_test

import (
	"bytes"
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"os"
	"os/exec"
	"slices"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/gardener/machine-controller-manager/pkg/apis/machine/v1alpha1"
	"github.com/gardener/machine-controller-manager/pkg/util/provider/machinecodes/codes"

	"github.com/mcm-driver/mcm-driver/pkg/driver"
	"github.com/mcm-driver/mcm-driver/pkg/driver/router"
	"github.com/mcm-driver/mcm-driver/pkg/providers/access"
	"github.com/mcm-driver/mcm-driver/pkg/providers/azure"
	"github.com/mcm-driver/mcm-driver/test/permissiontable"
	"github.com/mcm-driver/mcm-driver/test/sim"
	"github.com/mcm-driver/mcm-driver/test/sim/azuresim"
	"github.com/mcm-driver/mcm-driver/test/tagcaller"
)

const (
	subscriptionID = "/subscriptions/" + azuresim.Subscription
	groups         = subscriptionID + "/resourceGroups/"
	shared         = groups + "shared/providers/"
	identityID     = shared + "Microsoft.ManagedIdentity/userAssignedIdentities/nodes"
	tagsRead       = "Microsoft.Resources/tags/read"
	subnetRead     = "Microsoft.Network/virtualNetworks/subnets/read"
	termsWrite     = "Microsoft.MarketplaceOrdering/offertypes/publishers/offers/plans/agreements/write"
	listRoles      = "Permissions.List"
)

func tablePermissions() (names []string) {
	for _, need := range azure.Needs() {
		names = append(names, need.Permission)
	}
	slices.Sort(names)
	return slices.Compact(names)
}

// everyFeature returns two classes that together call for every permission.
func (f *fixture) everyFeature() []*v1alpha1.MachineClass {
	plain := f.class.DeepCopy()
	f.set("properties.zone", "null")
	f.set("properties.availabilitySet.id", `"`+shared+`Microsoft.Compute/availabilitySets/set"`)
	f.set("properties.identityID", `"`+identityID+`"`)
	f.set("properties.storageProfile.imageReference", `{"urn":"corp:linux:stable:1"}`)
	var disks []string
	for lun, id := range []string{"images/i", "galleries/g/images/i"} {
		disks = append(disks, fmt.Sprintf(`{"lun":%d,"diskSizeGB":8,"storageAccountType":"Premium_LRS","imageRef":{"id":%q}}`, lun, shared+"Microsoft.Compute/"+id))
	}
	f.set("properties.storageProfile.dataDisks", "["+strings.Join(disks, ",")+"]")
	first := f.class.DeepCopy()
	f.class = plain.DeepCopy()
	f.set("properties.zone", "null")
	f.set("properties.machineSet", `{"kind":"vmo","id":"`+shared+`Microsoft.Compute/virtualMachineScaleSets/set"}`)
	f.set("properties.capacityReservation.capacityReservationGroupID", `"`+shared+`Microsoft.Compute/capacityReservationGroups/spare"`)
	f.set("properties.storageProfile.imageReference", `{"id":"`+shared+`Microsoft.Compute/galleries/g/images/i/versions/1"}`)
	second := f.class
	f.class = plain
	return []*v1alpha1.MachineClass{first, second}
}

func (f *fixture) check(classes ...*v1alpha1.MachineClass) *driver.AccessReport {
	f.Helper()
	report, err := f.driver.CheckAccess(f.Context(), driver.AccessRequest{Secret: f.secret, Pools: tagcaller.PoolsOf(classes...)})
	f.must(err)
	return report
}

// with returns the needed permissions that have this result, as "name on scope".
func with(report *driver.AccessReport, result driver.Access) (found []string) {
	for _, p := range report.Permissions {
		if p.Access == result && len(p.Uses) > 0 {
			found = append(found, p.Name+" on "+p.Scope)
		}
	}
	return found
}

func failedReads(report *driver.AccessReport) (names []string) {
	for _, read := range report.Reads {
		if read.Err != nil {
			names = append(names, fmt.Sprintf("%s: lasts %t", read.Name, driver.AsError(read.Err).Lasts()))
		}
	}
	return names
}

func TestCheckOnlyReadsAndAsksEachThingOnce(t *testing.T) {
	t.Parallel()
	for _, cloud := range []string{azuresim.Public, azuresim.China} {
		for _, machines := range []int{0, 60} {
			t.Run(fmt.Sprint(cloud, " with ", machines), func(t *testing.T) {
				f := setup(t)
				f.play(cloud)
				f.fleet(machines, nil)
				classes := f.everyFeature()
				report := f.check(append(classes, classes...)...)
				f.equal("permissions", access.Names(report.Permissions), tablePermissions())
				f.equal("needed and granted", len(with(report, driver.Granted)), len(report.Permissions))
				f.equal("failed reads", failedReads(report), []string(nil))
				f.equal("grant", report.Grant, "")
				// The lists of permissions are for the group, the subnet, the subscription and seven linked resources.
				f.wantCalls("calls", map[string]int{
					"VirtualMachines.List": 1, "VirtualMachines.Get": 2, "Disks.List": 1, "Disks.Get": 1, "NetworkInterfaces.List": 1, "NetworkInterfaces.Get": 1,
					"Tags.Get": 1, "ResourceGraph.Resources": 1, "Subnets.Get": 1, "Images.Get": 1, "Agreements.Get": 1, listRoles: 10,
				})
			})
		}
	}
}

// refusalCounter counts the replies that refuse one action.
type refusalCounter struct {
	http.RoundTripper
	action string
	seen   atomic.Int32
}

func (c *refusalCounter) RoundTrip(req *http.Request) (*http.Response, error) {
	resp, err := c.RoundTripper.RoundTrip(req)
	if err != nil || resp.StatusCode != http.StatusForbidden {
		return resp, err
	}
	body, err := io.ReadAll(resp.Body)
	_ = resp.Body.Close()
	if resp.Body = io.NopCloser(bytes.NewReader(body)); bytes.Contains(body, []byte("'"+c.action+"'")) {
		c.seen.Add(1)
	}
	return resp, err
}

// jobs do all that each use consists of, and report whether it worked.
var jobs = map[driver.Use]func(f *fixture, classes []*v1alpha1.MachineClass) bool{
	driver.ForLifecycle: func(f *fixture, classes []*v1alpha1.MachineClass) (worked bool) {
		plain := f.class
		worked = true
		for _, f.class = range classes {
			worked = f.create(newMachine("vm", nil)) == nil && worked
			f.cloud.KeepPartsOf("vm")
			_, err := f.status()
			worked = f.delete("vm") == nil && err == nil && worked
		}
		f.class = plain
		f.cloud.AddDisk(cluster, "lost-os-disk", kv{clusterKey: "1", "kubernetes.io-role-node": "1"})
		listed, _ := f.list()
		f.cloud.Fail(putNIC, failure(400, "InvalidResourceReference", "no subnet"))
		f.equal("a launch without a subnet failed", f.create(newMachine("last", nil)) != nil, true)
		return worked && listed["azure:///northeurope/lost"] != ""
	},
	driver.ForTagging: func(f *fixture, _ []*v1alpha1.MachineClass) bool {
		m := f.adopt("vm", blue)
		f.update(m)
		ask(m, kv{"squad": "red"})
		worked := f.update(m).Reason == driver.Synced
		// A VM's write has an operation to poll only if it does not succeed at once.
		f.cloud.Fail("Tags.Update", failure(200, "Conflict", "failed"))
		_, err := f.write(driver.Change{Resources: []driver.Resource{{Kind: driver.Instance, Name: "vm"}}, Set: blue})
		f.equal("a write whose operation fails has failed", err != nil || !worked, true)
		return worked
	},
	driver.ForVolumes: func(f *fixture, _ []*v1alpha1.MachineClass) bool {
		pv := f.addVolume(sim.Volume{Name: "pv"})
		f.volumePass(teamPolicy, pv)
		return f.volumePass("enforced: {volume: {squad: red}}", pv)["pv"].Reason == driver.Synced
	},
}

func TestEachMissingPermissionIsReportedForExactlyTheUsesThatNeedIt(t *testing.T) {
	t.Parallel()
	// The provider gets by without these, at the cost of more reads, a wait or a vaguer error.
	survivable := map[driver.Use][]string{
		driver.ForLifecycle: {subnetRead},
		driver.ForTagging:   {tagsRead, diskPollRight, "Microsoft.Compute/locations/operations/read"},
		driver.ForVolumes:   {tagsRead, diskPollRight},
	}
	for _, permission := range tablePermissions() {
		t.Run(permission, func(t *testing.T) {
			f := setup(t)
			classes := f.everyFeature()
			f.cloud.DenyPermission(permission, true)
			report := f.check(classes...)
			denied := slices.DeleteFunc(report.Permissions, func(p driver.Permission) bool { return p.Access == driver.Granted })
			if len(denied) != 1 || denied[0].Name != permission || denied[0].Access != driver.Denied {
				t.Fatalf("not granted: %+v", denied)
			}
			options := f.cloud.Options()
			refusals := &refusalCounter{RoundTripper: loopbackOnly{t, options.Transport}, action: permission}
			options.Transport, options.QuotaShare = refusals, quotaScale/2
			f.provider = azure.New(options)
			f.provider.Hurry()
			f.driver = router.New(nil, f.provider)
			for _, use := range []driver.Use{driver.ForVolumes, driver.ForLifecycle, driver.ForTagging} {
				worked, needed := jobs[use](f, classes), slices.Contains(denied[0].Uses, use)
				f.cloud.RemoveVM("vm")
				f.equal(string(use)+" was refused or failed", refusals.seen.Swap(0) > 0 || !worked, needed)
				f.equal(string(use)+" worked", worked, !needed || slices.Contains(survivable[use], permission))
			}
		})
	}
}

func TestRolesAreReadAsAzureAppliesThem(t *testing.T) {
	t.Parallel()
	all := []string{"*"}
	for name, c := range map[string]struct {
		roles []azuresim.Role
		want  driver.Access
	}{
		"another case":                 {[]azuresim.Role{{Actions: []string{"microsoft.resources/TAGS/write"}}}, driver.Granted},
		"a star over several segments": {[]azuresim.Role{{Actions: []string{"microsoft.resources/*"}}}, driver.Granted},
		"a star in front":              {[]azuresim.Role{{Actions: []string{"*/write"}}}, driver.Granted},
		"only reads":                   {[]azuresim.Role{{Actions: []string{"*/read"}}}, driver.Denied},
		"a part of the name":           {[]azuresim.Role{{Actions: []string{"Microsoft.Resources/tags", "Resources/*", "*/tags", "Microsoft.Resource./*"}}}, driver.Denied},
		"notActions":                   {[]azuresim.Role{{Actions: all, NotActions: []string{"Microsoft.Resources/*/Write"}}}, driver.Denied},
		"another role's notActions":    {[]azuresim.Role{{Actions: all, NotActions: all}, {Actions: all}}, driver.Granted},
		"a role on another group":      {[]azuresim.Role{{Scope: groups + "other", Actions: all}}, driver.Denied},
		"a condition":                  {[]azuresim.Role{{Actions: all, Condition: "@Resource[name] StringEquals 'a'"}}, driver.NotTestable},
		"a condition on the action":    {[]azuresim.Role{{Actions: all, Condition: "!(ActionMatches{'" + tagsWrite + "'}) OR (x)"}}, driver.NotTestable},
		"a condition on another":       {[]azuresim.Role{{Actions: all, Condition: "!(ActionMatches{'Microsoft.Authorization/roleAssignments/write'}) OR (x)"}}, driver.Granted},
	} {
		t.Run(name, func(t *testing.T) {
			f := setup(t)
			f.cloud.SetPageSize(1)
			f.cloud.AssignRoles(c.roles...)
			f.equal(string(c.want), slices.Contains(with(f.check(f.class), c.want), tagsWrite+" on "+cluster), true)
		})
	}
}

// applyGrant runs the commands in a shell whose az prints its arguments, and returns the roles that they assign.
func (f *fixture) applyGrant(grant string) (roles []azuresim.Role) {
	f.Helper()
	shell := exec.CommandContext(f.Context(), "sh", "-ec", `az() { printf '%s\t' "$@"; echo; }`+"\n"+grant)
	shell.Dir = f.TempDir()
	out, err := shell.Output()
	f.must(err)
	defined := map[string][]string{}
	for line := range strings.Lines(string(out)) {
		args := strings.Split(line, "\t")
		if args[1] == "definition" {
			var role struct {
				Name    string
				Actions []string
			}
			f.must(json.Unmarshal([]byte(args[4]), &role))
			defined[role.Name] = role.Actions
			continue
		}
		f.equal("assignee", args[4], azuresim.Client)
		roles = append(roles, azuresim.Role{Scope: args[8], Actions: defined[args[6]]})
	}
	return roles
}

func TestTheGrantIsEnoughToRunMachines(t *testing.T) {
	f := setup(t)
	f.set("subnetInfo.vnetResourceGroup", `"it's $(a) network"`)
	classes := f.everyFeature()
	f.cloud.AssignRoles()
	report := f.check(classes...)
	f.equal("granted without a role", with(report, driver.Granted), []string(nil))
	f.contains(strings.Join(with(report, driver.Denied), "\n"), "assign/action on "+identityID, "join/action on "+groups+"it's $(a) network/", termsWrite+" on "+subscriptionID)
	f.cloud.AssignRoles(f.applyGrant(report.Grant)...)
	f.equal("second grant", f.check(classes...).Grant, "")
	f.equal("the lifecycle works", jobs[driver.ForLifecycle](f, classes), true)
}

func TestWithoutTheTagsAPITheGrantHasItsTwoActionsAlone(t *testing.T) {
	f := setup(t)
	f.cloud.DenyTagsAPI(true)
	// This class has no use for the permission.
	f.cloud.DenyPermission(termsWrite, true)
	f.equal("roles", f.applyGrant(f.check(f.class).Grant), []azuresim.Role{{Scope: groups + cluster, Actions: []string{tagsRead, tagsWrite}}})
}

func TestADenyAssignmentGetsNoGrant(t *testing.T) {
	f := setup(t)
	f.cloud.Fail("Disks.List", failure(403, "DenyAssignmentAuthorizationFailed", "no"))
	report := f.check(f.class)
	f.equal("denied", with(report, driver.Denied), []string{"Microsoft.Compute/disks/read on " + cluster})
	f.equal("grant", report.Grant, "")
}

func TestARefusedListOfPermissionsHasARemedyThatWorks(t *testing.T) {
	const permissionsRead = "Microsoft.Authorization/permissions/read"
	f := setup(t)
	f.cloud.SetListTakesAction(true)
	report := f.check(f.class)
	f.contains(strings.Join(with(report, driver.Granted), "\n"), tagsRead, subnetRead)
	f.contains(strings.Join(with(report, driver.NotTestable), "\n"), tagsWrite)
	for _, p := range report.Permissions {
		f.equal(p.Name+" has the remedy", strings.Contains(p.Remedy, permissionsRead), p.Access != driver.Granted)
	}
	f.equal("grant", report.Grant, "")
	f.cloud.AssignRoles(azuresim.Role{Actions: append(tablePermissions(), permissionsRead)})
	f.equal("not testable with the action", with(f.check(f.class), driver.NotTestable), []string(nil))
}

func TestADenialNamesThePoolsThatNeedThePermission(t *testing.T) {
	f := setup(t)
	plain := f.class.DeepCopy()
	f.set("properties.identityID", `"`+identityID+`"`)
	f.class.Name = "with-identity"
	f.cloud.DenyPermission("Microsoft.ManagedIdentity/userAssignedIdentities/assign/action", true)
	var pools []string
	for _, p := range f.check(plain, f.class).Permissions {
		pools = append(pools, p.Pools...)
	}
	f.equal("pools", pools, []string{"with-identity"})
}

func TestTermsNeedNoWriteOnceAcceptedOrWithoutAPlan(t *testing.T) {
	f := setup(t)
	needed := func(urn string) bool {
		f.set("properties.storageProfile.imageReference", `{"urn":"`+urn+`"}`)
		return slices.Contains(with(f.check(f.class), driver.Granted), termsWrite+" on "+subscriptionID)
	}
	f.equal("without a plan", needed("free:linux:stable:1"), false)
	f.equal("with a plan", needed("corp:linux:stable:1"), true)
	f.must(f.create(newMachine("vm", nil)))
	f.equal("after a launch", needed("corp:linux:stable:1"), false)
}

func TestCheckNeverGrantsWhatItDidNotSee(t *testing.T) {
	t.Parallel()
	for name, c := range map[string]struct {
		action     string
		failure    azuresim.Failure
		permission string
		want       driver.Access
		reads      []string
	}{
		"the list is refused": {listRoles, failure(403, "AuthorizationFailed", "no"), tagsWrite, driver.NotTestable, nil},
		"the list fails":      {listRoles, failure(500, "InternalServerError", "no"), tagsWrite, driver.Unanswered, nil},
		"a deny assignment": {"Disks.List", failure(403, "DenyAssignmentAuthorizationFailed", "no"), "Microsoft.Compute/disks/read", driver.Denied,
			[]string{"list disks (2023-04-02): lasts true"}},
		"an unserved version": {"VirtualMachines.Get", failure(404, "InvalidResourceType", "no"), tagsWrite, driver.Granted,
			[]string{"get a VM (2025-04-01): lasts true", "get a VM with its instance view (2025-04-01): lasts true"}},
		"no subnet":    {"Subnets.Get", failure(404, "NotFound", "no"), tagsWrite, driver.Granted, []string{"get the subnet (2023-05-01): lasts true"}},
		"a read fails": {"Disks.List", failure(503, "ServiceUnavailable", "no"), tagsWrite, driver.Granted, []string{"list disks (2023-04-02): lasts false"}},
	} {
		t.Run(name, func(t *testing.T) {
			f := setup(t)
			f.cloud.Fail(c.action, c.failure)
			report := f.check(f.class)
			f.equal(string(c.want), slices.Contains(with(report, c.want), c.permission+" on "+cluster), true)
			f.equal("failed reads", failedReads(report), c.reads)
		})
	}
}

func TestCheckWithBadInput(t *testing.T) {
	f := setup(t)
	good := f.class.DeepCopy()
	checkErr := func(class *v1alpha1.MachineClass) error {
		_, err := f.driver.CheckAccess(f.Context(), driver.AccessRequest{Secret: f.secret, Pools: tagcaller.PoolsOf(class)})
		return err
	}
	for _, id := range []string{"nodes", identityID + "/../other"} {
		f.set("properties.identityID", `"`+id+`"`)
		f.equal("unanswered", with(f.check(f.class), driver.Unanswered), []string{"Microsoft.ManagedIdentity/userAssignedIdentities/assign/action on " + id})
	}
	f.class.Name = "broken"
	f.set("resourceGroup", `""`)
	f.wantError(checkErr(f.class), codes.InvalidArgument, "resourceGroup")
	f.equal("beside a good class", failedReads(f.check(f.class, good)), []string{`MachineClass "broken": lasts false`})

	f.secret.Data["subscriptionID"] = []byte(azuresim.Tenant)
	f.wantFailure(checkErr(good), driver.PermissionDenied, "SubscriptionNotFound")
	f.secret.Data["clientSecret"] = []byte("wrong-secret")
	f.wantFailure(checkErr(good), driver.PermissionDenied, "invalid_client")
}

func TestVolumesInOtherGroupsAreCheckedOnlyIfTheyMayBeOurs(t *testing.T) {
	f := setup(t)
	var volumes []driver.PersistentVolume
	for _, v := range []*volume{
		f.addVolume(sim.Volume{Name: "near"}), f.addVolume(sim.Volume{Name: "far", Elsewhere: true}),
		csiVolume("forged", f.cloud.AddDisk("readable", "disk", nil)), csiVolume("unread", f.cloud.AddDisk("unreadable", "disk", nil)),
	} {
		volumes = append(volumes, v.PersistentVolume)
	}
	reader := []string{"*/read"}
	f.cloud.AssignRoles(azuresim.Role{Scope: groups + cluster, Actions: []string{"*"}},
		azuresim.Role{Scope: groups + azuresim.ElsewhereGroup, Actions: reader}, azuresim.Role{Scope: groups + "readable", Actions: reader})
	report, err := f.driver.CheckAccess(f.Context(), driver.AccessRequest{Secret: f.secret, Pools: tagcaller.PoolsOf(f.class), Volumes: volumes})
	f.must(err)
	f.equal("denied", with(report, driver.Denied), []string{
		tagsWrite + " on " + azuresim.ElsewhereGroup,
		"Microsoft.Compute/disks/read on unreadable", diskPollRight + " on unreadable", tagsRead + " on unreadable", tagsWrite + " on unreadable",
	})
	f.equal("pasted roles", f.applyGrant(report.Grant), []azuresim.Role{{Scope: groups + azuresim.ElsewhereGroup, Actions: []string{tagsWrite}}})
	f.contains(report.Grant, "--scope '"+groups+"unreadable'")
}

func TestTheDocumentedPermissionsAreThoseOfTheTable(t *testing.T) {
	page, err := os.ReadFile("../../../docs/reference/azure.md")
	if table := permissiontable.Markdown(azure.Needs()); err != nil || !strings.Contains(string(page), "\n\n"+table+"\n") {
		t.Errorf("docs/reference/azure.md lacks this table (%v):\n%s", err, table)
	}
}
