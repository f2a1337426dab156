package rpc_test

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/gardener/machine-controller-manager/pkg/apis/machine/v1alpha1"
	"github.com/gardener/machine-controller-manager/pkg/util/provider/machinecodes/codes"
	"github.com/google/go-cmp/cmp"
	"google.golang.org/grpc"
	corev1 "k8s.io/api/core/v1"

	"github.com/mcm-driver/mcm-driver/pkg/driver"
	driverv1 "github.com/mcm-driver/mcm-driver/pkg/driver/api/mcmdriver/v1"
	"github.com/mcm-driver/mcm-driver/pkg/driver/rpc"
	"github.com/mcm-driver/mcm-driver/pkg/tags"
)

type (
	kv          = map[string]string
	passRequest = driver.UpdateMachinesRequest
	reporter    = func(driver.Result)
)

// fleet is a stub that also has UpdateMachines.
type fleet struct {
	stub
	pass func(context.Context, *passRequest, reporter) error
}

func (f fleet) UpdateMachines(ctx context.Context, req *passRequest, report reporter) error {
	return f.pass(ctx, req, report)
}

// newPass sets every field that travels.
func newPass() *passRequest {
	class := &v1alpha1.MachineClass{Provider: "AWS"}
	class.Name, class.Namespace, class.ProviderSpec.Raw = "class", "ns", []byte(`{"a": 1}`)
	return &passRequest{Secret: &corev1.Secret{Data: map[string][]byte{"key": []byte("k")}}, DryRun: true, Pools: []driver.Pool{
		{MachineClass: class, Labels: kv{"a": "1"}, Annotations: kv{"b": "2"}, Machines: []driver.Member{
			{Name: "first", UID: "uid", ProviderID: "id", Ledger: "{}", Paused: true}, {Name: "second"},
		}},
		{Machines: []driver.Member{{Name: "classless"}}},
	}}
}

func runPass(ctx context.Context, client *rpc.Client, req *passRequest) (results []driver.Result, err error) {
	err = client.UpdateMachines(ctx, req, func(r driver.Result) { results = append(results, r) })
	return results, err
}

func TestAPassStreamsEachResultBeforeItEnds(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		sent := []driver.Result{
			{Subject: "first", InProgress: true, UpdateMachineResponse: &driver.UpdateMachineResponse{Reason: driver.Pending}},
			{Subject: "first", UpdateMachineResponse: fullResponse()},
		}
		heard := make(chan driver.Result, 1)
		client := connect(t, fleet{pass: func(_ context.Context, req *passRequest, report reporter) error {
			if diff := cmp.Diff(newPass(), req); diff != "" {
				t.Errorf("the request (-sent +received):\n%s", diff)
			}
			for _, result := range sent {
				report(result)
				if diff := cmp.Diff(result, <-heard); diff != "" {
					t.Errorf("a result (-sent +received):\n%s", diff)
				}
			}
			return nil
		}})
		wantCode(t, "the pass", client.UpdateMachines(t.Context(), newPass(), func(r driver.Result) { heard <- r }), codes.OK)
	})
}

func TestAPassThatFailsKeepsItsResultsAndItsCode(t *testing.T) {
	for want, end := range map[codes.Code]func() error{
		codes.InvalidArgument: func() error { return driver.Errorf(codes.InvalidArgument, "bad") },
		codes.Internal:        func() error { panic("private detail") },
	} {
		client := connect(t, fleet{pass: func(_ context.Context, _ *passRequest, report reporter) error {
			report(driver.Result{Subject: "first", UpdateMachineResponse: &driver.UpdateMachineResponse{Message: "not UTF-8: \xff"}})
			return end()
		}})
		// The second pass shows that the server is still there.
		for range 2 {
			results, err := runPass(t.Context(), client, newPass())
			if message := wantCode(t, "the pass", err, want); len(results) != 1 || strings.Contains(message, "private") {
				t.Errorf("got %q after the results %v", message, results)
			}
		}
	}
}

