package gcp_test

import (
	"net/http"
	"slices"
	"strings"
	"testing"

	"github.com/gardener/machine-controller-manager/pkg/util/provider/machinecodes/codes"

	"github.com/mcm-driver/mcm-driver/pkg/driver"
	"github.com/mcm-driver/mcm-driver/test/sim"
	"github.com/mcm-driver/mcm-driver/test/sim/gcpsim"
	"github.com/mcm-driver/mcm-driver/test/tagcaller"
)

const resourceManager = "cloudresourcemanager.googleapis.com"

// needEverything makes the class call for every permission, if its pool follows it.
func (f *fixture) needEverything() {
	f.patchSpec(`{"networkInterfaces": [{"subnetwork": "nodes"}], "disks": [{"boot": true, "labels": {"name": "demo"},
		"type": "hyperdisk-balanced", "provisionedIops": 4000,
		"image": "projects/example-images/global/images/example-linux", "storagePool": "zones/europe-west3-a/storagePools/fast"}]}`)
}

// accessRequest names the machine node-a and a zonal and a regional volume, which it makes.
func (f *fixture) accessRequest() driver.AccessRequest {
	return driver.AccessRequest{
		Secret: f.secret, Pools: []driver.Pool{tagcaller.Pool("web", f.class, nil, f.adopt("node-a", nil))},
		Volumes: []driver.PersistentVolume{
			f.volume(sim.Volume{Name: "pv-zonal"}).PersistentVolume, f.volume(sim.Volume{Name: "pv-regional", Regional: true}).PersistentVolume,
		},
	}
}

func (f *fixture) check(req driver.AccessRequest) *driver.AccessReport {
	f.Helper()
	report, err := f.driver.CheckAccess(f.Context(), req)
	f.must(err)
	return report
}

func (f *fixture) checkEmptyProject() *driver.AccessReport {
	f.Helper()
	return f.check(driver.AccessRequest{Secret: f.secret, Pools: tagcaller.PoolsOf(f.class)})
}

func namesWith(report *driver.AccessReport, result driver.Access) (names []string) {
	for _, p := range report.Permissions {
		if p.Access == result {
			names = append(names, p.Name)
		}
	}
	slices.Sort(names)
	return slices.Compact(names)
}

func (f *fixture) permission(report *driver.AccessReport, name string) driver.Permission {
	f.Helper()
	i := slices.IndexFunc(report.Permissions, func(p driver.Permission) bool { return p.Name == name })
	if i < 0 {
		f.Fatalf("the report lacks %s", name)
	}
	return report.Permissions[i]
}

func failedReads(report *driver.AccessReport) (names []string) {
	for _, read := range report.Reads {
		if read.Err != nil {
			names = append(names, read.Name)
		}
	}
	return names
}

func TestCheckOnlyReadsAndTestsWhatClassesShareOnce(t *testing.T) {
	f := parallel(t)
	req := f.accessRequest()
	second := f.class.DeepCopy()
	second.ProviderSpec.Raw = f.patched(second.ProviderSpec.Raw, `{"zone": "europe-west3-b"}`)
	req.Pools = append(req.Pools, tagcaller.PoolsOf(f.class.DeepCopy(), second)...)
	before := f.world.All()
	report := f.check(req)

	equal(f, "granted", len(namesWith(report, driver.Granted)), len(report.Permissions))
	equal(f, "failed reads", failedReads(report), nil)
	equal(f, "grant", report.Grant, "")
	equal(f, "uses of a permission that no class calls for", f.permission(report, "compute.subnetworks.useExternalIp").Uses, nil)
	counts := f.world.Counts()
	equal(f, "calls that are neither reads nor logins", counts.Of()-counts.Of(sim.Read, sim.Login), 0)
	equal(f, "calls", f.calls(), map[string]int{
		"instances.list": 2 + 2, "instances.get": 2, "disks.list": 2, "disks.get": 2, "regionDisks.get": 1, "disks.aggregatedList": 2,
		"projects.testIamPermissions": 1, "resources.testIamPermissions": 1,
	})
	equal(f, "reads", len(report.Reads), 13)
	for i, r := range f.world.All() {
		equal(f, "changes to "+r.ID, r.Version, before[i].Version)
	}
}

