package aws

import (
	"fmt"
	"slices"

	"github.com/aws/smithy-go/middleware"

	"github.com/mcm-driver/mcm-driver/pkg/driver"
	"github.com/mcm-driver/mcm-driver/pkg/providers/access"
	"github.com/mcm-driver/mcm-driver/pkg/providers/calls"
	"github.com/mcm-driver/mcm-driver/pkg/settings"
)

// operation is one EC2 action that the provider calls. Lifecycle calls are never paced, so only the permission
// check uses their quotas. They have a metric only where the upstream provider has one.
type operation struct {
	calls.Operation
	needs []need
}

// need is one reason for a permission. An empty Permission stands for the operation's own.
type need struct {
	access.Need
	// scope is added to the region in a report. IAM can grant one action for some scopes and not for others.
	scope string
	// applies reports whether a class calls for the permission, as When describes. Nil means that all classes do.
	applies func(*spec) bool
	// wanted, in a need of settings, picks the fields that call for it.
	wanted func(settings.Want) bool
	// untested says why a report has no answer, if the check sent no test, and remedy what to do about it.
	untested, remedy string
}

const (
	atLaunch  = ", at launch"
	onVolumes = ", persistent volumes"

	passRole = "iam:PassRole"

	settingsReadMetric   = "settings_read"
	settingsChangeMetric = "settings_change"

	// These are for need.When.
	diskManaged   = "A disk setting, or `follow-class`"
	classFollowed = "`follow-class`"

	noDryRun = "EC2 has no dry run for this action"

	launchRefused = "no launch has passed, and EC2 names only one fault at a time"
	checkAgain    = "Mend that one, and check again"
	simulate      = "An administrator can verify it with aws iam simulate-principal-policy"
)

var (
	forLifecycle = access.Need{Uses: []driver.Use{driver.ForLifecycle}}
	forTagging   = access.Need{Uses: []driver.Use{driver.ForTagging}}
	forVolumes   = access.Need{Uses: []driver.Use{driver.ForVolumes}}
	forSettings  = access.Need{Uses: []driver.Use{driver.ForSettings}}

	tagWriteNeeds = []need{{Need: forTagging}, {Need: forVolumes, scope: onVolumes}}
)

// The operations. EC2 gives each action a token bucket of its own, whose size and refill rate are in its developer guide.
var (
	describeInstances = action("DescribeInstances", "tags_get_instances", 100, 20, need{Need: forLifecycle}, need{Need: forTagging},
		settingsNeed("", func(settings.Want) bool { return true }))
	describeVolumes = action("DescribeVolumes", "tags_get_volumes", 100, 20, need{Need: forTagging}, need{Need: forVolumes}, settingsNeed("", isOfDisk))
	describeNICs    = action("DescribeNetworkInterfaces", "tags_get_network_interfaces", 100, 20, need{Need: forTagging}, settingsNeed("", sentBy(groupsAPI)))
	describeImages  = action("DescribeImages", "", 100, 20, need{Need: forLifecycle})
	createTags      = action("CreateTags", "tags_create", 100, 10, tagWriteNeeds...)
	deleteTags      = action("DeleteTags", "tags_delete", 100, 10, tagWriteNeeds...)

	runInstances = action("RunInstances", "", 5, 2,
		need{Need: forLifecycle, untested: launchRefused, remedy: checkAgain},
		need{Need: lifecycleNeed(createTags.Permission, ""), scope: atLaunch, untested: launchRefused, remedy: checkAgain},
		need{Need: lifecycleNeed(passRole, ""), untested: launchRefused, remedy: checkAgain},
		keyNeed("kms:CreateGrant"), keyNeed("kms:Decrypt"), keyNeed("kms:DescribeKey"),
		keyNeed("kms:GenerateDataKeyWithoutPlaintext"), keyNeed("kms:ReEncrypt*"))
	terminateInstances = action("TerminateInstances", "instance_terminate", 100, 5, need{Need: forLifecycle})
	modifyNIC          = action("ModifyNetworkInterfaceAttribute", "instance_disable_source_dest_check", 100, 5,
		settingsNeed(classFollowed, sentBy(groupsAPI, sourceCheckAPI)),
		need{Need: lifecycleNeed("", "`srcAndDstChecksEnabled` is false"), applies: (*spec).disablesSourceCheck})
	assignPrefixes = action("AssignIpv6Addresses", "", 100, 5, need{
		Need: lifecycleNeed("", "An interface has `ipv6PrefixCount`"), applies: (*spec).wantsPrefixes, untested: noDryRun, remedy: simulate,
	})

	describeModifications = action("DescribeVolumesModifications", settingsReadMetric, 100, 20, settingsNeed(diskManaged, sentBy(volumeAPI)))
	describeAssociations  = action("DescribeIamInstanceProfileAssociations", "", 100, 20, settingsNeed(classFollowed, sentBy(profileAPI)))
	modifyVolume          = action("ModifyVolume", "", 50, 5, settingsNeed(diskManaged, sentBy(volumeAPI)))
	modifyMetadata        = action("ModifyInstanceMetadataOptions", "", 100, 5, settingsNeed("An `http-` setting, or `follow-class`", sentBy(metadataAPI)))
	monitor               = action("MonitorInstances", "", 50, 5, monitoringNeed("true"))
	unmonitor             = action("UnmonitorInstances", "", 50, 5, monitoringNeed("false"))
	associateProfile      = action("AssociateIamInstanceProfile", "", 100, 5, profileNeed(""))
	replaceProfile        = action("ReplaceIamInstanceProfileAssociation", "", 50, 5, profileNeed(""), profileNeed(passRole))

	operations = []operation{
		describeInstances, describeVolumes, describeNICs, describeImages, createTags, deleteTags,
		runInstances, terminateInstances, modifyNIC, assignPrefixes,
		describeModifications, describeAssociations, modifyVolume, modifyMetadata, monitor, unmonitor, associateProfile, replaceProfile,
	}
)

