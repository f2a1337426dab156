package gcp

import (
	"regexp"

	"github.com/gardener/machine-controller-manager/pkg/util/provider/machinecodes/codes"

	"github.com/mcm-driver/mcm-driver/pkg/driver"
	"github.com/mcm-driver/mcm-driver/pkg/providers/providerspec"
	"github.com/mcm-driver/mcm-driver/pkg/tags"
)

// The API lists disk types only per zone. The Hyperdisk family still grows, so any of its names passes.
var knownDiskType = regexp.MustCompile(`^(|` + scratch + `|local-ssd|pd-(standard|balanced|ssd|extreme)|hyperdisk-[a-z-]+)$`)

// ForeseeRefusal names a disk type that GCP does not have.
func (*Provider) ForeseeRefusal(raw []byte) error {
	s, err := providerspec.Decode[spec](raw)
	if err != nil {
		return err
	}
	for i, disk := range s.Disks {
		if !knownDiskType.MatchString(disk.Type) {
			return driver.Errorf(codes.InvalidArgument, "providerSpec.disks[%d].type is %s and must be pd-standard, pd-balanced, pd-ssd, pd-extreme, a Hyperdisk type or %s",
				i, tags.Quote(disk.Type), scratch)
		}
	}
	return nil
}
