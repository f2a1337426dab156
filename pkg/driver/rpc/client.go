package rpc

import (
	"context"
	"encoding/json"
	"fmt"
	"net"
	"time"

	mcm "github.com/gardener/machine-controller-manager/pkg/util/provider/driver"
	"github.com/gardener/machine-controller-manager/pkg/util/provider/machinecodes/codes"
	"google.golang.org/grpc"
	"google.golang.org/grpc/backoff"
	"google.golang.org/grpc/credentials/insecure"
	"google.golang.org/grpc/test/bufconn"

	"github.com/mcm-driver/mcm-driver/pkg/driver"
	driverv1 "github.com/mcm-driver/mcm-driver/pkg/driver/api/mcmdriver/v1"
)

// Client is a driver.FleetDriver that calls a gRPC server.
type Client struct {
	conn    *grpc.ClientConn
	service driverv1.DriverServiceClient
	local   *grpc.Server
}

var _ driver.FleetDriver = (*Client)(nil)

// Dial returns a Client for the server at unix://PATH, which need not be up yet.
func Dial(endpoint string) (*Client, error) {
	path, err := socketPath(endpoint)
	if err != nil {
		return nil, err
	}
	return newClient(func(ctx context.Context, _ string) (net.Conn, error) {
		return new(net.Dialer).DialContext(ctx, "unix", path)
	})
}

// InMemory serves d inside this process, and returns a Client for it.
func InMemory(d driver.Driver) (*Client, error) {
	listener := bufconn.Listen(256 << 10)
	client, err := newClient(func(ctx context.Context, _ string) (net.Conn, error) { return listener.DialContext(ctx) })
	if err != nil {
		return nil, err
	}
	client.local = NewServer(d)
	// Serve returns only once Close has stopped the server.
	go func() { _ = client.local.Serve(listener) }()
	return client, nil
}

func newClient(dial func(context.Context, string) (net.Conn, error)) (*Client, error) {
	// The server is on the same host. gRPC's default backoff of up to two minutes would only delay reconnecting after
	// its restart.
	reconnect := backoff.Config{BaseDelay: 100 * time.Millisecond, Multiplier: 2, Jitter: 0.2, MaxDelay: 2 * time.Second}
	conn, err := grpc.NewClient("passthrough:///localhost",
		grpc.WithContextDialer(dial),
		grpc.WithTransportCredentials(insecure.NewCredentials()),
		grpc.WithConnectParams(grpc.ConnectParams{Backoff: reconnect, MinConnectTimeout: 20 * time.Second}),
		grpc.WithDefaultCallOptions(grpc.MaxCallRecvMsgSize(MaxMessageBytes), grpc.MaxCallSendMsgSize(MaxMessageBytes)),
		grpc.WithUnaryInterceptor(func(ctx context.Context, method string, req, resp any, cc *grpc.ClientConn, invoke grpc.UnaryInvoker, opts ...grpc.CallOption) error {
			ctx, cancel := withDeadline(ctx, method)
			defer cancel()
			return invoke(ctx, method, req, resp, cc, opts...)
		}),
	)
	if err != nil {
		return nil, fmt.Errorf("create the gRPC client: %w", err)
	}
	return &Client{conn: conn, service: driverv1.NewDriverServiceClient(conn)}, nil
}

// Close ends all calls, and stops the server of an InMemory client.
func (c *Client) Close() error {
	if c.local != nil {
		defer c.local.Stop()
	}
	return c.conn.Close()
}

// CreateMachine may return a response, for its LastKnownState, along with an error.
func (c *Client) CreateMachine(ctx context.Context, req *mcm.CreateMachineRequest) (*mcm.CreateMachineResponse, error) {
	w, err := c.service.CreateMachine(ctx, &driverv1.CreateMachineRequest{
		Machine: machineToWire(req.Machine), MachineClass: classToWire(req.MachineClass), Secret: secretToWire(req.Secret),
		Policy: policyToWire(driver.PolicyOf(ctx)), WithheldSettings: driver.WithheldIn(ctx),
	})
	if w, err = received(w, err, (*driverv1.Failure).GetCreateMachine); w == nil {
		return nil, err
	}
	resp := &mcm.CreateMachineResponse{LastKnownState: w.LastKnownState}
	resp.ProviderID, resp.NodeName, resp.Addresses = vmFromWire(w.Vm)
	return resp, err
}

