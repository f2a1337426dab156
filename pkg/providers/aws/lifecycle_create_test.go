package aws_test

import (
	"net/http"
	"net/url"
	"strings"
	"testing"

	"github.com/gardener/machine-controller-manager/pkg/util/provider/machinecodes/codes"

	"github.com/mcm-driver/mcm-driver/pkg/driver"
	"github.com/mcm-driver/mcm-driver/pkg/providers/aws"
	"github.com/mcm-driver/mcm-driver/test/sim"
)

func TestCreateLaunchesOneTaggedVM(t *testing.T) {
	t.Parallel()
	a := newAccount(t)
	for range 3 {
		resp, err := a.create(ask(machine("m"), map[string]string{"team": "R&D"}))
		a.must(err)
		equal(t, "providerID", resp.ProviderID, "aws:///eu-west-1/"+a.vmID("m"))
		equal(t, "node name", resp.NodeName, a.vmID("m")+".eu-west-1.compute.internal")
	}
	equal(t, "launches", a.world.Launches("m"), 1)
	equal(t, "team", valuesOf(a.world.Resources("m"), "team"), "R&D R&D R&D R&D")
	equal(t, "Name", valuesOf(a.world.Resources("m"), "Name"), "m m m m")
}

func TestCreateAfterALostReplyFindsTheVM(t *testing.T) {
	t.Parallel()
	a := newAccount(t)
	a.fail("RunInstances", sim.LostReply, 1)
	a.wantCode(errorOf(a.create(machine("m"))), codes.Unavailable)
	a.restart(a.options)
	a.launch(machine("m"))
	equal(t, "RunInstances calls", len(a.sent("RunInstances")), 1)
}

func TestHiddenVMIsNeitherLaunchedTwiceNorLeftUninitialized(t *testing.T) {
	t.Parallel()
	a := newAccount(t)
	a.world.HideNewVMs(true)
	m := ask(machine("m"), map[string]string{"a": "1", "b": "2", "c": "3"})
	for range 5 {
		a.wantCode(errorOf(a.create(m)), codes.Unavailable, a.vmID("m"))
	}
	a.restart(a.options)
	a.secret.Data["userData"] = []byte("another bootstrap token")
	a.wantCode(errorOf(a.create(ask(m, map[string]string{"a": "2"}))), codes.Unavailable, "an earlier attempt")
	a.wantCode(errorOf(a.status(m)), codes.NotFound)
	a.wantCode(errorOf(a.initialize(m)), codes.Uninitialized)

	a.world.HideNewVMs(false)
	a.must(errorOf(a.create(m)))
	resp, err := a.status(m)
	a.wantCode(err, codes.Uninitialized)
	equal(t, "providerID", resp.ProviderID, "aws:///eu-west-1/"+a.vmID("m"))
	equal(t, "launches", a.world.Launches("m"), 1)
}

// MCM looks for an old Node with the VM's name only after a CreateMachine that succeeded.
func TestNewVMReachesMCMThroughCreateMachine(t *testing.T) {
	t.Parallel()
	for name, launch := range unfinishedLaunches {
		t.Run(name, func(t *testing.T) {
			a, m := newAccount(t), machine("m")
			a.world.HideNewVMs(true)
			launch(a, m)
			a.world.HideNewVMs(false)
			a.wantCode(errorOf(a.status(m)), codes.NotFound)
			a.must(errorOf(a.create(m)))
			a.wantCode(errorOf(a.status(m)), codes.Uninitialized)
			equal(t, "launches", a.world.Launches("m"), 1)
		})
	}
}

// By now the Node with the VM's name is its own, and MCM would replace the VM for it.
func TestOlderVMIsAdoptedWithoutCreateMachine(t *testing.T) {
	t.Parallel()
	a, m := newAccount(t), machine("m")
	unfinishedLaunches["reply lost"](a, m)
	a.clock.Step(2 * aws.NewInstanceAge)
	a.wantCode(errorOf(a.status(m)), codes.Uninitialized)
}

// The sidecar asks for the status to learn whether a delete by name would hit another Machine's VM.
func TestStatusShowsANewVMThatTheMachineDidNotLaunch(t *testing.T) {
	t.Parallel()
	a := newAccount(t)
	a.failLaunches(sim.NoCapacity)
	a.wantCode(errorOf(a.create(machine("m"))), codes.ResourceExhausted)
	a.adopt("m")
	a.must(errorOf(a.status(machine("m"))))
}

