package azure_test

import (
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/gardener/machine-controller-manager/pkg/apis/machine/v1alpha1"
	mcm "github.com/gardener/machine-controller-manager/pkg/util/provider/driver"

	"github.com/mcm-driver/mcm-driver/pkg/driver"
	"github.com/mcm-driver/mcm-driver/pkg/providers/azure"
	"github.com/mcm-driver/mcm-driver/pkg/settings"
	"github.com/mcm-driver/mcm-driver/pkg/tags"
	"github.com/mcm-driver/mcm-driver/test/fieldtable"
	"github.com/mcm-driver/mcm-driver/test/sim"
	"github.com/mcm-driver/mcm-driver/test/sim/azuresim"
)

const (
	updateVM    = "VirtualMachines.Update"
	diagnostics = settings.BootDiagnostics
	reservation = settings.CapacityReservationGroup
)

var (
	spare         = azuresim.ReservationGroupID("Spare")
	diagnosticsOn = kv{diagnostics: "true"}
	bothSettings  = kv{diagnostics: "true", reservation: spare}
)

// setupSettings is setup for a test in which nothing may disturb a VM or one of its operations.
func setupSettings(t *testing.T) *fixture {
	f := setup(t)
	t.Cleanup(f.wantUndisturbed)
	return f
}

func (f *fixture) wantUndisturbed() {
	f.equal("disruptions", f.world.Disruptions(), []string(nil))
	f.equal("preemptions", f.cloud.Preemptions(), 0)
}

func (f *fixture) effective(values kv) (*v1alpha1.MachineClass, []settings.Want) {
	spec, err := f.provider.EffectiveSpec(f.class.ProviderSpec.Raw, values)
	f.must(err)
	class := f.class.DeepCopy()
	class.ProviderSpec.Raw = spec.Raw
	return class, spec.Wants
}

// subject asks for the whole effective spec, and for these identities to be gone.
func (f *fixture) subject(name string, values kv, dropped ...string) driver.SettingsSubject {
	class, wants := f.effective(values)
	for _, entry := range dropped {
		field := settings.Field{Path: "properties.identityID", Item: strings.ToLower(azuresim.IdentityID(entry))}
		wants = append(wants, settings.Want{Field: field, Way: settings.InPlace, Shared: true, Remove: true})
	}
	return driver.SettingsSubject{Subject: driver.Subject{Name: name, Class: class}, Wants: wants}
}

func (f *fixture) settingsAccount() driver.SettingsAccount {
	account, err := f.provider.SettingsAccount(f.class, f.secret, time.Minute)
	f.must(err)
	return account
}

func (f *fixture) readSettings(subjects ...driver.SettingsSubject) []driver.SettingsReading {
	return f.settingsAccount().ReadSettings(f.Context(), subjects)
}

func differs(want settings.Want, have settings.Have) bool {
	return have.Absent != want.Remove || have.Value != want.Value
}

// unsettled returns the fields that differ or are changing, by their names without "properties.".
func (f *fixture) unsettled(s driver.SettingsSubject) map[string]settings.Have {
	f.Helper()
	reading, found := f.readSettings(s)[0], map[string]settings.Have{}
	f.must(reading.Err)
	for i, have := range reading.Haves {
		if f.must(have.Err); differs(s.Wants[i], have) || have.Changing {
			found[strings.TrimPrefix(s.Wants[i].String(), "properties.")] = have
		}
	}
	return found
}

func (f *fixture) wantSettled(s driver.SettingsSubject) {
	f.Helper()
	f.equal("unsettled fields", f.unsettled(s), map[string]settings.Have{})
}

// changeOf reads a machine, and returns the request that carries all of its fields that can change.
func (f *fixture) changeOf(s driver.SettingsSubject) driver.SettingsChange {
	f.Helper()
	reading, change := f.readSettings(s)[0], driver.SettingsChange{Subject: s.Subject}
	f.must(reading.Err)
	for i, have := range reading.Haves {
		if have.Call.API != "" {
			change.Call = have.Call
			change.Writes = append(change.Writes, settings.Write{Want: s.Wants[i], Old: have.Value, Differs: differs(s.Wants[i], have)})
		}
	}
	return change
}

