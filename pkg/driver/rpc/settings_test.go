package rpc_test

import (
	"context"
	"testing"

	mcm "github.com/gardener/machine-controller-manager/pkg/util/provider/driver"
	"github.com/google/go-cmp/cmp"

	"github.com/mcm-driver/mcm-driver/pkg/driver"
	"github.com/mcm-driver/mcm-driver/pkg/settings"
	"github.com/mcm-driver/mcm-driver/pkg/tags"
)

func newSettingsPass() *passRequest {
	pass := newPass()
	pass.Settings, pass.Pools = true, pass.Pools[:1]
	pass.Pools[0].Machines = []driver.Member{{Name: "first", SettingsLedger: `{"a":1}`, Cleared: []settings.Item{"a=1", "b"}}}
	return pass
}

// bothWays returns a driver with UpdateMachines and one without, which check the request of newSettingsPass and give one answer.
func bothWays(t *testing.T, answer *driver.UpdateMachineResponse) []driver.Driver {
	want := newSettingsPass()
	single := stub(func(_ context.Context, got any) (any, error) {
		req, member := got.(*driver.UpdateMachineRequest), want.Pools[0].Machines[0]
		if !req.Settings || !cmp.Equal(req.Cleared, member.Cleared) || req.Machine.Annotations[tags.SettingsLedgerAnnotation] != member.SettingsLedger {
			t.Errorf("got the request %+v for %+v", req, req.Machine)
		}
		return answer, nil
	})
	return []driver.Driver{single, fleet{single, func(_ context.Context, req *passRequest, report reporter) error {
		if diff := cmp.Diff(want, req); diff != "" {
			t.Errorf("the request (-sent +received):\n%s", diff)
		}
		report(driver.Result{Subject: "first", UpdateMachineResponse: answer})
		return nil
	}}}
}

func TestSettingsTravelInBothCalls(t *testing.T) {
	answer := fullResponse()
	answer.Reason, answer.AboutSettings = driver.Waiting, true
	answer.Items = []settings.ItemProgress{{Item: "a=1", Progress: settings.Needed}, {Item: "b", Progress: settings.Done}}
	for _, d := range bothWays(t, answer) {
		results := must(runPass(t.Context(), connect(t, d), newSettingsPass()))
		if diff := cmp.Diff([]driver.Result{{Subject: "first", UpdateMachineResponse: answer}}, results); diff != "" {
			t.Errorf("the results (-sent +received):\n%s", diff)
		}
	}
}

func TestAnAnswerAboutTagsDoesNotPassForOneAboutSettings(t *testing.T) {
	for _, d := range bothWays(t, &driver.UpdateMachineResponse{Reason: driver.Synced, Ledger: "of tags"}) {
		got := must(runPass(t.Context(), connect(t, d), newSettingsPass()))[0]
		if got.Reason != driver.CloudError || got.Transient || got.Ledger != "" {
			t.Errorf("got %+v, want a lasting CloudError without a ledger", got.UpdateMachineResponse)
		}
	}
}

func TestWithheldSettingsTravelWithALaunch(t *testing.T) {
	want := kv{"a": "1", "b": ""}
	var got kv
	client := inMemory(t, func(ctx context.Context, _ any) (any, error) {
		got = driver.WithheldIn(ctx)
		return &mcm.CreateMachineResponse{}, nil
	})
	must(client.CreateMachine(driver.Withhold(t.Context(), want), &mcm.CreateMachineRequest{}))
	if !cmp.Equal(got, want) {
		t.Errorf("got %v, want %v", got, want)
	}
}
