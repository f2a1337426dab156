package azure_test

import (
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/gardener/machine-controller-manager/pkg/util/provider/machinecodes/codes"

	"github.com/mcm-driver/mcm-driver/pkg/driver"
	"github.com/mcm-driver/mcm-driver/test/sim"
)

func TestBadLaunchFieldsAreNamedAndBlockNoDeletion(t *testing.T) {
	t.Parallel()
	const storage = "properties.storageProfile."
	for _, c := range []struct{ path, value, words string }{
		{"tags", `{"kubernetes.io-role-node":"1"}`, "kubernetes.io-cluster-"},
		{"tags", `{"` + clusterKey + `":"1"}`, "kubernetes.io-role-"},
		{"subnetInfo.vnetName", `" "`, "subnetInfo.vnetName"},
		{"subnetInfo.subnetName", `null`, "subnetInfo.subnetName"},
		{"subnetInfo.vnetResourceGroup", `".."`, "subnetInfo.vnetResourceGroup"},
		{"properties.hardwareProfile.vmSize", `""`, "hardwareProfile.vmSize"},
		{"properties.osProfile.adminUsername", `""`, "osProfile.adminUsername"},
		{"properties.zone", `null`, "exactly one of zone"},
		{"properties.machineSet", `{"id":"/s","kind":"vmo"}`, "exactly one of zone"},
		{"properties.securityProfile.securityType", `"Standard"`, "securityProfile.securityType"},
		{"properties.capacityReservation.capacityReservationGroupID", `"/subscriptions/s/resourceGroups/g"`, "capacityReservationGroupID"},
		{storage + "imageReference", `{}`, "imageReference needs exactly one"},
		{storage + "imageReference.id", `"/i"`, "imageReference needs exactly one"},
		{storage + "imageReference.urn", `"a:b:c"`, "imageReference.urn"},
		{storage + "imageReference.urn", `"a: :c:d"`, "imageReference.urn"},
		{storage + "imageReference.urn", `"a:..:c:d"`, "the offer in"},
		{storage + "diskControllerType", `"IDE"`, "diskControllerType"},
		{storage + "osDisk.createOption", `""`, "osDisk.createOption"},
		{storage + "osDisk.diskSizeGB", `0`, "osDisk.diskSizeGB"},
		{storage + "osDisk.managedDisk.securityProfile.securityEncryptionType", `"NonPersistedTPM"`, "securityEncryptionType"},
		{storage + "dataDisks", `[{"lun":-1}]`, "dataDisks[0].lun"},
		{storage + "dataDisks", `[{},{}]`, "dataDisks[1].lun"},
		{storage + "dataDisks", `[{}]`, "dataDisks[0].diskSizeGB"},
		{storage + "dataDisks", `[{"diskSizeGB":1}]`, "dataDisks[0].storageAccountType"},
		{storage + "dataDisks", `[{"imageRef":{}}]`, "dataDisks[0].imageRef"},
	} {
		t.Run(c.words, func(t *testing.T) {
			f := setup(t)
			f.adopt("vm", nil)
			f.must(f.provider.CheckSpec(f.class.ProviderSpec.Raw))
			f.set(c.path, c.value)
			f.wantError(f.create(newMachine("new", nil)), codes.InvalidArgument, c.words)
			f.wantError(f.provider.CheckSpec(f.class.ProviderSpec.Raw), codes.InvalidArgument, c.words)
			f.equal("calls", f.world.Counts().Of(), 0)
			f.must(f.delete("vm"))
			f.equal("resources left", len(f.world.All()), 0)
		})
	}
}

func TestWhatEveryCallNeeds(t *testing.T) {
	t.Parallel()
	spec := func(path, value string) func(*fixture) { return func(f *fixture) { f.set(path, value) } }
	secret := func(key, value string) func(*fixture) { return func(f *fixture) { f.secret.Data[key] = []byte(value) } }
	for _, c := range []struct {
		words string
		spoil func(*fixture)
	}{
		{"providerSpec.location", spec("location", `""`)},
		{"providerSpec.resourceGroup", spec("resourceGroup", `null`)},
		{"providerSpec.resourceGroup", spec("resourceGroup", `".."`)},
		{"providerSpec.cloudConfiguration.name", spec("cloudConfiguration", `{}`)},
		{"providerSpec.properties.zone", spec("properties.zone", `"1"`)},
		{"providerSpec.tags", spec("tags", `{"cost-center":4711}`)},
		{"subscriptionID", secret("subscriptionID", " ")},
		{"tenantID", secret("tenantID", "")},
		{"tenantID", secret("tenantID", "a/b")},
		{"clientID", secret("clientID", "")},
		{"exactly one of clientSecret", secret("clientSecret", "")},
		{"exactly one of clientSecret", secret("workloadIdentityTokenFile", "/token")},
		{"--allow-token-files", func(f *fixture) {
			delete(f.secret.Data, "clientSecret")
			f.secret.Data["workloadIdentityTokenFile"] = []byte(f.tokenFile())
		}},
	} {
		t.Run(c.words, func(t *testing.T) {
			f := setup(t)
			c.spoil(f)
			_, updated := f.driver.UpdateMachine(f.Context(), &driver.UpdateMachineRequest{Machine: newMachine("vm", nil), MachineClass: f.class, Secret: f.secret})
			for _, err := range append(f.lifecycle(), updated) {
				f.wantError(err, codes.InvalidArgument, c.words)
			}
			f.equal("calls", f.world.Counts().Of(), 0)
		})
	}
}

