package driver

import (
	"maps"
	"slices"
)

// VolumeSearch tracks the volumes that have yet to be found. A PersistentVolume does not say which MachineClass it
// belongs to, so it is looked for in one account or region after another. Each entry is the result to report if the
// volume is found nowhere, or nil while there is none.
type VolumeSearch map[string]*Result

// Add starts the search for a volume.
func (s VolumeSearch) Add(name string) {
	s[name] = nil
}

// Lacks reports whether a volume has yet to be found.
func (s VolumeSearch) Lacks(name string) bool {
	_, ok := s[name]
	return ok
}

// Found records the result from one account or region, and reports whether the volume was found there. If so, the
// caller reports the result.
func (s VolumeSearch) Found(result Result) bool {
	switch {
	case !s.Lacks(result.Subject):
		return false
	case result.InProgress:
		return true
	case weightOfMiss(result) < 0:
		delete(s, result.Subject)
		return true
	case s[result.Subject] == nil || weightOfMiss(result) > weightOfMiss(*s[result.Subject]):
		s[result.Subject] = new(result)
	}
	return false
}

// End reports the volumes that were found nowhere.
func (s VolumeSearch) End(report func(Result)) {
	for _, name := range slices.Sorted(maps.Keys(s)) {
		if s[name] == nil {
			s[name] = &Result{Subject: name, UpdateMachineResponse: &UpdateMachineResponse{
				Reason: NotOurs, OtherStorage: true, Message: "it is not a block volume of the machines' cloud, and is left alone",
			}}
		}
		report(*s[name])
	}
}

// weightOfMiss ranks the results that do not find a volume, to choose the one to report. A failed read ranks highest,
// because the volume may be there. It is negative for a result that does find the volume.
func weightOfMiss(result Result) int {
	switch reason := result.Reason; {
	case result.Differs || result.Ledger != "":
		return -1
	case reason == NotOurs && result.OtherStorage:
		return 0
	case reason == VolumeNotFound:
		return 1
	case reason == NotOurs:
		return 2
	case result.Transient:
		return 4
	case reason == PermissionDenied || reason == CloudError:
		return 3
	}
	return -1
}