func (f *fixture) send(change driver.SettingsChange) (done bool, _ error) {
	return f.settingsAccount().ChangeSettings(f.Context(), change)
}

func (f *fixture) mend(s driver.SettingsSubject) {
	f.Helper()
	_, err := f.send(f.changeOf(s))
	f.must(err)
	f.wantSettled(s)
}

func (f *fixture) setIdentity(name string) {
	f.set("properties.identityID", `"`+azuresim.IdentityID(name)+`"`)
}

func (f *fixture) inScaleSet() {
	f.set("properties.zone", "null")
	f.set("properties.machineSet", `{"kind":"vmo","id":"`+shared+`Microsoft.Compute/virtualMachineScaleSets/set"}`)
}

func TestEveryFieldIsInOneDocumentedRow(t *testing.T) {
	if faults := fieldtable.Faults(azure.SettingsTable); faults != nil {
		t.Error(faults)
	}
	page, err := os.ReadFile("../../../docs/reference/azure.md")
	if table := fieldtable.Markdown(azure.SettingsTable); err != nil || !strings.Contains(string(page), "\n\n"+table+"\n") {
		t.Errorf("docs/reference/azure.md lacks this table (%v):\n%s", err, table)
	}
}

func TestANewVMDoesNotDifferFromItsClass(t *testing.T) {
	t.Parallel()
	for name, choose := range map[string]func(*fixture){
		"gardener":         func(f *fixture) { f.loadExample("gardener.yaml") },
		"all fields":       func(f *fixture) { f.loadExample("all-fields.yaml") },
		"availability set": func(f *fixture) { f.class = f.everyFeature()[0] },
		"scale set":        func(f *fixture) { f.class = f.everyFeature()[1] },
		"defaults": func(f *fixture) {
			f.set("location", `"North Europe"`)
			f.set("properties.osProfile", `{"adminUsername":"core","linuxConfiguration":{"ssh":{"publicKeys":{"keyData":"k"}}}}`)
			f.set("properties.storageProfile.osDisk", `{"createOption":"FromImage","diskSizeGB":30}`)
		},
	} {
		t.Run(name, func(t *testing.T) {
			f := setupSettings(t)
			choose(f)
			f.must(f.create(newMachine("ours", nil)))
			f.adopt("upstream", nil)
			f.wantSettled(f.subject("ours", nil))
			f.wantSettled(f.subject("upstream", nil))

			// Settings are sent at launch, and the rest of the class survives them.
			plain := f.subject("laid-over", nil)
			s := f.subject("laid-over", bothSettings)
			f.class = s.Class
			f.must(f.create(newMachine("laid-over", nil)))
			f.wantSettled(s)
			plain.Wants = slices.DeleteFunc(plain.Wants, func(want settings.Want) bool { return want.Way == settings.InPlace })
			f.wantSettled(plain)
			f.equal("diagnostics", f.cloud.Setting("laid-over", diagnostics), "true")
			f.equal("has the group", f.cloud.Setting("laid-over", reservation) == spare, name != "availability set")
		})
	}
}

