package aws_test

import (
	"net/url"
	"strings"
	"testing"

	"github.com/gardener/machine-controller-manager/pkg/apis/machine/v1alpha1"
	"github.com/gardener/machine-controller-manager/pkg/util/provider/machinecodes/codes"

	"github.com/mcm-driver/mcm-driver/pkg/driver"
	"github.com/mcm-driver/mcm-driver/pkg/providers/aws"
	"github.com/mcm-driver/mcm-driver/test/sim"
	"github.com/mcm-driver/mcm-driver/test/sim/awssim"
)

// classEdits are those that change where a VM is looked for.
var classEdits = map[string]string{
	"region":      `"region": "us-east-1"`,
	"cluster key": `"tags": {"kubernetes.io/cluster/meadow": "1", "kubernetes.io/role/node": "1"}`,
	"role key":    `"tags": {"kubernetes.io/cluster/orchard": "1", "kubernetes.io/role/worker": "1"}`,
}

func TestRunningVMIsFoundAndDeletedAfterAnEditOfItsClass(t *testing.T) {
	t.Parallel()
	for name, edit := range classEdits {
		t.Run(name, func(t *testing.T) {
			a := newAccount(t)
			m := a.launch(machine("m"))
			a.setSpec(edit)
			a.restart(a.options)
			a.must(errorOf(a.initialize(m)))
			status, err := a.status(m)
			a.must(err)
			equal(t, "providerID", status.ProviderID, m.Spec.ProviderID)
			a.must(a.delete(m))
			equal(t, "resources", a.world.All(), nil)
		})
	}
}

func TestProviderIDMayHoldAZoneOrNoRegion(t *testing.T) {
	t.Parallel()
	for inID, region := range map[string]string{
		"eu-west-1a": "eu-west-1", "us-west-2-lax-1a": "us-west-2", "us-gov-west-1b": "us-gov-west-1", "": "eu-west-1", "a.example": "eu-west-1",
	} {
		a := newAccount(t)
		a.setSpec(`"region": "` + region + `"`)
		m := a.adopt("m")
		m.Spec.ProviderID = strings.Replace(m.Spec.ProviderID, region, inID, 1)
		a.setSpec(`"region": "eu-west-1"`)
		a.must(a.delete(m))
		equal(t, "resources in "+inID, a.world.All(), nil)
	}
}

func TestTaggingNamesTheRegionOfAVMThatIsElsewhere(t *testing.T) {
	t.Parallel()
	a := newAccount(t)
	before := ask(a.adopt("before"), team)
	a.setSpec(classEdits["region"])
	responses := a.updateAll([]*v1alpha1.Machine{before, ask(a.adopt("after"), team)})
	a.wantReason(responses[0], driver.CloudError, "eu-west-1", "us-east-1")
	a.wantReason(responses[1], driver.Synced)
}

// unfinishedLaunches leave a VM that MCM has not been told of.
var unfinishedLaunches = map[string]func(*account, *v1alpha1.Machine){
	"reply lost": func(a *account, m *v1alpha1.Machine) {
		a.fail("RunInstances", sim.LostReply, 1)
		a.wantCode(errorOf(a.create(m)), codes.Unavailable)
	},
	"restarted": func(a *account, m *v1alpha1.Machine) {
		resp, err := a.create(m)
		a.wantCode(err, codes.Unavailable)
		m.Status.LastKnownState = resp.LastKnownState
		a.restart(a.options)
	},
}

func TestEditOfAClassDuringALaunchLeaksNoVM(t *testing.T) {
	t.Parallel()
	for edited, edit := range classEdits {
		for name, launch := range unfinishedLaunches {
			start := func(t *testing.T) (*account, *v1alpha1.Machine) {
				a, m := newAccount(t), machine("m")
				a.world.HideNewVMs(true)
				launch(a, m)
				a.setSpec(edit)
				a.wantCode(errorOf(a.create(m)), codes.Unavailable)
				a.world.HideNewVMs(false)
				a.clock.Step(aws.LookupLag)
				return a, m
			}
			t.Run(edited+", "+name+", created", func(t *testing.T) {
				a, m := start(t)
				equal(t, "providerID", a.launch(m).Spec.ProviderID, "aws:///eu-west-1/"+a.vmID("m"))
				equal(t, "launches", a.world.Launches("m"), 1)
			})
			t.Run(edited+", "+name+", deleted", func(t *testing.T) {
				a, m := start(t)
				a.must(a.delete(m))
				equal(t, "resources", a.world.All(), nil)
			})
		}
	}
}

func TestLaunchMovesToTheNewRegionIfItLeftNothingInTheOld(t *testing.T) {
	t.Parallel()
	a := newAccount(t)
	a.fail("RunInstances", sim.ServerError, 1)
	a.wantCode(errorOf(a.create(machine("m"))), codes.Unavailable)
	a.setSpec(classEdits["region"])
	a.clock.Step(aws.LookupLag)
	equal(t, "providerID", a.launch(machine("m")).Spec.ProviderID, "aws:///us-east-1/"+a.vmID("m"))
}

func TestVMOfAnotherAccountIsNotCalledGone(t *testing.T) {
	t.Parallel()
	a := newAccount(t)
	launched, listed := a.launch(machine("launched")), a.adopt("listed")
	a.must(errorOf(a.list()))
	a.secret.Data = a.cloud.SecretOfOtherAccount()
	for _, m := range []*v1alpha1.Machine{launched, listed} {
		a.clock.Step(aws.LookupLag)
		for _, err := range []error{errorOf(a.status(m)), errorOf(a.initialize(m)), a.delete(m)} {
			a.wantCode(err, codes.FailedPrecondition, "000000000000", awssim.OtherAccount)
		}
	}
	stop := a.fail("GetCallerIdentity", sim.ServerError, -1)
	a.wantCode(a.delete(listed), codes.Internal, "sts:GetCallerIdentity")
	stop()

	a.secret.Data = a.cloud.Secret()
	a.must(a.delete(launched))
	a.must(a.delete(listed))
	equal(t, "resources", a.world.All(), nil)
}

func TestGoneVMIsDeletedWithARotatedKey(t *testing.T) {
	t.Parallel()
	a := newAccount(t)
	before, after := a.adopt("before"), a.adopt("after")
	a.must(errorOf(a.list()))
	a.cloud.RemoveVM("before")
	a.cloud.RemoveVM("after")
	a.must(a.delete(before))
	equal(t, "questions to STS under the same key", a.sent("GetCallerIdentity"), []url.Values(nil))

	a.cloud.RotateCredentials()
	a.secret.Data = a.cloud.Secret()
	a.wantCode(errorOf(a.status(after)), codes.NotFound)
	a.must(a.delete(after))
}
