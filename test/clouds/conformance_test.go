package clouds

import (
	"context"
	"crypto/rand"
	"errors"
	"maps"
	"slices"
	"strings"
	"testing"
	"time"

	mcm "github.com/gardener/machine-controller-manager/pkg/util/provider/driver"
	"github.com/gardener/machine-controller-manager/pkg/util/provider/machinecodes/codes"
	corev1 "k8s.io/api/core/v1"

	"github.com/mcm-driver/mcm-driver/pkg/driver"
	"github.com/mcm-driver/mcm-driver/pkg/driver/conformance"
	"github.com/mcm-driver/mcm-driver/pkg/tags"
)

func (c *cluster) conformanceConfig(address string) conformance.Config {
	volume := &corev1.PersistentVolumeSpec{}
	volume.CSI = &corev1.CSIPersistentVolumeSource{
		Driver:       kv{"aws": "ebs.csi.aws.com", "azure": "disk.csi.azure.com", "gcp": "pd.csi.storage.gke.io"}[c.account.name],
		VolumeHandle: "volume-1",
	}
	return conformance.Config{
		Address: address, Class: c.class, Secret: c.secret,
		Volumes:  map[string]*corev1.PersistentVolumeSpec{"volume-1": volume},
		Patience: time.Minute,
	}
}

func TestConformance(t *testing.T) {
	onEachCloud(t, func(t *testing.T, a *account) {
		c := a.newCluster(t, "shoot", 1)
		before := len(a.World().All())
		conformance.Run(t, c.conformanceConfig(serve(t, c.driver)))
		if left := a.World().All(); len(left) != before {
			t.Errorf("the cloud had %d resources, and now has %v", before, left)
		}
		c.wantTag(c.machines, "tier", "a")
	})
}

// broken is a sound driver with one flaw.
type broken struct {
	driver.Driver
	flaw string
}

// flaws maps each flaw to a check that must catch it, and to words of that check's error.
var flaws = map[string]struct{ check, words string }{
	"launches again":        {"a repeated create leaves one VM", "want the first VM"},
	"launches untagged":     {"a VM is born with its tags and then needs no write", "is absent"},
	"hides NotFound":        {"a machine without a VM is not found", "want one of [NotFound]"},
	"invents NotFound":      {"an empty Secret is refused", "GetMachineStatus"},
	"needs a providerID":    {"delete finds the VM by name", "ListMachines has"},
	"lists other IDs":       {"a repeated create leaves one VM", "ListMachines has"},
	"knows no volume":       {"volume IDs", "volume-1"},
	"writes unrecorded":     {"the record comes before a write", "want RecordNeeded"},
	"never removes":         {"tags are added, changed and removed in place", "to absent"},
	"only says so":          {"tags are added, changed and removed in place", "is absent"},
	"removes foreign tags":  {"a tag outside the record stays", `want "theirs"`},
	"overlooks a refusal":   {"a refusal loses no tag", "want InvalidTag"},
	"ignores the pause":     {"paused and contended tags are not written", "want Paused"},
	"writes during dry run": {"a tag outside the record stays", "dry run"},
}

func (b broken) CreateMachine(ctx context.Context, req *mcm.CreateMachineRequest) (*mcm.CreateMachineResponse, error) {
	if req.Machine != nil && b.flaw == "launches untagged" {
		req.Machine.Spec.NodeTemplateSpec.Annotations = nil
	}
	if req.Machine != nil && b.flaw == "launches again" {
		if _, err := b.Driver.GetMachineStatus(ctx, (*mcm.GetMachineStatusRequest)(req)); driver.CodeOf(err) != codes.NotFound {
			req.Machine.Name += strings.ToLower(rand.Text()[:4])
			req.Machine.UID += "2"
		}
	}
	return b.Driver.CreateMachine(ctx, req)
}

func (b broken) GetMachineStatus(ctx context.Context, req *mcm.GetMachineStatusRequest) (*mcm.GetMachineStatusResponse, error) {
	resp, err := b.Driver.GetMachineStatus(ctx, req)
	switch {
	case b.flaw == "hides NotFound" && driver.CodeOf(err) == codes.NotFound:
		err = errors.New("no such VM")
	case b.flaw == "invents NotFound" && resp == nil:
		err = driver.Errorf(codes.NotFound, "%v", err)
	}
	return resp, err
}