func TestAnEditedClassShowsWhatNeedsAReplacement(t *testing.T) {
	t.Parallel()
	const storage, disk = "properties.storageProfile.", `[{"lun":%d,"name":%q,"diskSizeGB":%d,"storageAccountType":%q,"caching":%q}]`
	for _, c := range []struct {
		path, value string
		want        kv
	}{
		{"location", `"westus"`, kv{"location": "northeurope"}},
		{"subnetInfo.subnetName", `"other"`, kv{"subnetInfo": cluster + "/" + cluster + "/" + cluster + "-nodes"}},
		{"properties.zone", `2`, kv{"zone": "1"}},
		{"properties.machineSet", `{"kind":"vmo","id":"set"}`, kv{"virtualMachineScaleSet": ""}},
		{"properties.availabilitySet.id", `"set"`, kv{"availabilitySet": ""}},
		{"properties.hardwareProfile.vmSize", `"Standard_D8s_v5"`, kv{"hardwareProfile": "Standard_D4s_v5"}},
		{"properties.hardwareProfile.vmSize", `"standard_d4s_v5"`, kv{}},
		{"properties.osProfile.adminUsername", `"root"`, kv{"osProfile.adminUsername": "core"}},
		{"properties.securityProfile", `{"securityType":"TrustedLaunch","uefiSettings":{"vtpmEnabled":true,"secureBootEnabled":false}}`,
			kv{"securityProfile.securityType": "", "securityProfile.uefiSettings.vtpmEnabled": "false"}},
		{storage + "diskControllerType", `"NVMe"`, kv{"storageProfile.diskControllerType": "SCSI"}},
		{storage + "osDisk.caching", `"ReadOnly"`, kv{"storageProfile.osDisk.caching": "None"}},
		{storage + "osDisk.diskSizeGB", `51`, kv{"storageProfile.osDisk.diskSizeGB": "50"}},
		{storage + "osDisk.diskSizeGB", `49`, kv{}},
		{storage + "osDisk.managedDisk", `{"storageAccountType":"Premium_LRS","securityProfile":{"securityEncryptionType":"VMGuestStateOnly"}}`,
			kv{"storageProfile.osDisk.managedDisk.storageAccountType": "StandardSSD_LRS", "storageProfile.osDisk.managedDisk.securityProfile": ""}},
		{storage + "dataDisks", fmt.Sprintf(disk, 0, "cache", 200, "Standard_LRS", "ReadOnly"), kv{"storageProfile.dataDisks.diskSizeGB[lun 0]": "100",
			"storageProfile.dataDisks.storageAccountType[lun 0]": "Premium_LRS", "storageProfile.dataDisks.caching[lun 0]": "None"}},
		// A volume holds this LUN.
		{storage + "dataDisks", fmt.Sprintf(disk, 1, "new", 8, "", ""), kv{"storageProfile.dataDisks.diskSizeGB[lun 1]": ""}},
		// Gardener rewrites these.
		{storage + "dataDisks", fmt.Sprintf(disk, 0, "renamed", 100, "Premium_LRS", "None"), kv{}},
		{storage + "imageReference", `{"id":"other"}`, kv{}},
		{"properties.networkProfile.acceleratedNetworking", `false`, kv{}},
		{"properties.osProfile.linuxConfiguration.ssh.publicKeys.keyData", `"rotated"`, kv{}},
	} {
		t.Run(c.path, func(t *testing.T) {
			f := setupSettings(t)
			f.adopt("vm", nil)
			f.cloud.AttachVolume("vm")
			f.set(c.path, c.value)
			got := kv{}
			for name, have := range f.unsettled(f.subject("vm", nil)) {
				got[name] = have.Value
				f.equal("call for "+name, have.Call, settings.Call{})
			}
			f.equal("differences", got, c.want)
		})
	}
}

func TestADeallocatedVMHasNoDifferentDisks(t *testing.T) {
	f := setupSettings(t)
	f.adopt("vm", nil)
	f.cloud.EditVM("vm", func(vm *azuresim.VM) { vm.PowerState = "deallocated" })
	f.wantSettled(f.subject("vm", nil))
}

