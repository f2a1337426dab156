package rpc

import (
	"context"
	"errors"
	"io"
	"slices"
	"sync"

	"github.com/gardener/machine-controller-manager/pkg/util/provider/machinecodes/codes"
	"golang.org/x/sync/errgroup"
	"google.golang.org/grpc"
	grpccodes "google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/mcm-driver/mcm-driver/pkg/driver"
	driverv1 "github.com/mcm-driver/mcm-driver/pkg/driver/api/mcmdriver/v1"
)

// callsInFlight limits the concurrent UpdateMachine calls to a server that lacks UpdateMachines. It is high enough for
// that server to batch its cloud requests.
const callsInFlight = 200

// UpdateMachine reconciles a machine's tags. It leaves the user data out of the request.
func (c *Client) UpdateMachine(ctx context.Context, req *driver.UpdateMachineRequest) (*driver.UpdateMachineResponse, error) {
	w, err := c.service.UpdateMachine(ctx, &driverv1.UpdateMachineRequest{
		Machine:      machineToWire(req.Machine),
		MachineClass: classToWire(req.MachineClass),
		Secret:       withoutUserData(secretToWire(req.Secret)),
		Policy:       policyToWire(req.Policy),
		DryRun:       req.DryRun,
		RecordOnly:   req.LedgerOnly,
		Contended:    req.Contended,
		Settings:     req.Settings,
		Cleared:      texts[string](req.Cleared),
	})
	if err != nil {
		_, err = failureFromWire(err)
		return nil, err
	}
	return answerTo(req.Settings, w), nil
}

// UpdateMachines runs one pass. If the server lacks that call, it calls UpdateMachine for each machine.
func (c *Client) UpdateMachines(ctx context.Context, req *driver.UpdateMachinesRequest, report func(driver.Result)) error {
	err := c.streamPass(ctx, req, report)
	if status.Code(err) == grpccodes.Unimplemented {
		c.updateEach(ctx, req, report)
		return nil
	}
	if err != nil {
		_, err = failureFromWire(err)
	}
	return err
}

func (c *Client) streamPass(ctx context.Context, req *driver.UpdateMachinesRequest, report func(driver.Result)) error {
	ctx, cancel := withDeadline(ctx, driverv1.DriverService_UpdateMachines_FullMethodName)
	defer cancel()
	stream, err := c.service.UpdateMachines(ctx, passToWire(req))
	if err != nil {
		return err
	}
	return receiveAll(stream, func(w *driverv1.UpdateMachinesResponse) {
		report(driver.Result{Subject: w.Machine, InProgress: w.InProgress, UpdateMachineResponse: answerTo(req.Settings, w.Result)})
	})
}

func receiveAll[Message any](stream grpc.ServerStreamingClient[Message], take func(*Message)) error {
	message, err := stream.Recv()
	for ; err == nil; message, err = stream.Recv() {
		take(message)
	}
	if errors.Is(err, io.EOF) {
		return nil
	}
	return err
}

func (c *Client) updateEach(ctx context.Context, req *driver.UpdateMachinesRequest, report func(driver.Result)) {
	var calls errgroup.Group
	calls.SetLimit(callsInFlight)
	var reporting sync.Mutex
	for _, pool := range req.Pools {
		for _, member := range pool.Machines {
			calls.Go(func() error {
				resp, err := c.UpdateMachine(ctx, &driver.UpdateMachineRequest{
					Machine: pool.Machine(member), MachineClass: pool.MachineClass, Secret: req.Secret, Policy: req.Policy, DryRun: req.DryRun,
					Settings: req.Settings, Cleared: member.Cleared,
				})
				if err != nil {
					resp = asResult(pool, err)
				}
				reporting.Lock()
				defer reporting.Unlock()
				report(driver.Result{Subject: member.Name, UpdateMachineResponse: resp})
				return nil
			})
		}
	}
	_ = calls.Wait()
}

// asResult turns the error of one UpdateMachine call into a result. A transport failure or a panic is transient, and
// any other error means that the class or its Secret cannot be used.
func asResult(pool driver.Pool, err error) *driver.UpdateMachineResponse {
	failure := driver.AsError(err)
	if slices.Contains([]codes.Code{codes.Unavailable, codes.DeadlineExceeded, codes.Aborted}, failure.Code) || err.Error() == driver.ErrPanic.Error() {
		return &driver.UpdateMachineResponse{Reason: driver.CloudError, Message: failure.Message, Transient: true}
	}
	return driver.Unusable(pool.MachineClass, err)
}
