// Package simulators lists the cloud simulators, for what runs on every cloud.
package simulators

import (
	"github.com/mcm-driver/mcm-driver/test/sim"
	"github.com/mcm-driver/mcm-driver/test/sim/awssim"
	"github.com/mcm-driver/mcm-driver/test/sim/azuresim"
	"github.com/mcm-driver/mcm-driver/test/sim/gcpsim"
)

// Names lists the clouds.
var Names = []string{"aws", "azure", "gcp"}

// New starts the named cloud's simulator, or returns nil if there is none.
func New(name string) sim.Cloud {
	switch name {
	case "aws":
		return awssim.New()
	case "azure":
		return azuresim.New()
	case "gcp":
		return gcpsim.New()
	}
	return nil
}