func TestCreateWaitsForTheVMToShow(t *testing.T) {
	t.Parallel()
	a := newAccount(t)
	a.world.HideNewVMs(true)
	a.answer("DescribeInstances", func(url.Values) *http.Response {
		a.world.HideNewVMs(len(a.sent("DescribeInstances")) < 4)
		return nil
	})
	a.launch(machine("m"))
	equal(t, "lookups", len(a.sent("DescribeInstances")), 4)
}

func TestClientTokenFindsAVMThatLostItsName(t *testing.T) {
	t.Parallel()
	a := newAccount(t)
	first := a.launch(machine("m"))
	a.world.EditTags(a.vmID("m"), func(tags map[string]string) { delete(tags, "Name") })
	again := a.launch(ask(machine("m"), map[string]string{"changed": "yes"}))
	equal(t, "providerID", again.Spec.ProviderID, first.Spec.ProviderID)
}

func TestCreateMovesOnFromTerminatedVMs(t *testing.T) {
	t.Parallel()
	a := newAccount(t)
	a.must(a.delete(a.launch(machine("m"))))
	a.must(a.delete(a.launch(machine("m"))))
	a.launch(ask(machine("m"), map[string]string{"changed": "yes"}))
	a.cloud.RemoveVM("m")

	a.world.HideNewVMs(true)
	a.wantCode(errorOf(a.create(machine("m"))), codes.Unavailable)
	a.wantCode(errorOf(a.create(machine("m"))), codes.Unavailable)
	equal(t, "launches", a.world.Launches("m"), 4)
	equal(t, "resources", len(a.world.All()), 4)
}

func TestClientTokenDiffersBetweenMachines(t *testing.T) {
	t.Parallel()
	a := newAccount(t)
	a.refuse("RunInstances", http.StatusBadRequest, "InvalidSubnetID.NotFound")
	reborn, elsewhere, renamed := machine("m"), machine("m"), machine("m")
	reborn.UID, elsewhere.Namespace, renamed.Name = "other", "other", "other"
	for _, err := range []error{errorOf(a.create(machine("m"))), errorOf(a.create(reborn)), errorOf(a.create(elsewhere)), errorOf(a.create(renamed))} {
		a.wantCode(err, codes.Internal)
	}
	tokens := map[string]bool{}
	for _, form := range a.sent("RunInstances") {
		tokens[form.Get("ClientToken")] = true
	}
	equal(t, "distinct tokens", len(tokens), 4)
}

func TestRefusedPoolTagDoesNotStopTheLaunch(t *testing.T) {
	t.Parallel()
	for name, refuse := range map[string]func(*account){
		"tag policy":  func(a *account) { a.world.Refuse("team", sim.Policy) },
		"invalid key": func(a *account) { a.world.Refuse("team", sim.Invalid) },
		"IAM":         func(a *account) { a.fail("RunInstances", sim.Denied, 1) },
	} {
		t.Run(name, func(t *testing.T) {
			a := newAccount(t)
			refuse(a)
			a.launch(ask(machine("m"), map[string]string{"team": "blue"}))
			runs := a.sent("RunInstances")
			equal(t, "second token", runs[1].Get("ClientToken"), runs[0].Get("ClientToken"))
			equal(t, "launches", a.world.Launches("m"), 1)
			equal(t, "team", valuesOf(a.world.Resources("m"), "team"), "- - - -")
		})
	}
}

func TestReplacementGetsATagThatIsAllowedOnlyAtLaunch(t *testing.T) {
	t.Parallel()
	a := newAccount(t)
	a.cloud.DenyAction("CreateTags", true)
	a.wantReason(a.update(ask(a.adopt("old"), team)), driver.PermissionDenied)
	a.launch(ask(machine("new"), team))
	equal(t, "team", valuesOf(a.world.Resources("new"), "team"), "blue blue blue blue")
}

