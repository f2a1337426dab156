package gcp_test

import (
	"net/http"
	"slices"
	"strings"
	"testing"

	"github.com/gardener/machine-controller-manager/pkg/apis/machine/v1alpha1"
	"github.com/gardener/machine-controller-manager/pkg/util/provider/machinecodes/codes"

	"github.com/mcm-driver/mcm-driver/pkg/driver"
	"github.com/mcm-driver/mcm-driver/test/sim"
	"github.com/mcm-driver/mcm-driver/test/sim/gcpsim"
)

const resourceManager = "cloudresourcemanager.googleapis.com"

// needEverything makes the class call for every permission.
func (f *fixture) needEverything() {
	f.patchSpec(`{"networkInterfaces": [{"subnetwork": "nodes"}], "disks": [{"boot": true, "labels": {"name": "demo"},
		"image": "projects/example-images/global/images/example-linux", "storagePool": "zones/europe-west3-a/storagePools/fast"}]}`)
}

// accessRequest names the machine node-a and a zonal and a regional volume, which it makes.
func (f *fixture) accessRequest() driver.AccessRequest {
	m := f.adopt("node-a", nil)
	return driver.AccessRequest{
		Secret: f.secret, Classes: []*v1alpha1.MachineClass{f.class},
		Machines: []driver.Subject{{Name: m.Name, ProviderID: m.Spec.ProviderID, Class: f.class}},
		Volumes:  f.volumeSubjects(f.volume(sim.Volume{Name: "pv-zonal"}), f.volume(sim.Volume{Name: "pv-regional", Regional: true})),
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
	return f.check(driver.AccessRequest{Secret: f.secret, Classes: []*v1alpha1.MachineClass{f.class}})
}

func namesWith(report *driver.AccessReport, result driver.Access) (names []string) {
	for _, p := range report.Permissions {
		if p.Access == result {
			names = append(names, p.Name)
		}
	}
	slices.Sort(names)
	return names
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
	req.Classes = append(req.Classes, f.class.DeepCopy(), second)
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
	}
	zonal, regional := f.volume(sim.Volume{Name: "pv-b", InTree: true}), f.volume(sim.Volume{Name: "pv-c", Regional: true})
	return f.tagVolumes("env: qa", zonal)["pv-b"].Reason == driver.Synced && f.tagVolumes("env: qa", regional)["pv-c"].Reason == driver.Synced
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
		f.cloud.DenyPermission(name, true)
		report := f.check(req)
		equal(f, "denied", strings.Join(namesWith(report, driver.Denied), " "), name)
		var uses []driver.Use
		if name != "" {
			uses = f.permission(report, name).Uses
			f.contains(report.Grant, "gcloud ", "--member=serviceAccount:mcm@")
		}
		for _, use := range []driver.Use{driver.ForLifecycle, driver.ForTagging, driver.ForVolumes} {
			// A zonal disk's write is done in its reply here, as in recordings, but Google does not promise that.
			if name != "compute.zoneOperations.get" || use != driver.ForVolumes {
				equal(f, "whether "+string(use)+" works", f.works(use), !slices.Contains(uses, use))
			}
		}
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
gcloud iam roles create mcm_driver_c4d21373 --project=$P --permissions=compute.disks.setLabels,compute.subnetworks.use
gcloud projects add-iam-policy-binding $P --member=$M --role=projects/$P/roles/mcm_driver_c4d21373`, "$M", member), "$P", f.cloud.Project()))
	})
}

func TestPermissionThatIsBoundToResourcesCountsAsGranted(t *testing.T) {
	f := parallel(t)
	for _, name := range []string{"compute.instances.delete", "compute.disks.setLabels", "compute.subnetworks.use", "iam.serviceAccounts.actAs"} {
		f.cloud.GrantOnResources(name)
	}
	req := f.accessRequest()
	req.Machines = append(f.subjects("node-gone"), req.Machines...)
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
	equal(f, "granted in an empty project", namesWith(f.checkEmptyProject(), driver.Granted),
		[]string{"compute.disks.list", "compute.instances.list", "compute.subnetworks.use"})
}

func TestProjectsGrantSaysNothingOfAnotherProjectsResource(t *testing.T) {
	f := parallel(t)
	f.cloud.DisableAPI("iam.googleapis.com")
	f.patchSpec(`{"serviceAccounts": [{"email": "nodes@other.iam.gserviceaccount.com"}],
		"disks": [{"boot": true, "image": "https://www.googleapis.com/compute/v1/projects/other/global/images/family/linux"}]}`)
	equal(f, "not testable", namesWith(f.checkEmptyProject(), driver.NotTestable), []string{"compute.images.useReadOnly", "iam.serviceAccounts.actAs"})
}

func TestFailedTestIsUnansweredAndNeverDenied(t *testing.T) {
	f := parallel(t)
	f.always(sim.ServerError, "projects.testIamPermissions", "resources.testIamPermissions", "serviceAccounts.testIamPermissions")
	report := f.checkEmptyProject()
	equal(f, "unanswered", len(namesWith(report, driver.Unanswered)), len(report.Permissions))
	equal(f, "grant", report.Grant, "")
}

func TestCheckReportsReadsThatGoogleRejectsOrAnswersWrongly(t *testing.T) {
	f := parallel(t)
	req := f.accessRequest()
	nowhere := f.class.DeepCopy()
	nowhere.ProviderSpec.Raw = f.patched(nowhere.ProviderSpec.Raw, `{"zone": "nowhere"}`)
	req.Classes = append(req.Classes, nowhere)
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
	req.Volumes = f.volumeSubjects(f.forged("pv-a", "projects/$P/zones/evil/disks/pv-a"), f.volume(sim.Volume{Name: "pv-rival", Cluster: "rival"}))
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
		_, err := f.driver.CheckAccess(f.Context(), driver.AccessRequest{Secret: f.secret, Classes: []*v1alpha1.MachineClass{f.class}})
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
