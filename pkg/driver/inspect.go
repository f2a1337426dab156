package driver

import (
	"context"

	"github.com/mcm-driver/mcm-driver/pkg/tags"
	"github.com/mcm-driver/mcm-driver/pkg/tags/ledger"
)

// Inspector is a driver that can show the tags on each resource. Its calls write nothing. Each result has an
// Inspection, unless the class or Secret cannot be used or the volume belongs to another storage driver.
type Inspector interface {
	InspectMachines(ctx context.Context, req *UpdateMachinesRequest, report func(Result)) error
	InspectVolumes(ctx context.Context, req *UpdateVolumesRequest, report func(Result)) error
}

// Inspection is the wanted and the actual tags of a machine or a volume.
type Inspection struct {
	Plan      *tags.Plan
	Resources []InspectedResource
	// Complete says that every resource was read. Otherwise the result's message says why not.
	Complete bool
}

// InspectedResource is one resource with all of its tags and those that it lacks, in key order.
type InspectedResource struct {
	Kind tags.Kind
	Name string
	Tags []ledger.Comparison
}