// works runs every call of one job, and reports whether all succeed.
func (f *fixture) works(use driver.Use) bool {
	switch use {
	case driver.ForLifecycle:
		_, createErr := f.create(machine("node-new", nil))
		_, listErr := f.list()
		// A launch whose labels are refused goes on with fewer, which does not count as working.
		born := f.world.Resources("node-new")
		return createErr == nil && listErr == nil && born[0].Tags["name"] != "" && f.delete("node-new") == nil
	case driver.ForTagging:
		m := f.adopt("node-b", labels{"env": "qa", "net:allow-web": ""})
		// What a list misses takes a get.
		for _, r := range f.world.Resources("node-b") {
			f.world.Do(func(s *sim.State) { s.Get(r.ID).Hidden = true })
		}
		return f.update(m).Reason == driver.Synced
	case driver.ForSettings:
		m := f.adopt("node-c", nil)
		for _, r := range f.world.Resources("node-c") {
			f.world.Do(func(s *sim.State) { s.Get(r.ID).Hidden = true })
		}
		f.patchSpec(`{"metadata": [{"key": "a", "value": "b"}], "scheduling": {"automaticRestart": false}}`)
		return f.settle(m, labels{followClass: "true", rootIOPS: "5000"}).Reason == driver.Synced
	}
	zonal, regional := f.volume(sim.Volume{Name: "pv-b", InTree: true}), f.volume(sim.Volume{Name: "pv-c", Regional: true})
	return f.tagVolumes(zonal)["pv-b"].Reason == driver.Synced && f.tagVolumes(regional)["pv-c"].Reason == driver.Synced
}

func TestEachMissingPermissionIsReportedAndBreaksWhatNeedsIt(t *testing.T) {
	all := newFixture(t)
	all.needEverything()
	cases := map[string]string{"none": ""}
	for _, p := range all.checkEmptyProject().Permissions {
		cases[p.Name] = p.Name
	}
	each(t, cases, func(f *fixture, name string) {
		f.needEverything()
		req := f.accessRequest()
		req.Pools[0].Annotations = labels{followClass: "true"}
		f.cloud.DenyPermission(name, true)
		report := f.check(req)
		equal(f, "denied", strings.Join(namesWith(report, driver.Denied), " "), name)
		var uses []driver.Use
		if name != "" {
			uses = f.permission(report, name).Uses
			f.contains(report.Grant, "gcloud ", "--member=serviceAccount:mcm@")
		}
		for _, use := range []driver.Use{driver.ForLifecycle, driver.ForTagging, driver.ForVolumes, driver.ForSettings} {
			// A zonal disk's write is done in its reply here, as in recordings, but Google does not promise that.
			if name != "compute.zoneOperations.get" || use != driver.ForVolumes {
				equal(f, "whether "+string(use)+" works", f.works(use), !slices.Contains(uses, use))
			}
		}
	})
}

func TestCheckDemandsOnlyWhatThePoolsSettingsNeed(t *testing.T) {
	reads := []string{"compute.disks.get", "compute.disks.list", "compute.instances.get", "compute.instances.list", "compute.zoneOperations.get"}
	type pool struct {
		asks   labels
		needs  []string
		masked int
	}
	each(t, map[string]pool{
		"nothing":   {},
		"a setting": {labels{rootIOPS: "4000"}, append([]string{"compute.disks.update"}, reads...), 2},
		"its class": {labels{followClass: "true"}, append([]string{
			"compute.disks.update", "compute.instances.setMetadata", "compute.instances.setScheduling", "iam.serviceAccounts.actAs",
		}, reads...), 2},
	}, func(f *fixture, c pool) {
		f.useHyperdisks()
		req := f.accessRequest()
		req.Pools[0].Annotations = c.asks
		report := f.check(req)
		var needs []string
		for _, p := range report.Permissions {
			if slices.Contains(p.Uses, driver.ForSettings) {
				needs = append(needs, p.Name)
			}
		}
		equal(f, "needed for settings", slices.Sorted(slices.Values(needs)), slices.Sorted(slices.Values(c.needs)))
		equal(f, "failed reads", failedReads(report), nil)
		equal(f, "reads for settings", len(slices.DeleteFunc(report.Reads, func(r driver.Read) bool { return r.Uses[0] != driver.ForSettings })), c.masked)
		equal(f, "writes and downloads of user data", f.world.Counts().Of(sim.SettingWrite)+f.cloud.Traffic().Metadata, 0)
	})
}

