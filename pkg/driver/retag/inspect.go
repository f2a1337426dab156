package retag

import (
	"github.com/mcm-driver/mcm-driver/pkg/driver"
	"github.com/mcm-driver/mcm-driver/pkg/tags"
)

// inspect lists what the pass has read of a subject.
func (s *subject) inspect() *driver.Inspection {
	plan := s.Plan
	inspection := &driver.Inspection{Plan: plan, Complete: len(s.resources) > 0 && len(s.resources) == len(s.observation.Resources) && s.observation.Unread == nil}
	for _, r := range s.resources {
		var identity map[string]string
		if r.target.Kind != tags.Network && !s.isVolume() {
			identity = plan.ReservedTags(s.Name, r.Own)
		}
		inspection.Resources = append(inspection.Resources, driver.InspectedResource{
			Kind: r.target.Kind, Name: r.Name, Tags: s.Compare(r.target, r.Tags, identity),
		})
	}
	return inspection
}
