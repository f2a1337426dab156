package clouds

import (
	"cmp"
	"context"
	"crypto/rand"
	"errors"
	"maps"
	"slices"
	"strings"
	"testing"

	mcm "github.com/gardener/machine-controller-manager/pkg/util/provider/driver"
	"github.com/gardener/machine-controller-manager/pkg/util/provider/machinecodes/codes"

	"github.com/mcm-driver/mcm-driver/pkg/driver"
	"github.com/mcm-driver/mcm-driver/pkg/driver/conformance"
	"github.com/mcm-driver/mcm-driver/pkg/tags"
	"github.com/mcm-driver/mcm-driver/pkg/tags/ledger"
	"github.com/mcm-driver/mcm-driver/pkg/tags/policyfile"
)

// broken is a sound driver with one flaw, in UpdateMachine or in UpdateMachines but never in both.
type broken struct {
	driver.FleetDriver
	flaw string
}

const (
	checkBorn      = "a VM is born with its tags and then needs no write"
	checkDeclared  = "a value enters the ledger before it is written"
	checkEdits     = "tags are added, changed, renamed and removed in place"
	checkForeign   = "another writer's value stays"
	checkOverwrite = "an overwrite is reported with the old value"
	checkDoubt     = "only doubt about tags holds back a removal"
	checkPause     = "a pause writes nothing"
	checkPass      = "each machine of a pass gets its own result"
	checkKinds     = "a tag for the VM alone is on no other resource"
	checkPolicy    = "an enforced tag wins over a paused pool"
)

// flaws maps each flaw to a check that must catch it, and to words of that check's error.
var flaws = map[string]struct{ check, words string }{
	"launches again":     {"a repeated create leaves one VM", "want the first VM"},
	"launches untagged":  {checkBorn, "is absent"},
	"hides NotFound":     {"a machine without a VM is not found", "want one of [NotFound]"},
	"invents NotFound":   {"an empty Secret is refused", "GetMachineStatus"},
	"needs a providerID": {"delete finds the VM by name", "ListMachines has"},
	"lists other IDs":    {"a repeated create leaves one VM", "ListMachines has"},
	"knows no volume":    {"volume IDs", "volume-1"},

	"writes undeclared":                       {checkDeclared, "want RecordNeeded"},
	"keeps one revision":                      {checkDeclared, "revision from"},
	"never removes":                           {checkEdits, "to absent was reported"},
	"only says so":                            {checkEdits, "is absent"},
	"removes by key":                          {checkForeign, `want "theirs"`},
	"releases in silence":                     {checkForeign, "released 0 tags"},
	"writes during a dry run":                 {checkForeign, "dry run"},
	"calls everything an edit":                {checkOverwrite, `want "overwrite"`},
	"forgets what it overwrote":               {checkOverwrite, "after a lost response"},
	"trims at once":                           {"a value that lands after its removal is removed", "after a late write"},
	"discards format 1":                       {"a record of format 1 is migrated", `is "unknown"`},
	"trusts its ledger":                       {"drift is repaired", `is "theirs"`},
	"never rests":                             {checkBorn, "new ledgers"},
	"overlooks a refusal":                     {checkDoubt, "want InvalidTag"},
	"freezes over taints":                     {checkDoubt, "about taints"},
	"ignores the pool's pause":                {checkPause, "pool is paused"},
	"ignores contention":                      {"a contended key is not written", "want Contended"},
	"takes any kind for vm":                   {checkKinds, "want it on the VM alone"},
	"only claims to follow the policy":        {checkPolicy, "enforces another value"},
	"takes a missing policy for an empty one": {checkPolicy, "is missing"},

	"passes over a Machine's pause": {checkPause + ", in a pass", "Machine is paused"},
	"skips a machine":               {checkPass, "no result"},
	"answers twice":                 {checkPass, "has its result already"},
	"fails all pools for one":       {checkPass, "one pool is bad"},
	"is Synced while in progress":   {checkEdits + ", in a pass", "in progress"},
	"waits for a bad Secret":        {"an empty Secret is refused", "want a lasting CloudError"},
}

func (b broken) CreateMachine(ctx context.Context, req *mcm.CreateMachineRequest) (*mcm.CreateMachineResponse, error) {
	if req.Machine != nil && b.flaw == "launches untagged" {
		req.Machine.Spec.NodeTemplateSpec.Annotations = nil
	}
	if req.Machine != nil && b.flaw == "launches again" {
		if _, err := b.FleetDriver.GetMachineStatus(ctx, (*mcm.GetMachineStatusRequest)(req)); driver.CodeOf(err) != codes.NotFound {
			req.Machine.Name += strings.ToLower(rand.Text()[:4])
			req.Machine.UID += "2"
		}
	}
	return b.FleetDriver.CreateMachine(ctx, req)
}

func (b broken) GetMachineStatus(ctx context.Context, req *mcm.GetMachineStatusRequest) (*mcm.GetMachineStatusResponse, error) {
	resp, err := b.FleetDriver.GetMachineStatus(ctx, req)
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
	return b.FleetDriver.DeleteMachine(ctx, req)
}

func (b broken) ListMachines(ctx context.Context, req *mcm.ListMachinesRequest) (*mcm.ListMachinesResponse, error) {
	resp, err := b.FleetDriver.ListMachines(ctx, req)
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
	return b.FleetDriver.GetVolumeIDs(ctx, req)
}

