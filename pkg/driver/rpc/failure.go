package rpc

import (
	"github.com/gardener/machine-controller-manager/pkg/util/provider/machinecodes/codes"
	grpccodes "google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/mcm-driver/mcm-driver/pkg/driver"
	driverv1 "github.com/mcm-driver/mcm-driver/pkg/driver/api/mcmdriver/v1"
)

// failureToWire turns a driver's error into a status. failure holds the response that goes with it.
func failureToWire(err error, failure *driverv1.Failure) error {
	cause := driver.AsError(err)
	failure.Code = uint32(cause.Code)
	code := grpccodes.Code(cause.Code)
	if cause.Code == codes.Uninitialized {
		code = grpccodes.FailedPrecondition
	}
	detailed, detailErr := status.New(code, validText(cause.Message)).WithDetails(failure)
	if detailErr != nil {
		return status.Errorf(grpccodes.Internal, "encode the error %q: %v", cause.Message, detailErr)
	}
	return detailed.Err()
}

// failureFromWire is the reverse. Only the driver's own answer may keep its code: NotFound or Unimplemented
// from anything else would make MCM create a second VM or skip a step.
func failureFromWire(err error) (*driverv1.Failure, error) {
	received := status.Convert(err)
	for _, detail := range received.Details() {
		if failure, ok := detail.(*driverv1.Failure); ok && failure.Code != uint32(codes.OK) {
			return failure, &driver.Error{Code: codes.Code(failure.Code), Message: received.Message()}
		}
	}
	return nil, driver.Errorf(codes.Unavailable, "the driver did not answer: %s", received.Message())
}