func (b broken) DeleteMachine(ctx context.Context, req *mcm.DeleteMachineRequest) (*mcm.DeleteMachineResponse, error) {
	if b.flaw == "needs a providerID" && req.Machine != nil && req.Machine.Spec.ProviderID == "" {
		return &mcm.DeleteMachineResponse{}, nil
	}
	return b.Driver.DeleteMachine(ctx, req)
}

func (b broken) ListMachines(ctx context.Context, req *mcm.ListMachinesRequest) (*mcm.ListMachinesResponse, error) {
	resp, err := b.Driver.ListMachines(ctx, req)
	if err == nil && b.flaw == "lists other IDs" {
		for id, name := range maps.Clone(resp.MachineList) {
			delete(resp.MachineList, id)
			resp.MachineList[strings.Replace(id, ":///", ":///x", 1)] = name
		}
	}
	return resp, err
}

func (b broken) GetVolumeIDs(ctx context.Context, req *mcm.GetVolumeIDsRequest) (*mcm.GetVolumeIDsResponse, error) {
	if b.flaw == "knows no volume" {
		req.PVSpecs = nil
	}
	return b.Driver.GetVolumeIDs(ctx, req)
}

func (b broken) UpdateMachine(ctx context.Context, req *driver.UpdateMachineRequest) (*driver.UpdateMachineResponse, error) {
	if req.Machine == nil || req.Machine.Spec.ProviderID == "" || req.DryRun && b.flaw != "writes during dry run" {
		return b.Driver.UpdateMachine(ctx, req)
	}
	if req.Machine.Annotations == nil {
		req.Machine.Annotations = kv{}
	}
	switch b.flaw {
	case "never removes":
		delete(req.Machine.Annotations, tags.RecordAnnotation)
	case "removes foreign tags":
		req.Machine.Annotations[tags.RecordAnnotation] = `{"vm":["conformance-a"]}`
	case "overlooks a refusal":
		delete(req.Machine.Spec.NodeTemplateSpec.Annotations, tags.MapAnnotation)
	case "ignores the pause":
		delete(req.Machine.Spec.NodeTemplateSpec.Annotations, tags.SyncAnnotation)
	case "writes during dry run":
		req.DryRun = false
	case "only says so":
		req.DryRun = true
	}
	resp, err := b.Driver.UpdateMachine(ctx, req)
	if err == nil && resp.Reason == driver.RecordNeeded && slices.Contains([]string{"writes unrecorded", "never removes", "removes foreign tags", "writes during dry run"}, b.flaw) {
		req.Machine.Annotations[tags.RecordAnnotation] = resp.Record
		if resp, err = b.Driver.UpdateMachine(ctx, req); err == nil && b.flaw == "never removes" {
			resp.Record = req.Machine.Annotations[tags.RecordAnnotation]
		}
	}
	if err == nil && b.flaw == "only says so" {
		resp.Reason = driver.Synced
	}
	return resp, err
}

func TestConformanceCatchesABrokenDriver(t *testing.T) {
	together(t, slices.Sorted(maps.Keys(flaws)), func(t *testing.T, flaw string) {
		c := newAccount(t, "aws", 100).newCluster(t, "shoot", 0)
		config := c.conformanceConfig(serve(t, broken{c.driver, flaw}))
		// The simulator does not lag.
		config.Patience = time.Nanosecond
		results, err := conformance.Check(t.Context(), config)
		if err != nil {
			t.Fatal(err)
		}
		want := flaws[flaw]
		result := results[slices.IndexFunc(results, func(r conformance.Result) bool { return r.Name == want.check })]
		if result.Err == nil || !strings.Contains(result.Err.Error(), want.words) {
			t.Errorf("%q gave %v, want the words %q", want.check, result.Err, want.words)
		}
		if left := c.World().All(); len(left) > 0 {
			t.Errorf("the failed checks left %v", left)
		}
	})
}