func TestAllChangesGoInOnePatchThatHoldsNothingElse(t *testing.T) {
	f := setupSettings(t)
	f.setIdentity("old")
	f.adopt("vm", nil)
	f.cloud.AttachVolume("vm")
	f.setIdentity("new")
	f.set("properties.diagnosticsProfile.storageURI", `"https://logs.example.invalid"`)
	f.set("properties.hardwareProfile.vmSize", `"Standard_D8s_v5"`)
	s := f.subject("vm", bothSettings, "old")
	change := f.changeOf(s)
	f.world.ResetCounts()
	done, err := f.send(change)
	f.must(err)
	f.equal("done before a read has shown it", done, false)
	f.wantCalls("calls", map[string]int{"VirtualMachines.Get": 1, updateVM: 1})

	request, body := f.cloud.LastRequest(updateVM, "vm"), kv{}
	var decoded any
	f.must(json.Unmarshal([]byte(strings.ToLower(string(request.Body))), &decoded))
	flatten(body, "", decoded)
	f.equal("body", body, kv{
		"identity.type": "userassigned",
		"identity.userassignedidentities." + strings.ToLower(azuresim.IdentityID("old")): "null",
		"identity.userassignedidentities." + strings.ToLower(azuresim.IdentityID("new")): "{}",
		"properties.diagnosticsprofile.bootdiagnostics.enabled":                          "true",
		"properties.diagnosticsprofile.bootdiagnostics.storageuri":                       "https://logs.example.invalid",
		"properties.capacityreservation.capacityreservationgroup.id":                     strings.ToLower(spare),
	})
	f.equal("has If-Match", request.Header.Get("If-Match") != "", true)
	f.equal("left", f.unsettled(s), map[string]settings.Have{"hardwareProfile": {Value: "Standard_D4s_v5"}})
	f.equal("identities", f.cloud.Entries("vm"), []string{"new"})

	done, err = f.send(change)
	f.must(err)
	f.equal("done, once it is in place", done, true)
	change.Writes = []settings.Write{{Want: s.Wants[slices.IndexFunc(s.Wants, func(w settings.Want) bool { return w.Path == "properties.hardwareProfile" })], Differs: true}}
	_, err = f.send(change)
	f.wantFailure(err, driver.NeedsReplacement, "hardwareProfile")
	f.equal("accepted requests", len(f.world.SettingChanges()), 1)
}

func TestDiagnosticsFollowTheClassesStorage(t *testing.T) {
	f := setupSettings(t)
	f.set("properties.diagnosticsProfile", `{"enabled":true,"storageURI":"https://old.example.invalid/"}`)
	f.adopt("vm", nil)
	f.set("properties.diagnosticsProfile.storageURI", `"https://old.example.invalid"`)
	f.wantSettled(f.subject("vm", nil))
	f.set("properties.diagnosticsProfile.storageURI", `"https://new.example.invalid/"`)
	f.mend(f.subject("vm", nil))
	f.equal("storage", f.cloud.DiagnosticsStorage("vm"), "https://new.example.invalid/")
	f.mend(f.subject("vm", kv{diagnostics: "false"}))
	f.equal("diagnostics", f.cloud.Setting("vm", diagnostics), "false")
	// The VM still shows the account, which the class no longer names.
	f.set("properties.diagnosticsProfile", "null")
	f.mend(f.subject("vm", diagnosticsOn))
	f.equal("storage", f.cloud.DiagnosticsStorage("vm"), "")
}

func TestOtherWritersIdentitiesStay(t *testing.T) {
	t.Parallel()
	for _, system := range []bool{false, true} {
		for _, foreign := range [][]string{nil, {"agent"}} {
			for _, next := range [][]string{nil, {"new"}} {
				t.Run(fmt.Sprint(system, foreign, next), func(t *testing.T) {
					f := setupSettings(t)
					f.setIdentity("Old")
					f.adopt("vm", nil)
					f.class.ProviderSpec.Raw = f.cloud.SettingsSpec(cluster, next...)
					// They come after the read on which the request is built.
					f.before(updateVM, sim.None, func() {
						if system {
							f.cloud.AddSystemIdentity("vm")
						}
						for _, name := range foreign {
							f.cloud.PutEntry("vm", name, true)
						}
					})
					f.mend(f.subject("vm", nil, "old"))
					f.equal("identities", f.cloud.Entries("vm"), slices.Concat(foreign, next))
					f.equal("accepted requests", len(f.world.SettingChanges()), 1)
				})
			}
		}
	}
}

