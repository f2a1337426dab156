package audit

import (
	"context"
	"fmt"
	"iter"
	"maps"
	"slices"
	"strings"
	"time"

	"k8s.io/utils/ptr"

	"github.com/mcm-driver/mcm-driver/internal/fleet"
	"github.com/mcm-driver/mcm-driver/pkg/driver"
	"github.com/mcm-driver/mcm-driver/pkg/tags"
	"github.com/mcm-driver/mcm-driver/pkg/tags/ledger"
)

// ResourceRow is one resource. A row without a Resource stands for something that was not read, and never complies.
type ResourceRow struct {
	Namespace string `json:"namespace"`
	Project   string `json:"project"`
	Shoot     string `json:"shoot"`
	Account   string `json:"account"`
	Region    string `json:"region"`
	// Pool and Machine are as in Row.
	Pool     string `json:"pool"`
	Machine  string `json:"machine"`
	Claim    string `json:"claim"`
	Kind     string `json:"kind"`
	Resource string `json:"resource"`
	Complies bool   `json:"complies"`
	Why      string `json:"why"`
	Checked  string `json:"checked"`
	// Tags holds each key of --require, with nil if the resource lacks it.
	Tags map[string]*string `json:"tags"`
}

// keys returns each key of --require once.
func (o Options) keys() (keys []string) {
	for _, requirement := range o.Require {
		if !slices.Contains(keys, requirement.Key) {
			keys = append(keys, requirement.Key)
		}
	}
	return keys
}

func resourceColumns(keys []string) []string {
	return append([]string{"namespace", "project", "shoot", "account", "region", "pool", "machine", "claim", "kind", "resource", "complies", "why", "checked"}, tagColumns(keys)...)
}

func tagColumns(keys []string) (columns []string) {
	for _, key := range keys {
		columns = append(columns, "tag:"+key)
	}
	return columns
}

func (r ResourceRow) cells(keys []string) []string {
	cells := []string{r.Namespace, r.Project, r.Shoot, r.Account, r.Region, r.Pool, r.Machine, r.Claim, r.Kind, r.Resource, fmt.Sprint(r.Complies), r.Why, r.Checked}
	for _, key := range keys {
		cells = append(cells, ptr.Deref(r.Tags[key], ""))
	}
	return cells
}

func (n *Namespace) resourceRows(keys []string) iter.Seq[ResourceRow] {
	return func(yield func(ResourceRow) bool) {
		for _, s := range n.subjects {
			for _, row := range n.resourceRowsOf(s, keys) {
				if !yield(row) {
					return
				}
			}
		}
		if len(n.failures) > 0 {
			yield(n.resourceRowsOf(&subject{unread: strings.Join(n.failures, "; "), checked: time.Now()}, keys)[0])
		}
	}
}

func (n *Namespace) resourceRowsOf(s *subject, keys []string) (rows []ResourceRow) {
	rowOf := func(r resource, complies bool, why string) ResourceRow {
		row := ResourceRow{
			Namespace: n.Name, Project: n.project, Shoot: n.shoot, Account: s.location.Account, Region: s.location.Region,
			Pool: s.pool, Machine: s.name, Claim: s.claim, Kind: string(r.kind), Resource: r.name,
			Complies: complies, Why: why, Checked: timestamp(s.checked), Tags: map[string]*string{},
		}
		for i, key := range keys {
			if row.Tags[key] = nil; r.values != nil {
				row.Tags[key] = r.values[i]
			}
		}
		return row
	}
	for _, r := range s.resources {
		if r.kind != tags.Network {
			rows = append(rows, rowOf(r, s.complies(r), s.why(r)))
		}
	}
	if s.unread == "" {
		return rows
	}
	var rest resource
	if s.kind == ofVolume {
		rest.kind = tags.Volume
	}
	return append(rows, rowOf(rest, false, "not read: "+s.unread))
}

// why says what keeps a resource from complying, or is empty.
func (s *subject) why(r resource) string {
	if r.notOurs {
		return s.problem
	}
	var reasons []string
	for _, t := range s.findings(r) {
		reasons = append(reasons, t.why())
	}
	return strings.Join(reasons, "; ")
}

func (t tag) why() string {
	key := tags.Quote(t.Key)
	switch {
	case t.Actual == nil && t.unmet != nil:
		return key + " is missing" + t.unmet.nearMiss
	case t.Actual == nil:
		return key + " is missing"
	case t.State == ledger.Stale:
		return key + " is no longer wanted"
	case t.unmet != nil && (t.Wanted == nil || *t.Wanted == *t.Actual):
		return key + " is " + tags.Quote(*t.Actual) + ", which fails the requirement " + t.unmet.requirements
	}
	return key + " is " + tags.Quote(*t.Actual) + " and must be " + tags.Quote(ptr.Deref(t.Wanted, ""))
}

// nameShoot goes by the namespace's name, which shows both names unless the Shoot is very old. The sidecar's own rights
// do not reach its Cluster, so an error there only leaves the two columns empty.
func (n *namespaceAudit) nameShoot(ctx context.Context) {
	if parts := strings.Split(n.Name, "--"); len(parts) == 3 && parts[0] == "shoot" {
		n.project, n.shoot = parts[1], parts[2]
	} else if n.ByResource {
		if shoot, _ := n.ReadShoot(ctx, n.Name); shoot != nil {
			n.project, n.shoot = shoot.Facts.Variables()["project"], shoot.Facts.Name
		}
	}
}

// locate can cost a call to the cloud, so it runs only for the report that shows its answer.
func (n *namespaceAudit) locate(ctx context.Context) {
	if !n.ByResource {
		return
	}
	n.locations = map[string]driver.Location{}
	for _, account := range n.accounts {
		locations, err := n.Inspector.Locate(ctx, account.Secret, account.Classes)
		if err != nil {
			n.failures = append(n.failures, "the account of the credentials is unknown: "+driver.AsError(err).Message)
		}
		maps.Copy(n.locations, locations)
	}
}

func (n *namespaceAudit) accountID(account fleet.VolumeAccount) string {
	for _, class := range account.Classes {
		if location, ok := n.locations[class.Name]; ok {
			return location.Account
		}
	}
	return ""
}