func TestLaunchErrorsKeepTheirCodeAndAreNotRepeated(t *testing.T) {
	t.Parallel()
	type row struct {
		status int
		want   codes.Code
	}
	rows := map[string]row{
		"InsufficientInstanceCapacity": {500, codes.ResourceExhausted},
		"InvalidSubnetID.NotFound":     {400, codes.Internal},
		"AuthFailure":                  {401, codes.Internal},
		"InternalError":                {500, codes.Unavailable},
	}
	for code := range strings.FieldsSeq(`InsufficientCapacity InsufficientAddressCapacity InsufficientVolumeCapacity InstanceLimitExceeded
		VcpuLimitExceeded VolumeLimitExceeded MaxIOPSLimitExceeded RouteLimitExceeded Unsupported
		InsufficientFreeAddressesInSubnet InsufficientHostCapacity InsufficientCapacityOnHost InsufficientReservedInstanceCapacity
		InsufficientReservedInstancesCapacity ReservationCapacityExceeded UnavailableHostRequirements UnfulfillableCapacity SpotMaxPriceTooLow
		MaxSpotInstanceCountExceeded NetworkInterfaceLimitExceeded AddressLimitExceeded PrivateIpAddressLimitExceeded HostLimitExceeded
		ResourceLimitExceeded`) {
		rows[code] = row{400, codes.ResourceExhausted}
	}
	for code, row := range rows {
		t.Run(code, func(t *testing.T) {
			a := newAccount(t)
			a.refuse("RunInstances", row.status, code)
			a.wantCode(errorOf(a.create(ask(machine("m"), map[string]string{"team": "blue"}))), row.want, code)
			equal(t, "RunInstances calls", len(a.sent("RunInstances")), 1)
		})
	}
}

func TestLifecycleCallsRetryThrottles(t *testing.T) {
	t.Parallel()
	a := newAccount(t)
	for _, action := range []string{"DescribeInstances", "DescribeImages", "RunInstances", "ModifyNetworkInterfaceAttribute", "TerminateInstances"} {
		a.fail(action, sim.Throttle, 3)
	}
	m := a.launch(machine("m"))
	a.must(errorOf(a.initialize(m)))
	a.must(a.delete(m))
	equal(t, "throttled calls", a.world.Counts().Throttled, 15)

	a.fail("RunInstances", sim.Throttle, -1)
	a.wantCode(errorOf(a.create(machine("other"))), codes.Internal, "RequestLimitExceeded")
}

func TestCreateChecksTheImage(t *testing.T) {
	t.Parallel()
	a := newAccount(t)
	a.setSpec(`"ami": "ami-00000000"`)
	a.wantCode(errorOf(a.create(machine("m"))), codes.Internal, "InvalidAMIID.NotFound")
	a.reply("DescribeImages", "<imagesSet/>")
	a.wantCode(errorOf(a.create(machine("m"))), codes.NotFound, "providerSpec.ami")
	a.reply("DescribeImages", "<imagesSet><item><imageId>ami-00000000</imageId></item></imagesSet>")
	a.wantCode(errorOf(a.create(machine("m"))), codes.InvalidArgument, "root device name")
	equal(t, "RunInstances calls", len(a.sent("RunInstances")), 0)
}

// showAfterLaunch makes each launch return a pending instance, which lookups then show with these members.
func (a *account) showAfterLaunch(members string) {
	const start = `<instancesSet><item><instanceId>i-1</instanceId><tagSet><item><key>Name</key><value>m</value></item>
		<item><key>kubernetes.io/cluster/orchard</key></item><item><key>kubernetes.io/role/node</key></item></tagSet>`
	a.answer("RunInstances", func(url.Values) *http.Response {
		a.reply("DescribeInstances", "<reservationSet><item>"+start+members+"</item></instancesSet></item></reservationSet>")
		return response(http.StatusOK, "<Reply>"+start+"<instanceState><name>pending</name></instanceState></item></instancesSet></Reply>")
	})
}

func TestVMWithoutANodeNameIsRetriedSoon(t *testing.T) {
	t.Parallel()
	a := newAccount(t)
	a.showAfterLaunch("<instanceState><name>pending</name></instanceState>")
	a.wantCode(errorOf(a.create(machine("m"))), codes.Unavailable, "private DNS name")
	a.wantCode(errorOf(a.status(machine("m"))), codes.Unavailable, "private DNS name")
}

// MCM asks for the status before it deletes a Machine that has no node label.
func TestRunningVMWithoutANodeNameHasAStatus(t *testing.T) {
	t.Parallel()
	a := newAccount(t)
	a.showAfterLaunch("<instanceState><name>running</name></instanceState>")
	a.wantCode(errorOf(a.create(machine("m"))), codes.Unavailable)
	m := machine("m")
	m.Spec.ProviderID = "aws:///eu-west-1/i-1"
	a.setSpec(`"srcAndDstChecksEnabled": true`)
	a.must(errorOf(a.status(m)))
}