// InitializeMachine finishes a new VM's setup.
func (c *Client) InitializeMachine(ctx context.Context, req *mcm.InitializeMachineRequest) (*mcm.InitializeMachineResponse, error) {
	w, err := c.service.InitializeMachine(ctx, &driverv1.InitializeMachineRequest{
		Machine: machineToWire(req.Machine), MachineClass: classToWire(req.MachineClass), Secret: secretToWire(req.Secret),
	})
	if w, err = received(w, err, (*driverv1.Failure).GetInitializeMachine); w == nil {
		return nil, err
	}
	resp := &mcm.InitializeMachineResponse{}
	resp.ProviderID, resp.NodeName, resp.Addresses = vmFromWire(w.Vm)
	return resp, err
}

// DeleteMachine may return a response, for its LastKnownState, along with an error.
func (c *Client) DeleteMachine(ctx context.Context, req *mcm.DeleteMachineRequest) (*mcm.DeleteMachineResponse, error) {
	w, err := c.service.DeleteMachine(ctx, &driverv1.DeleteMachineRequest{
		Machine: machineToWire(req.Machine), MachineClass: classToWire(req.MachineClass), Secret: secretToWire(req.Secret),
	})
	if w, err = received(w, err, (*driverv1.Failure).GetDeleteMachine); w == nil {
		return nil, err
	}
	return &mcm.DeleteMachineResponse{LastKnownState: w.LastKnownState}, err
}

// GetMachineStatus always returns a response along with Uninitialized, because MCM dereferences it.
func (c *Client) GetMachineStatus(ctx context.Context, req *mcm.GetMachineStatusRequest) (*mcm.GetMachineStatusResponse, error) {
	w, err := c.service.GetMachineStatus(ctx, &driverv1.GetMachineStatusRequest{
		Machine: machineToWire(req.Machine), MachineClass: classToWire(req.MachineClass), Secret: secretToWire(req.Secret),
	})
	if w, err = received(w, err, (*driverv1.Failure).GetGetMachineStatus); w == nil && driver.CodeOf(err) != codes.Uninitialized {
		return nil, err
	}
	resp := &mcm.GetMachineStatusResponse{}
	resp.ProviderID, resp.NodeName, resp.Addresses = vmFromWire(w.GetVm())
	return resp, err
}

// ListMachines lists the VMs of a class's cluster.
func (c *Client) ListMachines(ctx context.Context, req *mcm.ListMachinesRequest) (*mcm.ListMachinesResponse, error) {
	w, err := c.service.ListMachines(ctx, &driverv1.ListMachinesRequest{MachineClass: classToWire(req.MachineClass), Secret: secretToWire(req.Secret)})
	if err != nil {
		_, err = failureFromWire(err)
		return nil, err
	}
	return &mcm.ListMachinesResponse{MachineList: w.Machines}, nil
}

// GetVolumeIDs returns the cloud's IDs of persistent volumes.
func (c *Client) GetVolumeIDs(ctx context.Context, req *mcm.GetVolumeIDsRequest) (*mcm.GetVolumeIDsResponse, error) {
	out := &driverv1.GetVolumeIDsRequest{}
	for i, spec := range req.PVSpecs {
		encoded, err := json.Marshal(spec)
		if err != nil {
			return nil, driver.Errorf(codes.InvalidArgument, "persistent volume spec %d: %v", i, err)
		}
		out.PersistentVolumeSpecs = append(out.PersistentVolumeSpecs, encoded)
	}
	w, err := c.service.GetVolumeIDs(ctx, out)
	if err != nil {
		_, err = failureFromWire(err)
		return nil, err
	}
	return &mcm.GetVolumeIDsResponse{VolumeIDs: w.VolumeIds}, nil
}

// received returns a call's response, from the status details if the call failed.
func received[Response any](w *Response, err error, inFailure func(*driverv1.Failure) *Response) (*Response, error) {
	if err == nil {
		return w, nil
	}
	failure, err := failureFromWire(err)
	return inFailure(failure), err
}