func TestAPassEndsOnBothSidesWhenItIsCancelledOrLastsHalfAnHour(t *testing.T) {
	for _, timeout := range []time.Duration{time.Second, time.Hour} {
		synctest.Test(t, func(t *testing.T) {
			ended := make(chan struct{})
			client := connect(t, fleet{pass: func(ctx context.Context, _ *passRequest, _ reporter) error {
				<-ctx.Done()
				close(ended)
				<-t.Context().Done()
				return nil
			}})
			ctx, cancel := context.WithCancel(t.Context())
			defer time.AfterFunc(timeout, cancel).Stop()
			start := time.Now()
			_, err := runPass(ctx, client, newPass())
			<-ended
			if wantCode(t, "the pass", err, codes.Unavailable); time.Since(start) != min(timeout, 30*time.Minute) {
				t.Errorf("it ended after %v", time.Since(start))
			}
		})
	}
}

func TestAPassWithoutAServerIsUnavailable(t *testing.T) {
	results, err := runPass(t.Context(), dial(t, newSocketPath(t)), newPass())
	if wantCode(t, "the pass", err, codes.Unavailable); len(results) > 0 {
		t.Errorf("results were made up: %v", results)
	}
}

func TestWithoutUpdateMachinesEachMachineGetsACall(t *testing.T) {
	requests := make(chan *driver.UpdateMachineRequest, 3)
	single := stub(func(_ context.Context, req any) (any, error) {
		requests <- req.(*driver.UpdateMachineRequest)
		return fullResponse(), nil
	})
	declining := fleet{single, func(context.Context, *passRequest, reporter) error { return driver.Errorf(codes.Unimplemented, "no") }}
	for _, d := range []driver.Driver{single, declining} {
		pass := newPass()
		results := must(runPass(t.Context(), connect(t, d), pass))
		if len(results) != 3 {
			t.Fatalf("got the results %v", results)
		}
		got := map[string]*driver.UpdateMachineRequest{}
		for range results {
			req := <-requests
			got[req.Machine.Name] = req
		}
		for _, r := range results {
			if got[r.Subject] == nil || r.InProgress || !cmp.Equal(r.UpdateMachineResponse, fullResponse()) {
				t.Errorf("got the result %+v", r)
			}
		}
		m := &v1alpha1.Machine{}
		m.Name, m.Namespace, m.UID, m.Spec.ProviderID = "first", "ns", "uid", "id"
		m.Annotations = kv{tags.LedgerAnnotation: "{}", tags.SyncAnnotation: tags.PausedValue}
		m.Spec.NodeTemplateSpec.Labels, m.Spec.NodeTemplateSpec.Annotations = kv{"a": "1"}, kv{"b": "2"}
		want := &driver.UpdateMachineRequest{Machine: m, MachineClass: pass.Pools[0].MachineClass, Secret: pass.Secret, DryRun: true}
		if diff := cmp.Diff(want, got["first"]); diff != "" {
			t.Errorf("(-want +got):\n%s", diff)
		}
	}
}

func TestTheFallbackOverlapsItsCallsUpToALimit(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var started atomic.Int32
		release, pass := make(chan struct{}), &passRequest{Pools: []driver.Pool{{}}}
		for i := range 300 {
			pass.Pools[0].Machines = append(pass.Pools[0].Machines, driver.Member{Name: fmt.Sprint("m", i)})
		}
		client := inMemory(t, func(context.Context, any) (any, error) {
			started.Add(1)
			<-release
			return fullResponse(), nil
		})
		go func() {
			synctest.Wait()
			if started.Load() != 200 {
				t.Errorf("%d calls are in flight", started.Load())
			}
			close(release)
		}()
		if results := must(runPass(t.Context(), client, pass)); len(results) != 300 {
			t.Errorf("%d results", len(results))
		}
	})
}

