package audit

import (
	"fmt"
	"strings"
)

// Summary is the outcome of all namespaces.
type Summary struct {
	// Complete says that everything was looked at, and that there was something to look at.
	Complete  bool `json:"complete"`
	Resources int  `json:"resources"`
	Complying int  `json:"complying"`
	// Unread counts the machines, volumes and namespaces that could not be read in full.
	Unread int `json:"unread"`
	// Problems counts the findings that are about no single tag.
	Problems int `json:"problems"`
	// LeftOut names what the flags have left out, and NeverCovered what no audit looks at.
	LeftOut      []string `json:"leftOut"`
	NeverCovered []string `json:"neverCovered"`

	skipped int
}

func newSummary(o Options) Summary {
	s := Summary{LeftOut: []string{}, NeverCovered: []string{"load balancers", "networks", "snapshots"}}
	switch {
	case o.Settings:
		s.NeverCovered = []string{"the fields that are never compared", "VMs without a Machine"}
		if s.LeftOut = append(s.LeftOut, "tags (--settings)"); o.Selected {
			s.LeftOut = append(s.LeftOut, "the other Machines (--selector)")
		}
	case o.Selected:
		s.LeftOut = append(s.LeftOut, "volumes, and resources without a selected Machine (--selector)")
	case o.NoVolumes:
		s.LeftOut = append(s.LeftOut, "volumes (--volumes=false)")
	case o.NoTarget:
		s.LeftOut = append(s.LeftOut, "volumes without the cluster's marks, and the policy's tags for volumes (--target-kubeconfig none)")
	}
	return s
}

func (s *Summary) add(n *Namespace, pools []Pool, problems []Problem) {
	for _, pool := range pools {
		s.Resources += pool.Resources
		s.Complying += pool.Complying
		s.Unread += pool.Unread
	}
	s.Unread += min(len(n.failures), 1)
	for _, problem := range problems {
		if !problem.Unread {
			s.Problems++
		}
	}
	if s.skipped == 0 && len(n.skipped) > 0 {
		s.LeftOut = append(s.LeftOut, "pools on other clouds (--skip-other-clouds)")
	}
	s.skipped += len(n.skipped)
}

// HasFindings reports whether anything that was looked at is wrong.
func (s Summary) HasFindings() bool {
	return s.Complying < s.Resources || s.Problems > 0
}

// String has the verdict in its last line.
func (s Summary) String() string {
	text := "Never audited: " + strings.Join(s.NeverCovered, ", ") + "\n"
	if len(s.LeftOut) > 0 {
		text += "Left out: " + strings.Join(s.LeftOut, "; ") + "\n"
	}
	text += s.verdict()
	switch {
	case s.Problems == 1:
		return text + "; 1 problem is named above"
	case s.Problems > 1:
		return fmt.Sprintf("%s; %d problems are named above", text, s.Problems)
	}
	return text
}

func (s Summary) verdict() string {
	text := fmt.Sprintf("%d of %d resources comply", s.Complying, s.Resources)
	switch {
	case s.Resources == 0 && s.Unread > 0:
		return "No resource could be read"
	case s.Resources == 0 && s.Complete:
		return "There is no resource to audit"
	case s.Resources == 0:
		return "No machine with a VM was found; check the namespace and the selector"
	// A share of what happened to be read would prove nothing.
	case s.Unread > 0:
		return fmt.Sprintf("%s, but not everything could be read (%d unread)", text, s.Unread)
	}
	return text + " (" + share(s.Complying, s.Resources) + ")"
}

// share rounds down, so that 100% means all.
func share(part, whole int) string {
	return strings.TrimSuffix(fmt.Sprintf("%.1f", float64(1000*part/max(whole, 1))/10), ".0") + "%"
}