func (b broken) UpdateMachine(ctx context.Context, req *driver.UpdateMachineRequest) (*driver.UpdateMachineResponse, error) {
	if req.Machine == nil || req.Machine.Spec.ProviderID == "" || req.DryRun && b.flaw != "writes during a dry run" {
		return b.FleetDriver.UpdateMachine(ctx, req)
	}
	if req.Machine.Annotations == nil {
		req.Machine.Annotations = kv{}
	}
	b.spoilRequest(req)
	resp, err := b.FleetDriver.UpdateMachine(ctx, req)
	for err == nil && needsRecord(resp) && b.skipsRecord(resp) {
		req.Machine.Annotations[tags.LedgerAnnotation] = resp.Ledger
		resp, err = b.FleetDriver.UpdateMachine(ctx, req)
	}
	if err == nil {
		b.spoilResponse(resp, req.Machine.Annotations[tags.LedgerAnnotation])
	}
	return resp, err
}

func (b broken) skipsRecord(resp *driver.UpdateMachineResponse) bool {
	return slices.Contains([]string{"writes undeclared", "never removes", "removes by key", "writes during a dry run"}, b.flaw) ||
		b.flaw == "forgets what it overwrote" && resp.Differs
}

func (b broken) spoilRequest(req *driver.UpdateMachineRequest) {
	own, pool := req.Machine.Annotations, req.Machine.Spec.NodeTemplateSpec.Annotations
	owned, _ := ledger.Parse(own[tags.LedgerAnnotation])
	switch b.flaw {
	case "never removes":
		maps.DeleteFunc(owned.Tags, func(key string, _ *ledger.Entry) bool { return pool[tags.VMDomainPrefix+key] == "" })
		own[tags.LedgerAnnotation] = owned.String()
	case "removes by key":
		own[tags.LedgerAnnotation] = `{"vm":["conformance-a"]}`
	case "discards format 1":
		if owned.Revision == 0 {
			delete(own, tags.LedgerAnnotation)
		}
	case "trusts its ledger":
		claim := owned.Tags["conformance-a"]
		req.DryRun = claim != nil && !claim.New
	case "overlooks a refusal":
		delete(pool, tags.MapAnnotation)
	case "freezes over taints":
		if pool["provider.gardener.cloud/initial-taint"] != "" {
			pool[tags.MapAnnotation] = "{"
		}
	case "ignores the pool's pause":
		delete(pool, tags.SyncAnnotation)
	case "takes any kind for vm":
		pool[onVM+"conformance-a"] = "1"
	case "only claims to follow the policy":
		req.Policy = policyfile.Read("{}")
	case "takes a missing policy for an empty one":
		req.Policy = cmp.Or(req.Policy, policyfile.Read("{}"))
	case "ignores contention":
		req.Contended = nil
	case "writes during a dry run":
		req.DryRun = false
	case "only says so":
		req.DryRun = true
	}
}

func (b broken) spoilResponse(resp *driver.UpdateMachineResponse, record string) {
	if resp.Ledger != "" {
		record = resp.Ledger
	}
	owned, _ := ledger.Parse(record)
	switch b.flaw {
	case "only says so", "trusts its ledger":
		if resp.Reason == driver.Paused {
			resp.Reason = driver.Synced
		}
	case "releases in silence":
		resp.Released = nil
	case "calls everything an edit":
		for i := range resp.Changes {
			resp.Changes[i].Cause = ledger.Edit
		}
	case "keeps one revision":
		owned.Revision = 1
		resp.Ledger = owned.String()
	case "never rests":
		owned.Revision++
		resp.Ledger = owned.String()
	case "trims at once":
		maps.DeleteFunc(owned.Tags, func(_ string, claim *ledger.Entry) bool {
			return !slices.ContainsFunc(claim.Values, func(v ledger.Value) bool { return !v.Gone })
		})
		resp.Ledger = owned.String()
	}
}

func (b broken) UpdateMachines(ctx context.Context, req *driver.UpdateMachinesRequest, report func(driver.Result)) error {
	switch last := &req.Pools[len(req.Pools)-1]; {
	case b.flaw == "passes over a Machine's pause":
		last.Machines[0].Paused = false
	case b.flaw == "skips a machine" && len(last.Machines) > 1:
		last.Machines = last.Machines[1:]
	case b.flaw == "fails all pools for one" && len(req.Pools) > 1:
		return driver.Errorf(codes.InvalidArgument, "one pool is bad")
	}
	return b.FleetDriver.UpdateMachines(ctx, req, func(r driver.Result) {
		switch {
		case b.flaw == "answers twice":
			report(r)
		case b.flaw == "is Synced while in progress" && r.InProgress:
			r.Reason = driver.Synced
		case b.flaw == "waits for a bad Secret" && r.Reason == driver.CloudError:
			r.Reason = driver.Pending
		}
		report(r)
	})
}

func TestConformanceCatchesABrokenDriver(t *testing.T) {
	for flaw, want := range flaws {
		t.Run(flaw, func(t *testing.T) {
			t.Parallel()
			c := newAccount(t, "aws", 1000).newCluster(t, "shoot", 0)
			wantCaught(t, c.conformanceConfig(serve(t, broken{c.router, flaw})), want.check, want.words)
			if left := c.World().All(); len(left) > 0 {
				t.Errorf("the failed check left %v", left)
			}
		})
	}
}

func TestConformanceRefusesAnUnknownCheck(t *testing.T) {
	config := newAccount(t, "aws", 1).newCluster(t, "shoot", 0).conformanceConfig(serve(t, broken{}))
	config.Only = "no such check"
	if results, err := conformance.Check(t.Context(), config); err == nil {
		t.Errorf("it passed with the results %v", results)
	}
}
