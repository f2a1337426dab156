package rpc

import (
	"context"
	"encoding/json"

	"github.com/gardener/machine-controller-manager/pkg/util/provider/machinecodes/codes"
	"google.golang.org/grpc"
	grpccodes "google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/mcm-driver/mcm-driver/pkg/driver"
	driverv1 "github.com/mcm-driver/mcm-driver/pkg/driver/api/mcmdriver/v1"
	"github.com/mcm-driver/mcm-driver/pkg/tags"
)

var _ driver.VolumeDriver = (*Client)(nil)

// UpdateVolumes runs one pass over persistent volumes.
func (c *Client) UpdateVolumes(ctx context.Context, req *driver.UpdateVolumesRequest, report func(driver.Result)) error {
	ctx, cancel := withDeadline(ctx, driverv1.DriverService_UpdateVolumes_FullMethodName)
	defer cancel()
	w, err := volumesToWire(req)
	if err != nil {
		return err
	}
	stream, err := c.service.UpdateVolumes(ctx, w)
	if err == nil {
		err = receiveAll(stream, func(w *driverv1.UpdateVolumesResponse) {
			report(driver.Result{Subject: w.Volume, InProgress: w.InProgress, UpdateMachineResponse: updateFromWire(w.Result)})
		})
	}
	if status.Code(err) == grpccodes.Unimplemented {
		return driver.Errorf(codes.Unimplemented, "the driver at --driver-endpoint cannot tag volumes")
	}
	if err != nil {
		_, err = failureFromWire(err)
	}
	return err
}

func (s *service) UpdateVolumes(w *driverv1.UpdateVolumesRequest, stream grpc.ServerStreamingServer[driverv1.UpdateVolumesResponse]) error {
	volumes, ok := s.driver.(driver.VolumeDriver)
	if !ok {
		return s.UnimplementedDriverServiceServer.UpdateVolumes(w, stream)
	}
	return guard(stream.Context(), driverv1.DriverService_UpdateVolumes_FullMethodName, func(ctx context.Context) error {
		req, err := volumesFromWire(w)
		// A pass can take minutes, and need not hold its request twice.
		w.Reset()
		if err == nil {
			err = volumes.UpdateVolumes(ctx, req, func(result driver.Result) {
				// A failed Send ends the stream, which the pass learns from its context.
				_ = stream.Send(&driverv1.UpdateVolumesResponse{
					Volume: result.Subject, InProgress: result.InProgress, Result: updateToWire(result.UpdateMachineResponse),
				})
			})
		}
		if err != nil {
			return failureToWire(err, &driverv1.Failure{})
		}
		return nil
	})
}

func volumesToWire(r *driver.UpdateVolumesRequest) (*driverv1.UpdateVolumesRequest, error) {
	w := &driverv1.UpdateVolumesRequest{Secret: withoutUserData(secretToWire(r.Secret)), Policy: policyToWire(r.Policy), DryRun: r.DryRun}
	for _, class := range r.Classes {
		w.MachineClasses = append(w.MachineClasses, classToWire(class))
	}
	for _, v := range r.Volumes {
		source, err := json.Marshal(v.Source)
		if err != nil {
			return nil, driver.Errorf(codes.InvalidArgument, "the source of volume %s: %v", tags.Quote(v.Name), err)
		}
		w.Volumes = append(w.Volumes, &driverv1.PersistentVolume{
			Name: v.Name, Uid: v.UID, Source: source, Record: v.Ledger,
			ClaimNamespace: v.Claim.Namespace, ClaimName: v.Claim.Name, ClaimAnnotations: v.Claim.Annotations,
		})
	}
	return w, nil
}

func volumesFromWire(w *driverv1.UpdateVolumesRequest) (*driver.UpdateVolumesRequest, error) {
	r := &driver.UpdateVolumesRequest{Secret: secretFromWire(withoutUserData(w.Secret)), Policy: policyFromWire(w.Policy), DryRun: w.DryRun}
	for _, class := range w.MachineClasses {
		r.Classes = append(r.Classes, classFromWire(class))
	}
	for _, v := range w.Volumes {
		volume := driver.PersistentVolume{
			Name: v.Name, UID: v.Uid, Ledger: v.Record,
			Claim: tags.VolumeClaim{Namespace: v.ClaimNamespace, Name: v.ClaimName, Annotations: v.ClaimAnnotations},
		}
		if err := json.Unmarshal(v.Source, &volume.Source); err != nil {
			return nil, driver.Errorf(codes.InvalidArgument, "the source of volume %s: %v", tags.Quote(v.Name), err)
		}
		r.Volumes = append(r.Volumes, volume)
	}
	return r, nil
}