func TestGrantNamesEachResourceAndTheCredentialsPrincipal(t *testing.T) {
	each(t, map[string]string{"key": "serviceAccount:mcm@$P.iam.gserviceaccount.com", "impersonation": "serviceAccount:mcm@$P.iam.gserviceaccount.com",
		"federation": `"${PRINCIPAL:?set it to the principal that the credentials log in as}"`,
	}, func(f *fixture, member string) {
		if !strings.HasSuffix(f.Name(), "key") {
			f.useWorkloadIdentity(strings.HasSuffix(f.Name(), "impersonation"))
		}
		for _, name := range []string{"iam.serviceAccounts.actAs", "compute.images.useReadOnly", "compute.disks.setLabels", "compute.subnetworks.use",
			"compute.subnetworks.useExternalIp"} {
			f.cloud.DenyPermission(name, true)
		}
		equal(f, "grant", f.checkEmptyProject().Grant, strings.ReplaceAll(strings.ReplaceAll(
			`gcloud iam service-accounts add-iam-policy-binding mcm@$P.iam.gserviceaccount.com --member=$M --role=roles/iam.serviceAccountUser
gcloud compute images add-iam-policy-binding example-linux --project=example-images --member=$M --role=roles/compute.imageUser
gcloud iam roles create mcm_driver_931cd4f2 --project=$P --permissions=compute.disks.setLabels
gcloud projects add-iam-policy-binding $P --member=$M --role=projects/$P/roles/mcm_driver_931cd4f2
gcloud iam roles create mcm_driver_f5902608 --project=$P --permissions=compute.subnetworks.use
gcloud compute networks subnets add-iam-policy-binding demo-nodes --project=$P --region=europe-west3 --member=$M --role=projects/$P/roles/mcm_driver_f5902608`, "$M", member), "$P", f.cloud.Project()))
	})
}

func TestPermissionThatIsBoundToResourcesCountsAsGranted(t *testing.T) {
	f := parallel(t)
	for _, name := range []string{"compute.instances.delete", "compute.disks.setLabels", "compute.subnetworks.use", "iam.serviceAccounts.actAs"} {
		f.cloud.GrantOnResources(name)
	}
	req := f.accessRequest()
	req.Pools[0].Machines = append([]driver.Member{{Name: "node-gone"}}, req.Pools[0].Machines...)
	report := f.check(req)
	equal(f, "granted", len(namesWith(report, driver.Granted)), len(report.Permissions))
	equal(f, "failed reads", failedReads(report), nil)
	f.contains(f.permission(report, "compute.instances.delete").Detail, "instances/node-a")
}

func TestCheckWithoutResourceManagerAsksResourcesAndClaimsNoMore(t *testing.T) {
	f := parallel(t)
	f.cloud.DisableAPI(resourceManager)
	f.cloud.DenyPermission("compute.instances.setTags", true)
	report := f.check(f.accessRequest())
	equal(f, "denied", namesWith(report, driver.Denied), []string{"compute.instances.setTags"})
	equal(f, "not testable", namesWith(report, driver.NotTestable), []string{"compute.disks.create", "compute.instances.create",
		"compute.regionOperations.get", "compute.storagePools.use", "compute.subnetworks.useExternalIp", "compute.zoneOperations.get"})
	f.contains(f.permission(report, "compute.instances.create").Detail, resourceManager)

	f.cloud.DisableAPI("iam.googleapis.com")
	f.cloud.DenyPermission("compute.images.list", true)
	f.cloud.DenyPermission("compute.images.get", true)
	equal(f, "granted in an empty project", namesWith(f.checkEmptyProject(), driver.Granted),
		[]string{"compute.disks.list", "compute.instances.list", "compute.subnetworks.use"})
}

