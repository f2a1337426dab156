package rpc_test

import (
	"context"
	"os"
	"path/filepath"
	"testing"

	"github.com/gardener/machine-controller-manager/pkg/apis/machine/v1alpha1"
	mcm "github.com/gardener/machine-controller-manager/pkg/util/provider/driver"
	"github.com/gardener/machine-controller-manager/pkg/util/provider/machinecodes/codes"
	"github.com/gardener/machine-controller-manager/pkg/util/provider/machinecodes/status"
	"google.golang.org/grpc"
	"google.golang.org/grpc/credentials/insecure"
	corev1 "k8s.io/api/core/v1"

	"github.com/mcm-driver/mcm-driver/pkg/driver"
	"github.com/mcm-driver/mcm-driver/pkg/driver/rpc"
	"github.com/mcm-driver/mcm-driver/pkg/tags/ledger"
)

// stub is a driver whose every call is one function.
type stub func(ctx context.Context, req any) (resp any, err error)

func answer[Response any](ctx context.Context, s stub, req any) (*Response, error) {
	resp, err := s(ctx, req)
	typed, _ := resp.(*Response)
	return typed, err
}

func (s stub) CreateMachine(ctx context.Context, req *mcm.CreateMachineRequest) (*mcm.CreateMachineResponse, error) {
	return answer[mcm.CreateMachineResponse](ctx, s, req)
}

func (s stub) InitializeMachine(ctx context.Context, req *mcm.InitializeMachineRequest) (*mcm.InitializeMachineResponse, error) {
	return answer[mcm.InitializeMachineResponse](ctx, s, req)
}

func (s stub) DeleteMachine(ctx context.Context, req *mcm.DeleteMachineRequest) (*mcm.DeleteMachineResponse, error) {
	return answer[mcm.DeleteMachineResponse](ctx, s, req)
}

func (s stub) GetMachineStatus(ctx context.Context, req *mcm.GetMachineStatusRequest) (*mcm.GetMachineStatusResponse, error) {
	return answer[mcm.GetMachineStatusResponse](ctx, s, req)
}

func (s stub) ListMachines(ctx context.Context, req *mcm.ListMachinesRequest) (*mcm.ListMachinesResponse, error) {
	return answer[mcm.ListMachinesResponse](ctx, s, req)
}

func (s stub) GetVolumeIDs(ctx context.Context, req *mcm.GetVolumeIDsRequest) (*mcm.GetVolumeIDsResponse, error) {
	return answer[mcm.GetVolumeIDsResponse](ctx, s, req)
}

func (s stub) UpdateMachine(ctx context.Context, req *driver.UpdateMachineRequest) (*driver.UpdateMachineResponse, error) {
	return answer[driver.UpdateMachineResponse](ctx, s, req)
}

// call is one method, with a request and a response in which every field that travels is set.
type call struct {
	req, resp any
	send      func(context.Context, driver.Driver) (any, error)
}

func callOf[Request, Response any](method func(driver.Driver, context.Context, *Request) (*Response, error), req *Request, resp *Response) call {
	return call{req, resp, func(ctx context.Context, d driver.Driver) (any, error) { return method(d, ctx, req) }}
}