func TestVMThatDiesAsItStartsIsReported(t *testing.T) {
	t.Parallel()
	for reason, code := range map[string]codes.Code{
		"Client.InvalidKMSKey.InvalidState: The KMS key is in an incorrect state": codes.Internal,
		"Server.InsufficientInstanceCapacity: Insufficient capacity":              codes.ResourceExhausted,
		"Client.VolumeLimitExceeded: Volume limit exceeded":                       codes.ResourceExhausted,
	} {
		a := newAccount(t)
		a.showAfterLaunch("<instanceState><name>terminated</name></instanceState><stateReason><message>" + reason + "</message></stateReason>")
		a.wantCode(errorOf(a.create(machine("m"))), code, reason)
		equal(t, "RunInstances calls", len(a.sent("RunInstances")), 1)
	}
}

func TestOneCreateGoesPastTwentyTerminatedVMsAtMost(t *testing.T) {
	t.Parallel()
	a := newAccount(t)
	a.refuse("RunInstances", http.StatusBadRequest, "IdempotentInstanceTerminated")
	a.wantCode(errorOf(a.create(machine("m"))), codes.Internal, "were terminated")
	equal(t, "RunInstances calls", len(a.sent("RunInstances")), 20)
	a.answer("RunInstances", nil)
	a.launch(machine("m"))
}

func TestRefusalForAnotherCauseStartsNoSearchForTags(t *testing.T) {
	t.Parallel()
	for words, spoil := range map[string]func(*account){
		"iam:PassRole": func(a *account) { a.cloud.DenyPermission("iam:PassRole", true) },
		"User data":    func(a *account) { a.secret.Data["userData"] = make([]byte, 20000) },
		"architecture": func(a *account) { a.setSpec(`"machineType": "m6g.large"`) },
	} {
		a := newAccount(t)
		spoil(a)
		a.wantCode(errorOf(a.create(ask(machine("m"), team))), codes.Internal, words)
		equal(t, "RunInstances calls for "+words, len(a.sent("RunInstances")), 1)
	}
}

func TestWordsOfARefusalDecideWhetherTagsAreSearched(t *testing.T) {
	t.Parallel()
	const denied = "User: arn:aws:iam::0:user/tagger is not authorized to perform: "
	for _, row := range []struct {
		code, words string
		searches    bool
	}{
		{"InvalidParameterValue", "Value (tag-nodes) for parameter iamInstanceProfile.name is invalid.", false},
		{"InvalidParameterValue", "Invalid value 'stage.large' for InstanceType.", false},
		{"InvalidParameterValue", "'a/b' is not a valid tag key. Tag keys must match pattern", true},
		{"InvalidParameterValue", "Value ( x ) for parameter key is invalid.", true},
		{"InvalidParameterValue", "Value (x) for parameter tagSpecification.1.tag.2.key is invalid.", true},
		{"UnauthorizedOperation", "You are not authorized to perform this operation.", true},
		{"UnauthorizedOperation", denied + "ec2:RunInstances on resource: arn:aws:ec2:eu-west-1:0:volume/* with an explicit deny", true},
		{"UnauthorizedOperation", denied + "ec2:CreateTags on resource: arn:aws-cn:ec2:cn-north-1:0:network-interface/* because", true},
		{"UnauthorizedOperation", denied + "ec2:RunInstances on resource: arn:aws:ec2:eu-west-1::image/ami-1 with an explicit deny", false},
		{"UnauthorizedOperation", denied + "ec2:RunInstances on resource: arn:aws:ec2:eu-west-1:0:subnet/subnet-1 because", false},
	} {
		a := newAccount(t)
		a.answer("RunInstances", func(url.Values) *http.Response { return refusal(http.StatusBadRequest, row.code, row.words) })
		a.wantCode(errorOf(a.create(ask(machine("m"), team))), codes.Internal, row.words)
		equal(t, "searches after "+row.words, len(a.sent("RunInstances")) > 1, row.searches)
	}
}

func TestCallsPerMachine(t *testing.T) {
	t.Parallel()
	a := newAccount(t)
	a.launch(machine("first"))
	a.world.ResetCounts()
	m := a.launch(machine("m"))
	a.must(errorOf(a.initialize(m)))
	a.must(errorOf(a.status(m)))
	a.must(a.delete(m))
	calls := map[string]int{}
	for call, n := range a.world.Counts().Calls {
		calls[call.Action] = n
	}
	equal(t, "calls", calls, map[string]int{"DescribeInstances": 4, "RunInstances": 1, "ModifyNetworkInterfaceAttribute": 1, "TerminateInstances": 1})
}