func action(name, metric string, burst int, perSecond float64, needs ...need) operation {
	op := operation{calls.Operation{
		Permission: "ec2:" + name, Metric: metric, Quotas: []calls.Quota{{Name: name, Burst: burst, PerSecond: perSecond}},
	}, slices.Clone(needs)}
	for i := range op.needs {
		if op.needs[i].Permission == "" {
			op.needs[i].Permission = op.Permission
		}
	}
	return op
}

func lifecycleNeed(permission, when string) access.Need {
	return access.Need{Permission: permission, Uses: forLifecycle.Uses, When: when}
}

func settingsNeed(when string, wanted func(settings.Want) bool) need {
	return need{Need: access.Need{Uses: forSettings.Uses, When: when}, wanted: wanted}
}

// sentBy picks the fields that these kinds of request change.
func sentBy(apis ...string) func(settings.Want) bool {
	return func(w settings.Want) bool { return slices.Contains(apis, apiOf[w.Path]) }
}

func monitoringNeed(value string) need {
	return settingsNeed(classFollowed+", and `monitoring` is "+value, func(w settings.Want) bool { return w.Path == monitoringPath && w.Value == value })
}

func profileNeed(permission string) need {
	n := settingsNeed(classFollowed, sentBy(profileAPI))
	n.Permission, n.untested, n.remedy = permission, noDryRun, simulate
	return n
}

// keyNeed is one of the permissions that the EBS user guide lists for encryption with a customer's key.
func keyNeed(permission string) need {
	return need{
		Need: lifecycleNeed(permission, "A disk has `kmsKeyID`"), applies: (*spec).usesOwnKey,
		untested: "EC2 uses the key only after it has accepted a launch, so a dry run does not test it",
		remedy:   simulate + ", given the key's policy",
	}
}

func allNeeds() (needs []need) {
	for _, op := range operations {
		needs = append(needs, op.needs...)
	}
	return needs
}

// onlyKnownOperations makes the SDK refuse any call that is not in the table, so that the permission check and
// the documentation cannot miss one.
func onlyKnownOperations(call *middleware.Stack) error {
	if !slices.ContainsFunc(operations, func(op operation) bool { return op.Permission == "ec2:"+call.ID() }) {
		return fmt.Errorf("ec2:%s is not in the provider's table of operations", call.ID())
	}
	return nil
}