func TestNothingSelectsAWholeGroup(t *testing.T) {
	f := setup(t)
	f.wantError(f.delete(".."), codes.InvalidArgument, "name")
	f.set("tags", `{}`)
	_, err := f.list()
	f.wantError(err, codes.InvalidArgument, "providerSpec.tags")
	f.equal("calls", f.world.Counts().Of(), 0)
}

func TestOnlyCreateNeedsUserData(t *testing.T) {
	f := setup(t)
	f.adopt("vm", nil)
	f.secret.Data["userData"] = []byte(strings.Repeat("x", 65536))
	f.wantError(f.create(newMachine("new", nil)), codes.InvalidArgument, "userData", "65535")
	delete(f.secret.Data, "userData")
	errs := f.lifecycle()
	f.wantError(errs[0], codes.InvalidArgument, "userData")
	f.equal("the other calls", errs[1:], []error{nil, nil, nil})
}

func TestUnknownFieldsAreWarnedAbout(t *testing.T) {
	f := setup(t)
	f.set("properties.storageProfile.osDisk.tier", `"P30"`)
	m := newMachine("vm", nil)
	f.must(f.create(m))
	f.contains(strings.Join(f.update(m).Warnings, "\n"), "providerSpec.properties.storageProfile.osDisk.tier")
}

func TestEachCloudHasItsOwnAudience(t *testing.T) {
	f := setup(t)
	f.adopt("vm", nil)
	f.secret.Data["azureClientSecret"] = append(f.secret.Data["clientSecret"], '\n')
	delete(f.secret.Data, "clientSecret")
	for configuration, audience := range map[string]string{
		`null`:                       "https://management.core.windows.net",
		`{"name":"AzureChina"}`:      "https://management.core.chinacloudapi.cn",
		`{"name":"AzureGovernment"}`: "https://management.core.usgovcloudapi.net",
	} {
		f.set("cloudConfiguration", configuration)
		_, err := f.status()
		f.must(err)
		f.contains(f.cloud.LastScope(), audience)
	}
}

func TestOneLoginServesAllCalls(t *testing.T) {
	f := setup(t)
	f.equal("errors", f.lifecycle(), []error{nil, nil, nil, nil})
	f.syncTogether(f.adopt("other", map[string]string{"team": "blue"}))
	f.equal("logins", f.calls("Token"), 1)
}

func TestRevokedCredentials(t *testing.T) {
	f := setup(t)
	m := f.adopt("vm", nil)
	f.syncTogether(m)
	f.cloud.RotateCredentials()
	f.wantReason(m, driver.PermissionDenied, "InvalidAuthenticationToken")

	f.start()
	first := f.wantReason(m, driver.PermissionDenied, "AADSTS7000215")
	f.equal("second message", f.update(m).Message, first.Message)
	_, err := f.status()
	f.wantError(err, codes.Internal, "AADSTS7000215")

	f.secret.Data = f.cloud.Secret()
	f.syncTogether(m)
}

func TestWrongTenantOrSubscriptionIsNotAMissingVM(t *testing.T) {
	t.Parallel()
	for key, words := range map[string]string{"tenantID": "AADSTS90002", "subscriptionID": "SubscriptionNotFound"} {
		t.Run(key, func(t *testing.T) {
			f := setup(t)
			m := f.adopt("vm", nil)
			f.secret.Data[key] = []byte("00000000-0000-0000-0000-000000000009")
			f.wantReason(m, driver.PermissionDenied, words)
			_, err := f.status()
			f.wantError(err, codes.Internal, words)
			f.wantError(f.delete("vm"), codes.Internal, words)
		})
	}
}

func TestTokenFileIsReadAtEachLogin(t *testing.T) {
	f := setup(t)
	file := filepath.Join(f.TempDir(), "token")
	f.start(file)
	delete(f.secret.Data, "clientSecret")
	f.secret.Data["workloadIdentityTokenFile"] = []byte(file)
	m := f.adopt("vm", nil)
	f.wantReason(m, driver.PermissionDenied, "workloadIdentityTokenFile", "no such file")
	f.equal("reads", f.world.Counts().Of(sim.Read), 0)

	f.must(os.WriteFile(file, []byte("outdated"), 0o600))
	f.wantReason(m, driver.PermissionDenied, "AADSTS700211")
	f.must(os.WriteFile(file, []byte(f.cloud.FederatedToken()+"\n"), 0o600))
	f.syncTogether(m)
}
