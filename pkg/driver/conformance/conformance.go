// Package conformance checks that a driver keeps the contract which MCM and the tag controller rely on. It
// needs only the driver's gRPC address, and judges by the driver's own answers. A driver may answer
// Unimplemented to UpdateMachines: those checks then go through UpdateMachine, as the sidecar's calls would.
//
// It creates over thirty VMs, all at once, and deletes them. Give it a class whose cluster tags no running MCM shares,
// or that MCM will delete the VMs as orphans.
package conformance

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"
	"testing"
	"time"

	"github.com/gardener/machine-controller-manager/pkg/apis/machine/v1alpha1"
	corev1 "k8s.io/api/core/v1"

	"github.com/mcm-driver/mcm-driver/pkg/driver/rpc"
)

// Config names the driver under test.
type Config struct {
	// Address is the server's unix://PATH.
	Address string
	// Class and Secret must be able to create a VM. The Secret holds user data.
	Class  *v1alpha1.MachineClass
	Secret *corev1.Secret
	// Volumes maps IDs to persistent volumes for which GetVolumeIDs must return them. They need not exist.
	Volumes map[string]*corev1.PersistentVolumeSpec
	// Setting, if it has a Name, adds the checks of settings, which take four more VMs.
	Setting Setting
	// Repeats is how often a call is made to show that it is idempotent. The default is 3, the least 2.
	Repeats int
	// Patience is how long the cloud may take to show a change. The default is five minutes.
	Patience time.Duration
	// Only, if set, names the one check to run, which saves the VMs of the others.
	Only string
}

// check is one rule of the contract. It has a machine of its own, which has no VM yet.
type check struct {
	name string
	run  func(context.Context, *machine) error
}

// Result is the outcome of one check.
type Result struct {
	Name string
	Err  error
}

// Run reports each check as a subtest of t.
func Run(t *testing.T, config Config) {
	t.Helper()
	results, err := Check(t.Context(), config)
	if err != nil {
		t.Fatal(err)
	}
	for _, result := range results {
		t.Run(result.Name, func(t *testing.T) {
			if result.Err != nil {
				t.Error(result.Err)
			}
		})
	}
}

// Check runs all checks. It deletes their VMs even if they fail or ctx ends. Its error is about the Config.
func Check(ctx context.Context, config Config) ([]Result, error) {
	if config.Class == nil || config.Secret == nil {
		return nil, errors.New("the conformance suite needs a Class and a Secret")
	}
	if s := config.Setting; s != (Setting{}) && (s.Name == "" || s.Values[0] == s.Values[1] || slices.Contains(s.Values[:], "")) {
		return nil, errors.New("the conformance suite's Setting needs a name and two different values")
	}
	config.Repeats, config.Patience = max(2, cmp.Or(config.Repeats, 3)), cmp.Or(config.Patience, 5*time.Minute)
	client, err := rpc.Dial(config.Address)
	if err != nil {
		return nil, err
	}
	defer client.Close()

	updates := slices.Concat(ledgerChecks, tagChecks, optionalChecks)
	checks := slices.Concat(lifecycleChecks, requestChecks, updates, singleChecks, inPasses(updates), passChecks)
	if config.Setting.Name != "" {
		checks = slices.Concat(checks, settingsChecks, inPasses(settingsChecks))
	}
	checks = slices.DeleteFunc(checks, func(c check) bool { return config.Only != "" && c.name != config.Only })
	if len(checks) == 0 {
		return nil, fmt.Errorf("the conformance suite has no check named %q", config.Only)
	}
	results := make([]Result, len(checks))
	var wg sync.WaitGroup
	for i, c := range checks {
		wg.Go(func() {
			m := newMachine(client, config)
			err := c.run(ctx, m)
			results[i] = Result{c.name, errors.Join(err, m.cleanUp(context.WithoutCancel(ctx)))}
		})
	}
	wg.Wait()
	return results, nil
}
