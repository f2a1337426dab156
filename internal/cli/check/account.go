package check

import (
	"context"
	"path"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"

	"github.com/mcm-driver/mcm-driver/pkg/driver"
)

// The results of a read, and of a login.
const (
	ok         = "ok"
	refused    = "refused"
	unanswered = string(driver.Unanswered)
)

// Account is the result for one set of credentials.
type Account struct {
	Provider string   `json:"provider"`
	Secrets  []string `json:"secrets"`
	Classes  []string `json:"classes"`
	// Failure is set if nothing could be tested.
	Failure     *Test  `json:"failure,omitempty"`
	Permissions []Test `json:"permissions"`
	Reads       []Test `json:"reads"`
	// Grant is the statement or command that grants the denied permissions that are needed.
	Grant string `json:"grant,omitempty"`
}

// Test is one permission, or one kind of read.
type Test struct {
	Name  string       `json:"name,omitempty"`
	Scope string       `json:"scope,omitempty"`
	Uses  []driver.Use `json:"uses,omitempty"`
	// Needed is false if nothing uses it, or only volumes do while the policy leaves them off.
	Needed bool   `json:"needed"`
	Result string `json:"result"`
	Detail string `json:"detail,omitempty"`
	// Remedy says what would make it testable, or what to do about a denial besides a grant.
	Remedy string `json:"remedy,omitempty"`
	// Pools names the pools that got a result other than granted.
	Pools []string `json:"pools,omitempty"`
	// Accepted marks a permission that is not testable, and that the caller vouches for.
	Accepted bool `json:"accepted,omitempty"`
}

// Credentials tests one set of credentials.
func Credentials(ctx context.Context, d driver.AccessChecker, req driver.AccessRequest) Account {
	a := Account{Provider: req.Pools[0].MachineClass.Provider, Secrets: []string{}, Permissions: []Test{}, Reads: []Test{}}
	for _, pool := range req.Pools {
		class := pool.MachineClass
		a.Classes = append(a.Classes, class.Name)
		// Where a class names both, the other Secret holds the user data.
		for _, ref := range []*corev1.SecretReference{class.CredentialsSecretRef, class.SecretRef} {
			if ref != nil {
				a.Secrets = append(a.Secrets, ref.Name)
				break
			}
		}
	}
	slices.Sort(a.Secrets)
	slices.Sort(a.Classes)
	a.Secrets, a.Classes = slices.Compact(a.Secrets), slices.Compact(a.Classes)

	report, err := d.CheckAccess(ctx, req)
	if err != nil {
		a.Failure = &Test{Needed: true}
		a.Failure.Result, a.Failure.Detail = outcome(err)
		return a
	}
	needed := func(uses []driver.Use) bool {
		return slices.ContainsFunc(uses, func(use driver.Use) bool { return use != driver.ForVolumes || req.Policy.TagsVolumes() })
	}
	for _, p := range report.Permissions {
		a.Permissions = append(a.Permissions, Test{
			Name: p.Name, Scope: p.Scope, Uses: p.Uses, Needed: needed(p.Uses), Result: string(p.Access), Detail: p.Detail, Remedy: p.Remedy, Pools: p.Pools,
		})
	}
	if a.Grant = report.GrantWithoutVolumes; req.Policy.TagsVolumes() {
		a.Grant = report.Grant
	}
	for _, read := range report.Reads {
		test := Test{Name: read.Name, Scope: read.Scope, Uses: read.Uses, Needed: needed(read.Uses)}
		test.Result, test.Detail = outcome(read.Err)
		a.Reads = append(a.Reads, test)
	}
	return a
}

func outcome(err error) (result, detail string) {
	if err == nil {
		return ok, ""
	}
	failure := driver.AsError(err)
	if failure.Lasts() {
		return refused, failure.Message
	}
	return unanswered, failure.Message
}

// accept marks the permissions that are not testable and whose names match a pattern, in which a star stands for any text.
func (a Account) accept(patterns []string) {
	// The star of path.Match stops at a slash, and Azure's names have them.
	flat := strings.NewReplacer("/", ":").Replace
	for i, test := range a.Permissions {
		a.Permissions[i].Accepted = test.Result == string(driver.NotTestable) && slices.ContainsFunc(patterns, func(pattern string) bool {
			matches, _ := path.Match(flat(pattern), flat(test.Name))
			return matches
		})
	}
}

type counts struct {
	passed, findings, untestable, accepted, unanswered int
}

// count goes over the tests that are needed.
func (a Account) count() (c counts) {
	tests := slices.Concat(a.Permissions, a.Reads)
	if a.Failure != nil {
		tests = append(tests, *a.Failure)
	}
	for _, test := range tests {
		if !test.Needed {
			continue
		}
		switch test.Result {
		case ok, string(driver.Granted):
			c.passed++
		case refused, string(driver.Denied):
			c.findings++
		case string(driver.NotTestable):
			if c.untestable++; test.Accepted {
				c.accepted++
			}
		default:
			c.unanswered++
		}
	}
	return c
}
