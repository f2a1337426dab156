package status

import (
	"github.com/mcm-driver/mcm-driver/internal/cluster"
	"github.com/mcm-driver/mcm-driver/pkg/tags"
)

// Control is what a namespace of the control cluster says about all its machines and volumes.
type Control struct {
	Namespace string
	// Policy is nil if its Secret is missing, or if PolicyHidden says that the caller may not read it.
	Policy       *tags.Policy
	PolicyHidden bool
	Driver       cluster.Driver
}

// judge adds to a report what holds for the whole namespace.
func (c Control) judge(r *Report, criteria Criteria) {
	problem := func(message string) { r.Problems = append(r.Problems, Problem{c.Namespace, message}) }
	// A right that the caller lacks can be granted, so a gate does not do without it unasked. A Shoot has neither object.
	unverified := func(what string, denied bool) {
		if denied && c.Namespace != "" && criteria.IsGate() && !criteria.AcceptUnverified {
			problem("a gate cannot tell " + what + "; get that right, or pass --accept-unverified")
			r.Unverifiable = true
		} else {
			r.Unverified = append(r.Unverified, what)
		}
	}
	switch {
	// A hibernated cluster has no driver, and no report that could be out of date either.
	case r.Empty():
	case c.Driver.State == cluster.DriverStopped:
		problem("no driver is running, so the reports may be out of date: " + c.Driver.Detail)
	case c.Driver.State == cluster.DriverUnknown:
		unverified("whether a driver is keeping the reports up to date, because "+c.Driver.Detail, c.Driver.LeaseHidden)
	}
	switch {
	case c.PolicyHidden:
		unverified("whether the operator's policy is paused or has an edit on its way, because you may not read the Secret "+tags.PolicySecret, true)
	case c.Policy.Err() != nil:
		problem("the operator's policy is unreadable: " + c.Policy.Err().Error())
	case c.Policy.Paused() && criteria.IsGate():
		problem("the operator's policy is paused, so nothing keeps the tags in place")
	}
}