func TestProjectsGrantSaysNothingOfAnotherProjectsResource(t *testing.T) {
	f := parallel(t)
	f.cloud.DisableAPI("iam.googleapis.com")
	f.cloud.DenyPermission("compute.images.get", true)
	f.patchSpec(`{"serviceAccounts": [{"email": "nodes@other.iam.gserviceaccount.com"}],
		"disks": [{"boot": true, "image": "https://www.googleapis.com/compute/v1/projects/other/global/images/family/linux"}]}`)
	equal(f, "not testable", namesWith(f.checkEmptyProject(), driver.NotTestable), []string{"compute.images.useReadOnly", "iam.serviceAccounts.actAs"})
}

func TestFailedTestIsUnansweredAndNeverDenied(t *testing.T) {
	f := parallel(t)
	f.always(sim.ServerError, "projects.testIamPermissions", "resources.testIamPermissions", "serviceAccounts.testIamPermissions")
	report := f.checkEmptyProject()
	equal(f, "granted, as the reads have shown", namesWith(report, driver.Granted), []string{"compute.disks.list", "compute.instances.list"})
	equal(f, "unanswered", len(namesWith(report, driver.Unanswered)), len(report.Permissions)-2)
	equal(f, "grant", report.Grant, "")
}

func TestCheckReportsReadsThatGoogleRejectsOrAnswersWrongly(t *testing.T) {
	f := parallel(t)
	req := f.accessRequest()
	nowhere := f.class.DeepCopy()
	nowhere.ProviderSpec.Raw = f.patched(nowhere.ProviderSpec.Raw, `{"zone": "nowhere"}`)
	req.Pools = append(req.Pools, tagcaller.PoolsOf(nowhere)...)
	f.cloud.FailNext("disks.aggregatedList", gcpsim.Failure{Status: http.StatusBadRequest, Reason: "invalid", Message: "Invalid list filter expression."})
	f.world.Do(func(s *sim.State) { s.Get("disks/node-a").Hidden = true })
	report := f.check(req)
	equal(f, "failed reads", failedReads(report),
		[]string{"disks.aggregatedList by names", "disks.list by names", "disks.list by prefix", "instances.list of zone nowhere"})
	for _, read := range report.Reads {
		if read.Err != nil {
			f.ends(read.Err, driver.CloudError)
		}
	}
	equal(f, "denied", namesWith(report, driver.Denied), nil)
}

func TestHostileTextReachesNoURLAndNoCommand(t *testing.T) {
	f := parallel(t)
	f.patchSpec(`{"serviceAccounts": [{"email": "$(evil)@` + f.cloud.Project() + `.iam.gserviceaccount.com"}],
		"networkInterfaces": [{"subnetwork": "../../evil?x"}], "disks": [{"boot": true, "image": "global/images/a;evil"}]}`)
	req := f.accessRequest()
	req.Volumes = []driver.PersistentVolume{
		f.forged("pv-a", "projects/$P/zones/evil/disks/pv-a").PersistentVolume, f.volume(sim.Volume{Name: "pv-rival", Cluster: "rival"}).PersistentVolume,
	}
	for _, name := range []string{"iam.serviceAccounts.actAs", "compute.images.useReadOnly", "compute.subnetworks.use"} {
		f.cloud.DenyPermission(name, true)
	}
	report := f.check(req)
	equal(f, "failed reads", failedReads(report), nil)
	texts := []string{report.Grant}
	for _, req := range f.wire.sent {
		texts = append(texts, req.URL.Path)
	}
	for _, text := range texts {
		if strings.Contains(text, "evil") || strings.Contains(text, "rival") {
			t.Errorf("text from the class or a PersistentVolume is in %s", text)
		}
	}
}

func TestCheckFailsAsAWholeIfNothingCanBeTested(t *testing.T) {
	t.Parallel()
	run := func(f *fixture) error {
		_, err := f.driver.CheckAccess(f.Context(), driver.AccessRequest{Secret: f.secret, Pools: tagcaller.PoolsOf(f.class)})
		return err
	}
	revoked := newFixture(t)
	revoked.cloud.RotateCredentials()
	revoked.ends(run(revoked), driver.PermissionDenied, "the credentials were refused")

	silent := newFixture(t)
	silent.always(sim.LostReply, "instances.list")
	silent.ends(run(silent), unknown, "no usable reply")

	broken := newFixture(t)
	broken.class.Name = "pool-z1"
	broken.patchSpec(`{"machineType": ""}`)
	broken.fails(run(broken), codes.Internal, "pool-z1", "machineType")
}

