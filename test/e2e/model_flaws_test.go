package e2e

import (
	"context"
	"errors"
	"testing"
	"time"

	"github.com/gardener/machine-controller-manager/pkg/apis/machine/v1alpha1"
	corev1 "k8s.io/api/core/v1"

	"github.com/mcm-driver/mcm-driver/pkg/driver"
	"github.com/mcm-driver/mcm-driver/pkg/driver/router"
	"github.com/mcm-driver/mcm-driver/pkg/tags"
	"github.com/mcm-driver/mcm-driver/pkg/tags/ledger"
)

type (
	updateRequest  = driver.UpdateMachineRequest
	updateResponse = driver.UpdateMachineResponse
)

// lateRecorder writes to the cloud first, and has the ledger stored afterwards.
type lateRecorder struct{ driver.Driver }

func (d lateRecorder) UpdateMachine(ctx context.Context, req *updateRequest) (*updateResponse, error) {
	needed, err := d.Driver.UpdateMachine(ctx, req)
	if err != nil || needed.Reason != driver.LedgerNeeded || req.Machine.Spec.ProviderID == "" {
		return needed, err
	}
	req.Machine.Annotations[tags.LedgerAnnotation], req.LedgerOnly = needed.Ledger, false
	if _, err := d.Driver.UpdateMachine(ctx, req); err != nil {
		return nil, err
	}
	return needed, nil
}

// misreader changes each claim of the ledger before the driver sees it.
type misreader struct {
	driver.Driver
	change func(*ledger.Entry)
}

func (d misreader) UpdateMachine(ctx context.Context, req *updateRequest) (*updateResponse, error) {
	if owned, err := ledger.Parse(req.Machine.Annotations[tags.LedgerAnnotation]); err == nil && len(owned.Tags) > 0 {
		for _, claim := range owned.Tags {
			d.change(claim)
		}
		req.Machine.Annotations[tags.LedgerAnnotation] = owned.String()
	}
	return d.Driver.UpdateMachine(ctx, req)
}

// pauseIgnorer hides the pause from the driver.
type pauseIgnorer struct{ driver.Driver }

func (d pauseIgnorer) UpdateMachine(ctx context.Context, req *updateRequest) (*updateResponse, error) {
	delete(req.Machine.Annotations, tags.SyncAnnotation)
	delete(req.Machine.Spec.NodeTemplateSpec.Annotations, tags.SyncAnnotation)
	return d.Driver.UpdateMachine(ctx, req)
}

// refusalHider passes a refused write off as done.
type refusalHider struct{ driver.Provider }

func (p refusalHider) Account(class *v1alpha1.MachineClass, secret *corev1.Secret, patience time.Duration) (driver.Account, error) {
	account, err := p.Provider.Account(class, secret, patience)
	return hidingAccount{account}, err
}

type hidingAccount struct{ driver.Account }

func (a hidingAccount) Write(ctx context.Context, change driver.Change) (*driver.TagSet, error) {
	result, err := a.Account.Write(ctx, change)
	if err != nil && driver.AsError(err).Lasts() {
		err = nil
	}
	return result, err
}

func TestModelCatchesFlaws(t *testing.T) {
	t.Parallel()
	for name, test := range map[string]struct {
		flawed func(driver.Provider) driver.Driver
		step   modelStep
		want   promise
	}{
		"the ledger is stored after the write": {
			func(p driver.Provider) driver.Driver { return lateRecorder{router.New(nil, p)} }, crashAndRevertStep, trueIsTrue,
		},
		"a dropped key is removed whatever it holds": {
			func(p driver.Provider) driver.Driver {
				return misreader{router.New(nil, p), func(c *ledger.Entry) { c.AnyValue = true }}
			}, dropTheirsStep, onlyOurs,
		},
		"the ledger is trimmed at once": {
			func(p driver.Provider) driver.Driver {
				return misreader{router.New(nil, p), func(c *ledger.Entry) {
					if c.Written = (time.Time{}); len(c.Values) == 1 && c.Values[0].Gone {
						c.Values = nil
					}
				}}
			}, lateWriteStep, nothingStrands,
		},
		"a refused key counts as written": {
			func(p driver.Provider) driver.Driver { return router.New(nil, refusalHider{p}) }, refuseStep, neverNeither,
		},
		"a pause is ignored": {
			func(p driver.Provider) driver.Driver { return pauseIgnorer{router.New(nil, p)} }, pauseStep, nobodyStarves,
		},
	} {
		t.Run(name, func(t *testing.T) {
			e := newEnv(t, "aws")
			if err := startModel(e, 0, e.serve(test.flawed(e.provider()))).run(test.step); !errors.Is(err, test.want) {
				t.Fatalf("want %v, got %v", test.want, err)
			}
		})
	}
}