func TestOnlyAZonalVMJoinsAReservationAndNoneLeavesOne(t *testing.T) {
	f := setupSettings(t)
	f.adopt("zonal", nil)
	f.adopt("raced", nil)
	f.mend(f.subject("zonal", kv{reservation: spare}))
	other := f.unsettled(f.subject("zonal", kv{reservation: azuresim.ReservationGroupID("other")}))["capacityReservation"]
	f.contains(other.Cannot, "cannot leave")
	f.equal("call", other.Call, settings.Call{})

	change := f.changeOf(f.subject("raced", bothSettings))
	f.cloud.PutSetting("raced", reservation, azuresim.ReservationGroupID("theirs"))
	_, err := f.send(change)
	f.wantFailure(err, driver.NeedsReplacement, "cannot leave")

	f.inScaleSet()
	f.adopt("regional", nil)
	f.contains(f.unsettled(f.subject("regional", bothSettings))["capacityReservation"].Cannot, "without a zone")
	_, err = f.send(f.changeOf(f.subject("regional", bothSettings)))
	f.must(err)
	f.equal("diagnostics", f.cloud.Setting("regional", diagnostics), "true")

	f.set("properties.machineSet.kind", `"availabilityset"`)
	spec, err := f.provider.EffectiveSpec(f.class.ProviderSpec.Raw, kv{reservation: spare})
	f.must(err)
	f.contains(spec.Unfit[reservation], "availability set")
	f.equal("spec", spec.Raw, f.class.ProviderSpec.Raw)
}

func TestRefusalsOfAnUpdate(t *testing.T) {
	t.Parallel()
	for name, c := range map[string]struct {
		failure azuresim.Failure
		want    driver.Reason
		tries   int
	}{
		"a value":           {failure(400, "InvalidParameter", "bad"), driver.InvalidSetting, 1},
		"no such group":     {failure(404, "NotFound", "The capacity reservation group was not found."), driver.InvalidSetting, 1},
		"no such identity":  {failure(404, "FailedIdentityOperation", "not found"), driver.InvalidSetting, 1},
		"no room":           {failure(409, "ZonalAllocationFailed", "full"), driver.InvalidSetting, 1},
		"only when stopped": {failure(409, "OperationNotAllowed", "The capacity reservation needs a deallocated VM."), driver.NeedsReplacement, 1},
		"a policy":          {failure(403, "RequestDisallowedByPolicy", "identity"), driver.PolicyDenied, 1},
		"a linked scope":    {failure(403, "LinkedAuthorizationFailed", "capacityReservationGroups/deploy/action"), driver.PermissionDenied, 1},
		"a lock":            {failure(409, "ScopeLocked", "locked"), driver.CloudError, 1},
		"busy":              {failure(409, "AnotherOperationInProgress", "busy"), driver.Pending, 1},
		"this VM's bucket":  {azuresim.EmptyBucket("UpdateVMResource"), driver.Pending, 1},
		"always changing":   {failure(412, "PreconditionFailed", "changed"), driver.Pending, 6},
		"a server error":    {failure(500, "InternalServerError", "Diagnostic information"), "", 1},
	} {
		t.Run(name, func(t *testing.T) {
			f := setupSettings(t)
			f.fleet(2, nil)
			f.cloud.FailOn(updateVM, "vm0000", c.failure)
			_, err := f.send(f.changeOf(f.subject("vm0000", bothSettings)))
			f.wantFailure(err, c.want)
			f.equal("tries", f.calls(updateVM), c.tries)
			blamed := slices.Equal(driver.AsError(err).Culprits, []string{"properties.capacityReservation"})
			f.equal("the reservation is blamed", blamed, strings.Contains(c.failure.Message, "eservation"))
			f.mend(f.subject("vm0001", bothSettings))
		})
	}
}

func TestAnUpdateWhoseReplyIsLostIsNotRepeated(t *testing.T) {
	t.Parallel()
	for _, fault := range []sim.Fault{sim.LostReply, sim.LateWrite} {
		t.Run(fmt.Sprint(fault), func(t *testing.T) {
			f := setupSettings(t)
			f.adopt("vm", nil)
			s := f.subject("vm", diagnosticsOn)
			change := f.changeOf(s)
			f.once(updateVM, fault)
			_, err := f.send(change)
			f.wantUnknown(err)
			f.equal("requests", f.calls(updateVM), 1)
			_, err = f.send(change)
			f.must(err)
			f.world.Land()
			f.wantSettled(s)
			f.equal("accepted requests", len(f.world.SettingChanges()), 1)
		})
	}
}

