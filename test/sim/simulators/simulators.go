// Package simulators lists the cloud simulators, for what runs on every cloud.
package simulators

import (
	"net/http"

	"github.com/mcm-driver/mcm-driver/test/sim"
	"github.com/mcm-driver/mcm-driver/test/sim/awssim"
	"github.com/mcm-driver/mcm-driver/test/sim/azuresim"
	"github.com/mcm-driver/mcm-driver/test/sim/gcpsim"
)

// Names lists the clouds.
var Names = []string{"aws", "azure", "gcp"}

// Simulator is a cloud that can also be called without the network.
type Simulator interface {
	sim.Cloud
	http.Handler
}

// New starts the named cloud's simulator, or returns nil if there is none.
func New(name string) sim.Cloud {
	return NewIn(name, sim.NewWorld())
}

// NewIn is New for an account that is this empty World.
func NewIn(name string, world *sim.World) Simulator {
	switch name {
	case "aws":
		return awssim.NewIn(world)
	case "azure":
		return azuresim.NewIn(world)
	case "gcp":
		return gcpsim.NewIn(world)
	}
	return nil
}