func TestOneInvalidClassLeavesTheOthersChecked(t *testing.T) {
	f := parallel(t)
	req := f.accessRequest()
	broken := f.class.DeepCopy()
	broken.Name, broken.ProviderSpec.Raw = "broken", f.patched(broken.ProviderSpec.Raw, `{"machineType": ""}`)
	req.Pools = append(tagcaller.PoolsOf(broken, broken), req.Pools...)
	report := f.check(req)
	equal(f, "failed reads", failedReads(report), []string{`MachineClass "broken"`})
	equal(f, "granted", f.permission(report, "compute.instances.create").Access, driver.Granted)
}

func TestWhatAConditionMayGrantIsNeverDenied(t *testing.T) {
	const create, readPolicy = "compute.instances.create", "resourcemanager.projects.getIamPolicy"
	type state struct {
		conditional, denied []string
		want                driver.Access
		remedy              string
	}
	each(t, map[string]state{
		"the policy shows the condition": {conditional: []string{create}, want: driver.NotTestable, remedy: "the condition covers"},
		"a VM shows it":                  {[]string{create, "compute.instances.delete"}, []string{readPolicy}, driver.NotTestable, "the condition covers"},
		"nothing shows it":               {[]string{create}, []string{readPolicy}, driver.NotTestable, readPolicy},
		"the policy rules it out":        {denied: []string{create}, want: driver.Denied},
	}, func(f *fixture, c state) {
		for _, name := range c.conditional {
			f.cloud.GrantOnResources(name)
		}
		for _, name := range c.denied {
			f.cloud.DenyPermission(name, true)
		}
		report := f.check(f.accessRequest())
		equal(f, "result", f.permission(report, create).Access, c.want)
		f.contains(f.permission(report, create).Remedy, c.remedy)
		equal(f, "whether there is a grant", report.Grant != "", c.want == driver.Denied)
	})
}

func TestAConditionThatLeavesOutOnePoolNamesItAndGetsNoGrant(t *testing.T) {
	f := parallel(t)
	req := f.accessRequest()
	req.Pools = append(req.Pools, tagcaller.Pool("db", f.class, nil, f.adopt("db-a", nil)))
	f.cloud.GrantOnResources("compute.instances.setLabels")
	f.cloud.DenyOnResource("db-a")
	report := f.check(req)
	equal(f, "denied", namesWith(report, driver.Denied), []string{"compute.instances.setLabels"})
	equal(f, "pools", f.permission(report, "compute.instances.setLabels").Pools, []string{"db"})
	equal(f, "grant", report.Grant, "")
}

func TestGardenersRolesPassWithASharedImage(t *testing.T) {
	each(t, map[string]string{"by name": "linux-1", "by family": "family/linux"}, func(f *fixture, image string) {
		f.patchSpec(`{"disks": [{"boot": true, "image": "projects/other/global/images/` + image + `"}]}`)
		f.cloud.DenyPermission("compute.images.list", true)
		f.cloud.DenyPermission("resourcemanager.projects.getIamPolicy", true)
		report := f.checkEmptyProject()
		equal(f, "granted", len(namesWith(report, driver.Granted)), len(report.Permissions))
	})
}

func TestAnotherProjectsResourceGetsNoGrantOnThisProject(t *testing.T) {
	f := parallel(t)
	f.patchSpec(`{"disks": [{"boot": true, "image": "global/images/linux", "storagePool": "projects/other/zones/europe-west3-a/storagePools/fast"}]}`)
	f.cloud.DenyPermission("compute.storagePools.use", true)
	report := f.checkEmptyProject()
	equal(f, "denied", namesWith(report, driver.Denied), []string{"compute.storagePools.use"})
	equal(f, "grant", report.Grant, "")
}