func calls() map[string]call {
	machine := &v1alpha1.Machine{}
	machine.Name, machine.Namespace, machine.UID = "m", "ns", "uid"
	machine.Labels, machine.Annotations = map[string]string{"a": "1"}, map[string]string{"b": "2"}
	machine.Spec.NodeTemplateSpec.Labels, machine.Spec.NodeTemplateSpec.Annotations = map[string]string{"c": "3"}, map[string]string{"d": "é"}
	machine.Spec.ProviderID, machine.Status.LastKnownState = "id", "before"
	class := &v1alpha1.MachineClass{Provider: "AWS"}
	class.Name, class.Namespace, class.ProviderSpec.Raw = "class", "ns", []byte(`{"a": 1}`)
	secret := &corev1.Secret{Data: map[string][]byte{"key": {0, 0xff}}}
	volume := &corev1.PersistentVolumeSpec{}
	volume.CSI = &corev1.CSIPersistentVolumeSource{Driver: "csi", VolumeHandle: "vol"}
	addresses := []corev1.NodeAddress{{Type: corev1.NodeInternalIP, Address: "192.0.2.1"}}

	return map[string]call{
		"CreateMachine": callOf(driver.Driver.CreateMachine, &mcm.CreateMachineRequest{Machine: machine, MachineClass: class, Secret: secret},
			&mcm.CreateMachineResponse{ProviderID: "id", NodeName: "node", Addresses: addresses, LastKnownState: "after"}),
		"InitializeMachine": callOf(driver.Driver.InitializeMachine, &mcm.InitializeMachineRequest{Machine: machine, MachineClass: class, Secret: secret},
			&mcm.InitializeMachineResponse{ProviderID: "id", NodeName: "node", Addresses: addresses}),
		"DeleteMachine": callOf(driver.Driver.DeleteMachine, &mcm.DeleteMachineRequest{Machine: machine, MachineClass: class, Secret: secret},
			&mcm.DeleteMachineResponse{LastKnownState: "after"}),
		"GetMachineStatus": callOf(driver.Driver.GetMachineStatus, &mcm.GetMachineStatusRequest{Machine: machine, MachineClass: class, Secret: secret},
			&mcm.GetMachineStatusResponse{ProviderID: "id", NodeName: "node", Addresses: addresses}),
		"ListMachines": callOf(driver.Driver.ListMachines, &mcm.ListMachinesRequest{MachineClass: class, Secret: secret},
			&mcm.ListMachinesResponse{MachineList: map[string]string{"id": "m"}}),
		"GetVolumeIDs": callOf(driver.Driver.GetVolumeIDs, &mcm.GetVolumeIDsRequest{PVSpecs: []*corev1.PersistentVolumeSpec{volume, nil}},
			&mcm.GetVolumeIDsResponse{VolumeIDs: []string{"vol"}}),
		"UpdateMachine": callOf(driver.Driver.UpdateMachine,
			&driver.UpdateMachineRequest{Machine: machine, MachineClass: class, Secret: secret, DryRun: true, LedgerOnly: true, Contended: []string{"k"}},
			fullResponse()),
	}
}

func fullResponse() *driver.UpdateMachineResponse {
	return &driver.UpdateMachineResponse{
		Reason: driver.Pending, Message: "wait", Ledger: "{}", LedgerCanWait: true, Differs: true, Transient: true, RetryAfter: 1500000001,
		Changes:    []driver.TagChange{{Resource: "VM m", Key: "k", New: new(""), Cause: ledger.Edit}, {Resource: "VM m", Key: "l", Old: new(""), Cause: ledger.Drift, Held: true}},
		Released:   []driver.TagChange{{Resource: "VM m", Key: "m", Old: new("theirs"), New: new("theirs")}},
		NodeLabels: map[string]string{"e": "5"}, Warnings: []string{"w"}, SyncedTags: "{}",
	}
}

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

func inMemory(t *testing.T, s stub) *rpc.Client {
	return connect(t, s)
}

func connect(t *testing.T, d driver.Driver) *rpc.Client {
	client := must(rpc.InMemory(d))
	t.Cleanup(func() { _ = client.Close() })
	return client
}

// newSocketPath avoids t.TempDir, whose names are too long for a socket.
func newSocketPath(t *testing.T) string {
	dir := must(os.MkdirTemp("", "rpc"))
	t.Cleanup(func() { _ = os.RemoveAll(dir) })
	return filepath.Join(dir, "s")
}

func serve(t *testing.T, server *grpc.Server, path string) {
	listener := must(rpc.Listen("unix://" + path))
	go func() { _ = server.Serve(listener) }()
	t.Cleanup(server.Stop)
}

func dial(t *testing.T, path string) *rpc.Client {
	client := must(rpc.Dial("unix://" + path))
	t.Cleanup(func() { _ = client.Close() })
	return client
}

// plainConn serves d, and connects as a client that knows only the .proto would.
func plainConn(t *testing.T, d driver.Driver) *grpc.ClientConn {
	path := newSocketPath(t)
	serve(t, rpc.NewServer(d), path)
	conn := must(grpc.NewClient("unix://"+path, grpc.WithTransportCredentials(insecure.NewCredentials())))
	t.Cleanup(func() { _ = conn.Close() })
	return conn
}

// wantCode reads an error as MCM does, and returns its message.
func wantCode(t *testing.T, what string, err error, want codes.Code) string {
	t.Helper()
	read, ok := status.FromError(err)
	if !ok || read.Code() != want {
		t.Fatalf("%s: got %.300v, want %v", what, err, want)
	}
	if err == nil {
		return ""
	}
	return read.Message()
}