func TestTheFallbackBlamesTheClassOnlyForARejection(t *testing.T) {
	for name, c := range map[string]struct {
		fail   func() error
		blamed bool
	}{
		"a rejection":     {func() error { return driver.Errorf(codes.InvalidArgument, "no region") }, true},
		"a plain error":   {func() error { return errors.New("no region") }, true},
		"a panic":         {func() error { panic("private detail") }, false},
		"unavailable":     {func() error { return driver.Errorf(codes.Unavailable, "later") }, false},
		"its own timeout": {func() error { return driver.Errorf(codes.DeadlineExceeded, "later") }, false},
	} {
		results := must(runPass(t.Context(), inMemory(t, func(_ context.Context, req any) (any, error) {
			if req.(*driver.UpdateMachineRequest).Machine.Name == "first" {
				return nil, c.fail()
			}
			return &driver.UpdateMachineResponse{Reason: driver.Synced}, nil
		}), newPass()))
		for _, r := range results {
			failed := r.Reason == driver.CloudError && r.Transient != c.blamed && strings.Contains(r.Message, `MachineClass "class"`) == c.blamed
			if len(results) != 3 || failed != (r.Subject == "first") || strings.Contains(r.Message, "private") {
				t.Errorf("%s: %s got %+v, among %d results", name, r.Subject, r.UpdateMachineResponse, len(results))
			}
		}
	}
}

// recorder sees what a client puts on the wire. It declines a pass, so that it sees the fallback's calls too.
type recorder struct {
	driverv1.UnimplementedDriverServiceServer
	secrets chan map[string][]byte
}

func (r recorder) UpdateMachine(_ context.Context, req *driverv1.UpdateMachineRequest) (*driverv1.UpdateMachineResponse, error) {
	r.secrets <- req.Secret.Data
	return &driverv1.UpdateMachineResponse{}, nil
}

func (r recorder) UpdateMachines(req *driverv1.UpdateMachinesRequest, stream grpc.ServerStreamingServer[driverv1.UpdateMachinesResponse]) error {
	r.secrets <- req.Secret.Data
	return r.UnimplementedDriverServiceServer.UpdateMachines(req, stream)
}

func TestUpdatesGetNoUserData(t *testing.T) {
	data := map[string][]byte{"key": []byte("k"), "userData": []byte("token")}
	secrets := make(chan map[string][]byte, 5)

	server, path := grpc.NewServer(), newSocketPath(t)
	driverv1.RegisterDriverServiceServer(server, recorder{secrets: secrets})
	serve(t, server, path)
	client, secret := dial(t, path), &corev1.Secret{Data: data}
	must(client.UpdateMachine(t.Context(), &driver.UpdateMachineRequest{Secret: secret}))
	must(runPass(t.Context(), client, &passRequest{Secret: secret, Pools: newPass().Pools[1:]}))

	plain := driverv1.NewDriverServiceClient(plainConn(t, fleet{
		func(_ context.Context, req any) (any, error) {
			secrets <- req.(*driver.UpdateMachineRequest).Secret.Data
			return &driver.UpdateMachineResponse{Message: "not UTF-8: \xff"}, nil
		},
		func(_ context.Context, req *passRequest, report reporter) error {
			secrets <- req.Secret.Data
			report(driver.Result{UpdateMachineResponse: fullResponse()})
			return nil
		},
	}))
	must(plain.UpdateMachine(t.Context(), &driverv1.UpdateMachineRequest{Secret: &driverv1.Secret{Data: data}}))
	must(must(plain.UpdateMachines(t.Context(), &driverv1.UpdateMachinesRequest{Secret: &driverv1.Secret{Data: data}})).Recv())

	for _, side := range []string{"our client's call", "its pass", "its fallback", "our server's call", "its pass"} {
		if got := <-secrets; !cmp.Equal(got, map[string][]byte{"key": []byte("k")}) {
			t.Errorf("%s has %q", side, got)
		}
	}
	if len(data) != 2 {
		t.Error("the caller's Secret was changed")
	}
}
