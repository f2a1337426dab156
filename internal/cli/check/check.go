// Package check tests whether the credentials of a namespace's classes will do. It changes nothing.
package check

import (
	"context"
	"fmt"
	"slices"
	"sync"

	"github.com/gardener/machine-controller-manager/pkg/apis/machine/v1alpha1"
	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/mcm-driver/mcm-driver/internal/cli/terminal"
	"github.com/mcm-driver/mcm-driver/internal/cluster"
	"github.com/mcm-driver/mcm-driver/internal/fleet"
	"github.com/mcm-driver/mcm-driver/pkg/driver"
	"github.com/mcm-driver/mcm-driver/pkg/tags"
)

// Checker checks namespaces, several at a time. They share the Driver's rate limits.
type Checker struct {
	Driver driver.AccessChecker
	// Target returns a namespace's target cluster. It is called only if the policy turns volumes on.
	Target func(namespace string) (cluster.Target, error)
	// Progress may be nil.
	Progress *terminal.Progress
}

// Namespace is the result for one namespace.
type Namespace struct {
	Name     string    `json:"namespace"`
	Accounts []Account `json:"accounts,omitempty"`
	// Errors say what could not be checked, besides single accounts.
	Errors []string `json:"errors,omitempty"`
}

// Run checks each set of credentials of a fleet. With a selector, those are the credentials of the chosen Machines.
func (c Checker) Run(ctx context.Context, f *cluster.Fleet) *Namespace {
	n, policy := &Namespace{Name: f.Namespace}, f.Policy()
	if err := policy.Err(); err != nil {
		n.Fail(fmt.Errorf("what the policy needs is unknown, because %s in the Secret %s cannot be read: %w", tags.PolicyKey, tags.PolicySecret, err))
	}
	used, machines := sets.New[string](), map[fleet.Account][]driver.Subject{}
	for i := range f.Machines {
		machine := &f.Machines[i]
		class := f.Class(machine.Spec.Class.Name)
		switch {
		case class.Object == nil && !used.Has(class.Name):
			n.Fail(fmt.Errorf("the MachineClass %s of Machine %s does not exist", tags.Quote(class.Name), machine.Name))
		case class.Object != nil && machine.Spec.ProviderID != "" && machine.DeletionTimestamp == nil:
			machines[class.Account] = append(machines[class.Account], driver.Subject{Name: machine.Name, ProviderID: machine.Spec.ProviderID, Class: class.Object})
		}
		used.Insert(class.Name)
	}
	volumes, volumesErr := c.volumes(ctx, f)
	var requests []driver.AccessRequest
	for _, account := range f.VolumeAccounts() {
		req := driver.AccessRequest{Secret: account.Secret, Machines: machines[account.Account]}
		req.Classes = slices.DeleteFunc(account.Classes, func(class *v1alpha1.MachineClass) bool { return f.Selected && !used.Has(class.Name) })
		if len(req.Classes) == 0 {
			continue
		}
		for _, volume := range volumes {
			req.Volumes = append(req.Volumes, driver.Subject{Name: volume.Object.Name, Class: req.Classes[0], Volume: &volume.Object.Spec.PersistentVolumeSource})
		}
		requests = append(requests, req)
	}
	c.Progress.Setf("Asking the cloud about the permissions")
	// The accounts are asked at once, so that one which hangs leaves time for the others.
	n.Accounts = make([]Account, len(requests))
	var wg sync.WaitGroup
	for i, req := range requests {
		wg.Go(func() { n.Accounts[i] = Credentials(ctx, c.Driver, req, policy) })
	}
	wg.Wait()
	if volumesErr != nil && slices.ContainsFunc(n.Accounts, Account.lacksVolume) {
		n.Fail(fmt.Errorf("some permissions can be tested only on a volume, and the volumes could not be read: %w", volumesErr))
	}
	return n
}

// volumes returns volumes to ask about, since some permissions can be tested only on a resource that exists.
func (c Checker) volumes(ctx context.Context, f *cluster.Fleet) ([]fleet.Volume, error) {
	if !f.Policy().TagsVolumes() {
		return nil, nil
	}
	target, err := c.Target(f.Namespace)
	if err != nil || target.Client == nil {
		return nil, err
	}
	volumes, _, err := f.Volumes(ctx, target)
	return volumes, err
}

// Fail records why the namespace could not be checked, or not to the end.
func (n *Namespace) Fail(err error) {
	n.Errors = append(n.Errors, err.Error())
}

// Complete reports whether the cloud answered every test that counts.
func (n *Namespace) Complete() bool {
	return len(n.Errors) == 0 && !slices.ContainsFunc(n.Accounts, func(a Account) bool { return a.count().unanswered > 0 })
}
