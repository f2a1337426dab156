// Package check tests whether the credentials of a namespace's classes will do. It changes nothing.
package check

import (
	"context"
	"fmt"
	"slices"
	"sync"

	"github.com/gardener/machine-controller-manager/pkg/apis/machine/v1alpha1"

	"github.com/mcm-driver/mcm-driver/internal/cli/terminal"
	"github.com/mcm-driver/mcm-driver/internal/cluster"
	"github.com/mcm-driver/mcm-driver/internal/fleet"
	"github.com/mcm-driver/mcm-driver/internal/plan"
	"github.com/mcm-driver/mcm-driver/pkg/driver"
	"github.com/mcm-driver/mcm-driver/pkg/tags"
)

// Checker checks namespaces, several at a time. They share the Driver's rate limits.
type Checker struct {
	Driver driver.AccessChecker
	// Target returns a namespace's target cluster. It is called only if the policy turns volumes on.
	Target func(namespace string) (cluster.Target, error)
	// Control reads the pools, which may have no Machine.
	Control *cluster.Client
	// AcceptUntested holds patterns for the permissions that need not be testable.
	AcceptUntested []string
	// Clouds are those that the Driver serves. SkipOtherClouds leaves out the classes of any other.
	Clouds          plan.Clouds
	SkipOtherClouds bool
	// Progress may be nil.
	Progress *terminal.Progress
}

// Namespace is the result for one namespace.
type Namespace struct {
	Name     string    `json:"namespace"`
	Accounts []Account `json:"accounts,omitempty"`
	// Errors say what could not be checked, besides single accounts.
	Errors []string `json:"errors,omitempty"`
	// Skipped says what was left out on purpose.
	Skipped []string `json:"skipped,omitempty"`
}

// Run checks each set of credentials of a fleet. With a selector, those are the credentials of the chosen Machines.
func (c Checker) Run(ctx context.Context, f *cluster.Fleet) *Namespace {
	n, policy := &Namespace{Name: f.Namespace}, f.Policy()
	accounts := c.servedAccounts(f, n)
	// On another cloud, neither the policy nor the volumes matter.
	if len(accounts) == 0 && len(f.VolumeAccounts()) > 0 {
		return n
	}
	if err := policy.Err(); err != nil {
		n.Fail(fmt.Errorf("what the policy needs is unknown, because %s in the Secret %s cannot be read: %w", tags.PolicyKey, tags.PolicySecret, err))
	}
	templates, err := c.templates(ctx, f)
	if err != nil {
		n.Fail(fmt.Errorf("the pools that have no Machine are unknown: %w", err))
	}
	volumes, err := c.volumes(ctx, f)
	if err != nil {
		n.Fail(fmt.Errorf("the tags of the volumes are unknown: %w", err))
	}
	pools := poolsOf(f, templates, n.Fail)
	var requests []driver.AccessRequest
	for _, account := range accounts {
		req := driver.AccessRequest{Secret: account.Secret, Policy: policy, Volumes: volumes}
		for _, class := range account.Classes {
			req.Pools = append(req.Pools, pools[class.Name]...)
			if len(pools[class.Name]) == 0 && !f.Selected {
				req.Pools = append(req.Pools, PoolOfClass(class))
			}
		}
		if len(req.Pools) > 0 {
			requests = append(requests, req)
		}
	}
	c.Progress.Setf("Asking the cloud about the permissions")
	// The accounts are asked at once, so that one which hangs leaves time for the others.
	n.Accounts = make([]Account, len(requests))
	var wg sync.WaitGroup
	for i, req := range requests {
		wg.Go(func() {
			n.Accounts[i] = Credentials(ctx, c.Driver, req)
			n.Accounts[i].accept(c.AcceptUntested)
		})
	}
	wg.Wait()
	return n
}

// servedAccounts returns the accounts on the driver's clouds, and names the others in n.
func (c Checker) servedAccounts(f *cluster.Fleet, n *Namespace) (served []fleet.VolumeAccount) {
	for _, account := range f.VolumeAccounts() {
		provider := account.Classes[0].Provider
		if !c.Clouds.IsOther(provider) {
			served = append(served, account)
			continue
		}
		var classes []string
		for _, class := range account.Classes {
			if !f.Selected || slices.ContainsFunc(f.Machines, func(m v1alpha1.Machine) bool { return m.Spec.Class.Name == class.Name }) {
				classes = append(classes, class.Name)
			}
		}
		switch why := plan.OnOtherCloud(provider, classes...); {
		case len(classes) == 0:
		case c.SkipOtherClouds:
			n.Skipped = append(n.Skipped, why)
		default:
			n.Errors = append(n.Errors, why+plan.SkipOtherCloudsAdvice)
		}
	}
	return served
}

// volumes returns the persistent volumes that the driver would tag.
func (c Checker) volumes(ctx context.Context, f *cluster.Fleet) (tagged []driver.PersistentVolume, _ error) {
	if !f.Policy().TagsVolumes() {
		return nil, nil
	}
	target, err := c.Target(f.Namespace)
	if err != nil || target.Client == nil {
		return nil, err
	}
	volumes, _, err := f.Volumes(ctx, target)
	for _, v := range volumes {
		tagged = append(tagged, v.ForDriver())
	}
	return tagged, err
}

// Fail records why the namespace could not be checked, or not to the end.
func (n *Namespace) Fail(err error) {
	n.Errors = append(n.Errors, err.Error())
}

// Complete reports whether the cloud answered every test that counts.
func (n *Namespace) Complete() bool {
	return len(n.Errors) == 0 && !slices.ContainsFunc(n.Accounts, func(a Account) bool { return a.count().unanswered > 0 })
}