func TestAnUpdateIsChangingUntilItEndsAndALaggingListCausesNoWrite(t *testing.T) {
	inVirtualTime(t, func(f *fixture) {
		f.world.SetSettingTimes(sim.SettingTimes{Busy: time.Minute, Lag: 2 * time.Minute})
		var subjects []driver.SettingsSubject
		for _, m := range f.fleet(8, nil) {
			subjects = append(subjects, f.subject(m.Name, diagnosticsOn))
		}
		change := f.changeOf(subjects[0])
		_, err := f.send(change)
		f.must(err)
		// In a settled subject the update is taken for someone else's, such as a disk's attachment.
		f.wantSettled(subjects[0])
		subjects[0].Unsettled = true
		have := f.unsettled(subjects[0])["diagnosticsProfile.enabled"]
		f.equal("shown early", have, settings.Have{Value: "true", Changing: true, Call: change.Call})
		_, err = f.send(change)
		f.wantFailure(err, driver.Pending)

		time.Sleep(time.Minute)
		f.wantSettled(subjects[0])
		f.equal("the list's value", f.readSettings(subjects...)[0].Haves[0].Value, "false")
		done, err := f.send(change)
		f.must(err)
		f.equal("done", done, true)
		f.equal("requests", f.calls(updateVM), 1)
		f.wantUndisturbed()
	})
}

func TestAFailedUpdateDoesNotReadAsDone(t *testing.T) {
	t.Parallel()
	for _, undo := range []bool{false, true} {
		for code, reason := range map[string]driver.Reason{"ZonalAllocationFailed": driver.InvalidSetting, "InternalExecutionError": ""} {
			t.Run(fmt.Sprint(undo, code), func(t *testing.T) {
				f := setupSettings(t)
				f.cloud.UndoFailedUpdates(undo)
				f.setIdentity("old")
				f.adopt("vm", nil)
				f.setIdentity("new")
				s := f.subject("vm", bothSettings, "old")
				f.cloud.Fail(updateVM, failure(200, code, "no"))
				done, err := f.send(f.changeOf(s))
				f.must(err)
				f.equal("done", done, false)
				f.equal("fields that differ", len(f.unsettled(s)), 4)
				_, err = f.send(f.changeOf(s))
				f.wantFailure(err, reason, code)

				f.cloud.Fail(updateVM, azuresim.Failure{})
				done, err = f.send(f.changeOf(s))
				f.must(err)
				f.equal("done", done, true)
				f.wantSettled(s)
				f.equal("group", f.cloud.Setting("vm", reservation), spare)
				f.equal("identities", f.cloud.Entries("vm"), []string{"new"})
			})
		}
	}
}

func TestAFailedAttachCastsDoubtOnlyOnARecentChange(t *testing.T) {
	f := setupSettings(t)
	f.adopt("vm", nil)
	s := f.subject("vm", diagnosticsOn)
	f.mend(s)
	f.cloud.EditVM("vm", func(vm *azuresim.VM) {
		vm.ProvisioningState, vm.Failure = "Failed", failure(0, "AttachDiskWhileBeingDetached", "no")
	})
	f.wantSettled(s)
	s.Unsettled = true
	f.contains(f.unsettled(s)["diagnosticsProfile.enabled"].Value, "last update failed")
}

func TestAnAttachThatBeginsAfterTheReadIsNotPreempted(t *testing.T) {
	f := setupSettings(t)
	f.adopt("vm", nil)
	f.before(updateVM, sim.None, func() {
		f.cloud.AttachVolume("vm")
		f.cloud.EditVM("vm", func(vm *azuresim.VM) { vm.ProvisioningState = "Updating" })
	})
	s := f.subject("vm", diagnosticsOn)
	_, err := f.send(f.changeOf(s))
	f.wantFailure(err, driver.Pending, "another operation")
	f.cloud.EditVM("vm", func(vm *azuresim.VM) { vm.ProvisioningState = "Succeeded" })
	f.mend(s)
	f.equal("volumes", f.observe("vm").ForeignVolumes, 1)
}

