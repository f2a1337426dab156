package rpc

import (
	"context"
	"encoding/json"
	"runtime/debug"

	mcm "github.com/gardener/machine-controller-manager/pkg/util/provider/driver"
	"github.com/gardener/machine-controller-manager/pkg/util/provider/machinecodes/codes"
	"google.golang.org/grpc"
	"google.golang.org/grpc/health"
	healthv1 "google.golang.org/grpc/health/grpc_health_v1"
	"google.golang.org/grpc/reflection"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/klog/v2"

	"github.com/mcm-driver/mcm-driver/pkg/driver"
	driverv1 "github.com/mcm-driver/mcm-driver/pkg/driver/api/mcmdriver/v1"
	"github.com/mcm-driver/mcm-driver/pkg/settings"
)

// NewServer returns a gRPC server for a driver, with health and reflection. It serves UpdateMachines if d is a
// driver.FleetDriver, and UpdateVolumes if it is a driver.VolumeDriver.
func NewServer(d driver.Driver) *grpc.Server {
	server := grpc.NewServer(
		grpc.MaxRecvMsgSize(MaxMessageBytes),
		grpc.MaxSendMsgSize(MaxMessageBytes),
		grpc.UnaryInterceptor(func(ctx context.Context, req any, info *grpc.UnaryServerInfo, handler grpc.UnaryHandler) (resp any, err error) {
			err = guard(ctx, info.FullMethod, func(ctx context.Context) error {
				resp, err = handler(ctx, req)
				return err
			})
			return resp, err
		}),
	)
	driverv1.RegisterDriverServiceServer(server, &service{driver: d})
	healthServer := health.NewServer()
	healthServer.SetServingStatus(driverv1.DriverService_ServiceDesc.ServiceName, healthv1.HealthCheckResponse_SERVING)
	healthv1.RegisterHealthServer(server, healthServer)
	reflection.Register(server)
	return server
}

// guard sets the deadline, and keeps a panic in one call from ending the others.
func guard(ctx context.Context, method string, call func(context.Context) error) (err error) {
	ctx, cancel := withDeadline(ctx, method)
	defer cancel()
	defer func() {
		if cause := recover(); cause != nil {
			klog.ErrorS(nil, "Driver call panicked", "method", method, "cause", cause, "stack", string(debug.Stack()))
			err = failureToWire(driver.ErrPanic, &driverv1.Failure{})
		}
	}()
	return call(ctx)
}

type service struct {
	driverv1.UnimplementedDriverServiceServer
	driver driver.Driver
}

func (s *service) CreateMachine(ctx context.Context, w *driverv1.CreateMachineRequest) (*driverv1.CreateMachineResponse, error) {
	ctx = driver.Withhold(driver.WithPolicy(ctx, policyFromWire(w.Policy)), w.WithheldSettings)
	resp, err := s.driver.CreateMachine(ctx, &mcm.CreateMachineRequest{
		Machine: machineFromWire(w.Machine), MachineClass: classFromWire(w.MachineClass), Secret: secretFromWire(w.Secret),
	})
	out, failure := &driverv1.CreateMachineResponse{}, &driverv1.Failure{}
	if resp != nil {
		out.Vm, out.LastKnownState = vmToWire(resp.ProviderID, resp.NodeName, resp.Addresses), resp.LastKnownState
		failure.Response = &driverv1.Failure_CreateMachine{CreateMachine: out}
	}
	return reply(out, failure, err)
}

func (s *service) InitializeMachine(ctx context.Context, w *driverv1.InitializeMachineRequest) (*driverv1.InitializeMachineResponse, error) {
	resp, err := s.driver.InitializeMachine(ctx, &mcm.InitializeMachineRequest{
		Machine: machineFromWire(w.Machine), MachineClass: classFromWire(w.MachineClass), Secret: secretFromWire(w.Secret),
	})
	out, failure := &driverv1.InitializeMachineResponse{}, &driverv1.Failure{}
	if resp != nil {
		out.Vm = vmToWire(resp.ProviderID, resp.NodeName, resp.Addresses)
		failure.Response = &driverv1.Failure_InitializeMachine{InitializeMachine: out}
	}
	return reply(out, failure, err)
}

func (s *service) DeleteMachine(ctx context.Context, w *driverv1.DeleteMachineRequest) (*driverv1.DeleteMachineResponse, error) {
	resp, err := s.driver.DeleteMachine(ctx, &mcm.DeleteMachineRequest{
		Machine: machineFromWire(w.Machine), MachineClass: classFromWire(w.MachineClass), Secret: secretFromWire(w.Secret),
	})
	out, failure := &driverv1.DeleteMachineResponse{}, &driverv1.Failure{}
	if resp != nil {
		out.LastKnownState = resp.LastKnownState
		failure.Response = &driverv1.Failure_DeleteMachine{DeleteMachine: out}
	}
	return reply(out, failure, err)
}

