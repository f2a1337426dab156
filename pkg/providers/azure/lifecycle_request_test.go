package azure_test

import (
	"crypto/rsa"
	"encoding/json"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/gardener/machine-controller-manager/pkg/apis/machine/v1alpha1"
	"github.com/gardener/machine-controller-manager/pkg/util/provider/machinecodes/codes"
	"golang.org/x/crypto/ssh"
	corev1 "k8s.io/api/core/v1"
	"sigs.k8s.io/yaml"
)

// loadExample takes the class and Secrets from a file, with credentials of the same kind that the simulator knows.
func (f *fixture) loadExample(name string) {
	text, err := os.ReadFile(filepath.Join("testdata", name))
	f.must(err)
	data := map[string][]byte{}
	for document := range strings.SplitSeq(string(text), "\n---\n") {
		var secret corev1.Secret
		f.must(yaml.Unmarshal([]byte(document), &secret))
		for key, value := range secret.StringData {
			data[key] = []byte(value)
		}
		if secret.Kind == "MachineClass" {
			f.class = &v1alpha1.MachineClass{}
			f.must(yaml.Unmarshal([]byte(document), f.class))
		}
	}
	if data["clientSecret"] != nil {
		data["clientSecret"] = f.secret.Data["clientSecret"]
	} else {
		file := f.tokenFile()
		data["workloadIdentityTokenFile"] = []byte(file)
		f.start(file)
	}
	f.secret.Data = data
}

func (f *fixture) tokenFile() string {
	file := filepath.Join(f.TempDir(), "token")
	f.must(os.WriteFile(file, []byte(f.cloud.FederatedToken()), 0o600))
	return file
}

// sent returns the member at a dotted path of the last request, or the whole body.
func (f *fixture) sent(action, name, path string) (member any) {
	f.Helper()
	f.must(json.Unmarshal(f.cloud.LastRequest(action, name).Body, &member))
	for _, step := range strings.FieldsFunc(path, func(r rune) bool { return r == '.' }) {
		member = member.(map[string]any)[step]
	}
	return member
}

func (f *fixture) parse(text string) (parsed any) {
	f.Helper()
	f.must(yaml.Unmarshal([]byte(text), &parsed))
	return parsed
}

func TestFieldsThatTheExamplesLeaveOut(t *testing.T) {
	t.Parallel()
	const image = "properties.storageProfile.imageReference"
	for name, c := range map[string]struct{ path, value, sentAt, want string }{
		"availability set":         {"properties.availabilitySet", `{"id":"/a"}`, "properties.availabilitySet", "id: /a"},
		"scale set":                {"properties.virtualMachineScaleSet", `{"id":"/s"}`, "properties.virtualMachineScaleSet", "id: /s"},
		"machineSet as a set":      {"properties.machineSet", `{"id":"/a","kind":"availabilityset"}`, "properties.availabilitySet", "id: /a"},
		"machineSet as vmo":        {"properties.machineSet", `{"id":"/s","Kind":"vmo"}`, "properties.virtualMachineScaleSet", "id: /s"},
		"image ID":                 {image, `{"id":"/i"}`, image, "id: /i"},
		"community image":          {image, `{"communityGalleryImageID":"/c"}`, image, "communityGalleryImageId: /c"},
		"shared image":             {image, `{"sharedGalleryImageID":"/g"}`, image, "sharedGalleryImageId: /g"},
		"image without a plan":     {image, `{"urn":"free:a:b:1"}`, "plan", "null"},
		"managed boot diagnostics": {"properties.diagnosticsProfile", `{"enabled":true}`, "properties.diagnosticsProfile", "bootDiagnostics: {enabled: true}"},
		"no volume type":           {"properties.storageProfile.osDisk.managedDisk", `null`, "properties.storageProfile.osDisk.managedDisk", "{}"},
	} {
		t.Run(name, func(t *testing.T) {
			f := setup(t)
			f.set(c.path, c.value)
			if strings.HasSuffix(c.path, "Set") {
				f.set("properties.zone", "null")
			}
			f.must(f.create(newMachine("vm", nil)))
			f.equal(c.sentAt, f.sent("VirtualMachines.Create", "vm", c.sentAt), f.parse(c.want))
		})
	}
}

func TestThrowawaySSHKeyIsSentOnce(t *testing.T) {
	f := setup(t)
	f.set("properties.osProfile.linuxConfiguration.ssh.publicKeys.keyData", "null")
	f.must(f.create(newMachine("vm", nil)))
	sent := f.sent("VirtualMachines.Create", "vm", "properties.osProfile.linuxConfiguration.ssh.publicKeys").([]any)[0].(map[string]any)
	key, _, _, _, err := ssh.ParseAuthorizedKey([]byte(sent["keyData"].(string)))
	f.must(err)
	f.equal("bits", key.(ssh.CryptoPublicKey).CryptoPublicKey().(*rsa.PublicKey).N.BitLen(), 4096)

	f.must(f.create(newMachine("vm", nil)))
	f.equal("PUTs", f.calls("VirtualMachines.Create"), 1)
	f.must(f.create(newMachine("next", nil)))
	f.equal("the next VM's key", f.sent("VirtualMachines.Create", "next", "properties.osProfile.linuxConfiguration.ssh.publicKeys"), []any{sent})
}

func TestMarketplaceTermsAreAcceptedOnce(t *testing.T) {
	f := setup(t)
	f.must(f.create(newMachine("skipped", nil)))
	f.equal("lookups with the skip flag", f.calls("Images.Get")+f.calls("Agreements.Get"), 0)

	f.set("properties.storageProfile.imageReference", `{"urn":"corp:linux:stable:1"}`)
	f.must(f.create(newMachine("first", nil)))
	f.must(f.create(newMachine("second", nil)))
	f.equal("lookups and acceptances", []int{f.calls("Images.Get"), f.calls("Agreements.Get"), f.calls("Agreements.Create")}, []int{1, 1, 1})

	f.cloud.Fail(putVM, failure(400, "MarketplacePurchaseEligibilityFailed", "not accepted"))
	f.wantError(f.create(newMachine("third", nil)), codes.Internal)
	f.cloud.Fail(putVM, noFailure)
	f.must(f.create(newMachine("third", nil)))
	f.equal("lookups of the terms after a refusal", f.calls("Agreements.Get"), 2)
}