func TestTagsAndSettingsTakeTurnsOnOneVM(t *testing.T) {
	t.Parallel()
	for _, tagsAPI := range []bool{true, false} {
		for _, tagsFirst := range []bool{true, false} {
			t.Run(fmt.Sprint(tagsAPI, tagsFirst), func(t *testing.T) {
				inVirtualTime(t, func(f *fixture) {
					f.world.SetSettingTimes(sim.SettingTimes{Busy: 30 * time.Second})
					f.cloud.DenyTagsAPI(!tagsAPI)
					f.adopt("vm", nil)
					tagChange, change := f.change("vm", vm, blue, nil), f.changeOf(f.subject("vm", diagnosticsOn))
					writes := []func() error{
						func() error { _, err := f.write(tagChange); return err },
						func() error { _, err := f.send(change); return err },
					}
					if !tagsFirst {
						slices.Reverse(writes)
					}
					// The second write starts between the first one's read and its request.
					var second sync.WaitGroup
					f.afterCalls("VirtualMachines.Get", 1, func() {
						second.Go(func() { _ = writes[1]() })
						time.Sleep(time.Second)
					})
					f.must(writes[0]())
					second.Wait()
					time.Sleep(time.Minute)
					f.must(writes[1]())
					time.Sleep(time.Minute)
					f.equal("tag", f.world.Resources("vm")[vm].Tags["team"], "blue")
					f.equal("diagnostics", f.cloud.Setting("vm", diagnostics), "true")
					f.equal("accepted requests", len(f.world.SettingChanges()), 1)
					f.wantUndisturbed()
				})
			})
		}
	}
}

func TestReadingSettingsListsOnlyWhatIsWanted(t *testing.T) {
	f := setupSettings(t)
	whole := f.subject("", diagnosticsOn)
	var all, one []driver.SettingsSubject
	for _, m := range f.fleet(1000, nil) {
		s := whole
		s.Name = m.Name
		all = append(all, s)
		s.Wants = s.Wants[:1]
		one = append(one, s)
	}
	f.readSettings(one...)
	f.wantCalls("a setting", map[string]int{"VirtualMachines.List": 20})
	f.readSettings(all...)
	f.wantCalls("the whole class", map[string]int{"VirtualMachines.List": 20, "NetworkInterfaces.List": 20})
}

func TestSettingsAreNotReadFromAVMThatIsGoneOrForeign(t *testing.T) {
	f := setupSettings(t)
	f.adopt("ours", nil)
	f.cloud.AddUpstreamVM("foreign", []byte(strings.ReplaceAll(string(f.class.ProviderSpec.Raw), "cluster-"+cluster, "cluster-other")))
	foreign := f.subject("foreign", diagnosticsOn)
	foreign.Wants = foreign.Wants[:1]
	readings := f.readSettings(f.subject("gone", diagnosticsOn), foreign)
	f.wantFailure(readings[0].Err, driver.VMNotFound)
	f.wantFailure(readings[1].Err, driver.IdentityChanged)

	f.cloud.Fail("NetworkInterfaces.Get", failure(403, "AuthorizationFailed", "no"))
	s := f.subject("ours", diagnosticsOn)
	for i, have := range f.readSettings(s)[0].Haves {
		f.equal(s.Wants[i].String()+" is unread", have.Err != nil, s.Wants[i].Path == "subnetInfo")
	}
}