func (s *service) GetMachineStatus(ctx context.Context, w *driverv1.GetMachineStatusRequest) (*driverv1.GetMachineStatusResponse, error) {
	resp, err := s.driver.GetMachineStatus(ctx, &mcm.GetMachineStatusRequest{
		Machine: machineFromWire(w.Machine), MachineClass: classFromWire(w.MachineClass), Secret: secretFromWire(w.Secret),
	})
	out, failure := &driverv1.GetMachineStatusResponse{}, &driverv1.Failure{}
	if resp != nil {
		out.Vm = vmToWire(resp.ProviderID, resp.NodeName, resp.Addresses)
		failure.Response = &driverv1.Failure_GetMachineStatus{GetMachineStatus: out}
	}
	return reply(out, failure, err)
}

func (s *service) ListMachines(ctx context.Context, w *driverv1.ListMachinesRequest) (*driverv1.ListMachinesResponse, error) {
	resp, err := s.driver.ListMachines(ctx, &mcm.ListMachinesRequest{MachineClass: classFromWire(w.MachineClass), Secret: secretFromWire(w.Secret)})
	if err != nil {
		return nil, failureToWire(err, &driverv1.Failure{})
	}
	return &driverv1.ListMachinesResponse{Machines: resp.MachineList}, nil
}

func (s *service) GetVolumeIDs(ctx context.Context, w *driverv1.GetVolumeIDsRequest) (*driverv1.GetVolumeIDsResponse, error) {
	req := &mcm.GetVolumeIDsRequest{PVSpecs: make([]*corev1.PersistentVolumeSpec, len(w.PersistentVolumeSpecs))}
	for i, spec := range w.PersistentVolumeSpecs {
		if err := json.Unmarshal(spec, &req.PVSpecs[i]); err != nil {
			return nil, failureToWire(driver.Errorf(codes.InvalidArgument, "persistent volume spec %d: %v", i, err), &driverv1.Failure{})
		}
	}
	resp, err := s.driver.GetVolumeIDs(ctx, req)
	if err != nil {
		return nil, failureToWire(err, &driverv1.Failure{})
	}
	return &driverv1.GetVolumeIDsResponse{VolumeIds: resp.VolumeIDs}, nil
}

func (s *service) UpdateMachine(ctx context.Context, w *driverv1.UpdateMachineRequest) (*driverv1.UpdateMachineResponse, error) {
	resp, err := s.driver.UpdateMachine(ctx, &driver.UpdateMachineRequest{
		Policy:       policyFromWire(w.Policy),
		Machine:      machineFromWire(w.Machine),
		MachineClass: classFromWire(w.MachineClass),
		Secret:       secretFromWire(withoutUserData(w.Secret)),
		DryRun:       w.DryRun,
		LedgerOnly:   w.RecordOnly,
		Contended:    w.Contended,
		Settings:     w.Settings,
		Cleared:      texts[settings.Item](w.Cleared),
	})
	if err != nil {
		return nil, failureToWire(err, &driverv1.Failure{})
	}
	return updateToWire(resp), nil
}

func (s *service) UpdateMachines(w *driverv1.UpdateMachinesRequest, stream grpc.ServerStreamingServer[driverv1.UpdateMachinesResponse]) error {
	fleet, ok := s.driver.(driver.FleetDriver)
	if !ok {
		return s.UnimplementedDriverServiceServer.UpdateMachines(w, stream)
	}
	req := passFromWire(w)
	return guard(stream.Context(), driverv1.DriverService_UpdateMachines_FullMethodName, func(ctx context.Context) error {
		err := fleet.UpdateMachines(ctx, req, func(result driver.Result) {
			// A failed Send ends the stream, which the pass learns from its context.
			_ = stream.Send(&driverv1.UpdateMachinesResponse{
				Machine: result.Subject, InProgress: result.InProgress, Result: updateToWire(result.UpdateMachineResponse),
			})
		})
		if err != nil {
			return failureToWire(err, &driverv1.Failure{})
		}
		return nil
	})
}

func reply[Response any](out *Response, failure *driverv1.Failure, err error) (*Response, error) {
	if err != nil {
		return nil, failureToWire(err, failure)
	}
	return out, nil
}