func TestALaunchSaysWhetherASettingMayBeTheCause(t *testing.T) {
	t.Parallel()
	byPolicy := func(fields ...string) azuresim.Failure {
		return azuresim.Failure{Status: 403, Code: "RequestDisallowedByPolicy", Message: "no", PolicyFields: fields}
	}
	for name, c := range map[string]struct {
		values       kv
		failure      azuresim.Failure
		setting, tag bool
	}{
		"a refused value":           {values: bothSettings, setting: true},
		"no setting":                {failure: failure(400, "InvalidParameter", "capacityReservation")},
		"our own validation":        {values: kv{reservation: "nonsense"}, setting: true},
		"an unexplained refusal":    {bothSettings, failure(400, "InvalidParameter", "bad"), true, false},
		"no right to the group":     {bothSettings, failure(403, "LinkedAuthorizationFailed", "capacityReservationGroups/deploy/action"), true, false},
		"no right to the NIC":       {bothSettings, failure(403, "LinkedAuthorizationFailed", "networkInterfaces/join/action"), false, false},
		"a full group":              {bothSettings, failure(200, "AllocationFailed", "The capacity reservation is full."), true, false},
		"a full zone":               {bothSettings, failure(200, "ZonalAllocationFailed", "full"), false, false},
		"a bad storage account":     {diagnosticsOn, failure(200, "StorageAccountNotFound", "no"), true, false},
		"a tag":                     {bothSettings, failure(400, "InvalidTagNameCharacters", "bad"), false, true},
		"a policy that says little": {bothSettings, byPolicy(), true, true},
		"a policy on tags":          {bothSettings, byPolicy("tags[team]"), false, true},
		"a policy on diagnostics":   {bothSettings, byPolicy("tags[team]", "Microsoft.Compute/virtualMachines/diagnosticsProfile.bootDiagnostics"), true, false},
	} {
		t.Run(name, func(t *testing.T) {
			f := setupSettings(t)
			if f.cloud.Fail(putVM, c.failure); c.failure.Status == 0 {
				f.world.RefuseSetting(reservation, spare)
			}
			class, _ := f.effective(c.values)
			_, err := f.provider.CreateMachine(f.Context(), &mcm.CreateMachineRequest{Machine: newMachine("vm", nil), MachineClass: class, Secret: f.secret},
				tags.NewPlan(f.provider.Rules(), tags.Request{}, tags.Class{}, tags.Operator{}).Launch("vm"))
			refusal, ok := errors.AsType[*driver.Error](err)
			if !ok {
				t.Fatalf("got %v", err)
			}
			f.equal("SettingRefusal and TagRefusal", []bool{refusal.SettingRefusal, refusal.TagRefusal}, []bool{c.setting, c.tag})
			f.cloud.Fail(putVM, azuresim.Failure{})
			f.must(f.create(newMachine("vm", nil)))
			f.equal("resources", len(f.world.All()), 4)
		})
	}
}

func TestCheckDemandsPermissionsOnlyForTheFieldsThatChange(t *testing.T) {
	f := setupSettings(t)
	f.setIdentity("nodes")
	class, wants := f.effective(bothSettings)
	needed := func(wants ...settings.Want) (found []string) {
		check := f.provider.NewAccessCheck(f.secret)
		f.must(check.Add(driver.AccessPool{Class: class, Settings: wants}))
		report, err := check.Run(f.Context(), nil)
		f.must(err)
		for _, p := range report.Permissions {
			if slices.Contains(p.Uses, driver.ForSettings) {
				found = append(found, p.Name+" on "+p.Scope)
			}
		}
		return found
	}
	onVMs := []string{"Microsoft.Compute/virtualMachines/read on " + cluster, "Microsoft.Compute/virtualMachines/write on " + cluster}
	linked := []string{"Microsoft.ManagedIdentity/userAssignedIdentities/assign/action on " + azuresim.IdentityID("nodes"),
		"Microsoft.Compute/capacityReservationGroups/deploy/action on " + spare}
	f.equal("nothing asked", needed(), []string(nil))
	f.equal("diagnostics", needed(wants[0]), onVMs)
	f.equal("all", needed(wants[:3]...), slices.Concat(linked, onVMs))
	f.equal("writes", f.world.Counts().Of(sim.SettingWrite, sim.TagWrite, sim.Create), 0)

	// They are enough, and each is needed.
	f.class.ProviderSpec.Raw = f.cloud.SettingsSpec(cluster)
	f.adopt("vm", nil)
	f.setIdentity("nodes")
	change := f.changeOf(f.subject("vm", bothSettings))
	var actions []string
	for _, entry := range slices.Concat(linked, onVMs) {
		actions = append(actions, strings.Fields(entry)[0])
	}
	f.cloud.AssignRoles(azuresim.Role{Actions: actions})
	for _, action := range actions {
		f.cloud.DenyPermission(action, true)
		_, err := f.send(change)
		f.wantFailure(err, driver.PermissionDenied, action)
		f.cloud.DenyPermission(action, false)
	}
	_, err := f.send(change)
	f.must(err)
}
