package aws

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"regexp"
	"slices"
	"strings"
	"time"

	sdk "github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/service/ec2"
	"github.com/aws/aws-sdk-go-v2/service/ec2/types"

	"github.com/mcm-driver/mcm-driver/pkg/driver"
	"github.com/mcm-driver/mcm-driver/pkg/providers/providerspec"
	"github.com/mcm-driver/mcm-driver/pkg/settings"
)

// The kinds of request. An interface has two, since EC2 changes only one of its attributes at a time.
const (
	volumeAPI      = "volume"
	metadataAPI    = "metadata options"
	groupsAPI      = "security groups"
	sourceCheckAPI = "source check"
	profileAPI     = "instance profile"
	monitoringAPI  = "monitoring"
)

var apiOf = map[string]string{
	typePath: volumeAPI, iopsPath: volumeAPI, throughputPath: volumeAPI,
	tokensPath: metadataAPI, hopLimitPath: metadataAPI, endpointPath: metadataAPI, ipv6Path: metadataAPI,
	groupsPath: groupsAPI, sourceCheckPath: sourceCheckAPI, profilePath: profileAPI, monitoringPath: monitoringAPI,
}

var (
	errStillModifying = driver.CoolDown(2*time.Minute, "EBS has not completed the disk's last modification, which can take hours")
	errModifiedOften  = driver.CoolDown(time.Hour, "EBS allows a disk four modifications in 24 hours")

	// invalidCode matches the codes with which EC2 refuses a value.
	invalidCode = regexp.MustCompile(`^(InvalidParameter|InvalidGroup|InvalidSecurityGroup|Unsupported|UnknownVolumeType|VolumeTypeNotAvailable|SecurityGroupsPer)`)
)

// settingWrite is one request, ready to be sent. done says that nothing is left to confirm.
type settingWrite struct {
	op   operation
	send func(context.Context) (done bool, err error)
}

// ChangeSettings sends one write. Those of security groups and of the instance profile need a read first.
func (a *settingsAccount) ChangeSettings(ctx context.Context, change driver.SettingsChange) (done bool, err error) {
	_, id, _ := strings.Cut(change.Resource, " ")
	if _, busy := a.busy.Load(change.Resource); busy {
		return false, errStillModifying
	}
	var w *settingWrite
	switch change.API {
	case groupsAPI:
		done, err = a.changeGroups(ctx, id, change)
	case profileAPI:
		w, err = a.profileWrite(ctx, id, change.Writes[0].Value)
	default:
		w, err = a.client.plainWrite(id, change, nil)
	}
	if w != nil {
		done, err = a.sendWrite(ctx, w)
	}
	if f, ok := errors.AsType[*failure](err); ok {
		return false, f.ofSetting()
	}
	return done, err
}

func (a *account) sendWrite(ctx context.Context, w *settingWrite) (done bool, err error) {
	op := w.op.Operation
	op.Writes, op.Metric = true, settingsChangeMetric
	err = a.call(ctx, op, func(ctx context.Context) (err error) {
		done, err = w.send(ctx)
		return err
	})
	return done && err == nil, err
}

// plainWrite returns a request that holds the change's values and needs no read.
func (c *client) plainWrite(id string, change driver.SettingsChange, dryRun *bool) (*settingWrite, error) {
	values := map[string]string{}
	for _, w := range change.Writes {
		values[w.Path] = w.Value
	}
	switch {
	case change.API == volumeAPI:
		if err := addPerformanceOfNewType(values, change); err != nil {
			return nil, err
		}
		return &settingWrite{modifyVolume, func(ctx context.Context) (bool, error) {
			_, err := c.api.ModifyVolume(ctx, &ec2.ModifyVolumeInput{
				VolumeId: &id, DryRun: dryRun, VolumeType: types.VolumeType(values[typePath]),
				Iops: unlessZero(numberOf(values[iopsPath])), Throughput: unlessZero(numberOf(values[throughputPath])),
			})
			return false, err
		}}, nil
	case change.API == metadataAPI:
		return &settingWrite{modifyMetadata, func(ctx context.Context) (bool, error) {
			_, err := c.api.ModifyInstanceMetadataOptions(ctx, &ec2.ModifyInstanceMetadataOptionsInput{
				InstanceId: &id, DryRun: dryRun,
				HttpTokens: types.HttpTokensState(values[tokensPath]), HttpPutResponseHopLimit: unlessZero(numberOf(values[hopLimitPath])),
				HttpEndpoint: types.InstanceMetadataEndpointState(values[endpointPath]), HttpProtocolIpv6: types.InstanceMetadataProtocolState(values[ipv6Path]),
			})
			return false, err
		}}, nil
	case change.API == sourceCheckAPI:
		return c.nicWrite(sourceCheckOff(id), dryRun), nil
	case values[monitoringPath] == "true":
		return &settingWrite{monitor, func(ctx context.Context) (bool, error) {
			_, err := c.api.MonitorInstances(ctx, &ec2.MonitorInstancesInput{InstanceIds: []string{id}, DryRun: dryRun})
			return false, err
		}}, nil
	case values[monitoringPath] == "false":
		return &settingWrite{unmonitor, func(ctx context.Context) (bool, error) {
			_, err := c.api.UnmonitorInstances(ctx, &ec2.UnmonitorInstancesInput{InstanceIds: []string{id}, DryRun: dryRun})
			return false, err
		}}, nil
	}
	return nil, fmt.Errorf("EC2 has no request for %q", change.API)
}

// addPerformanceOfNewType adds the effective spec's IOPS and throughput to a change of type, also where they are not
// managed. With a new type EC2 would put its defaults in their place.
func addPerformanceOfNewType(values map[string]string, change driver.SettingsChange) error {
	i := slices.IndexFunc(change.Writes, func(w settings.Write) bool { return w.Path == typePath && w.Differs })
	if i < 0 {
		return nil
	}
	s, err := providerspec.Decode[spec](change.Class.ProviderSpec.Raw)
	if err != nil {
		return err
	}
	for _, path := range []string{iopsPath, throughputPath} {
		values[path] = cmp.Or(values[path], performanceRow(path).Want(s)[change.Writes[i].Item])
	}
	return nil
}

func (c *client) nicWrite(in *ec2.ModifyNetworkInterfaceAttributeInput, dryRun *bool) *settingWrite {
	in.DryRun = dryRun
	return &settingWrite{modifyNIC, func(ctx context.Context) (bool, error) {
		_, err := c.api.ModifyNetworkInterfaceAttribute(ctx, in)
		return true, err
	}}
}

func (c *client) groupsWrite(id string, groups []string, dryRun *bool) *settingWrite {
	return c.nicWrite(&ec2.ModifyNetworkInterfaceAttributeInput{NetworkInterfaceId: &id, Groups: groups}, dryRun)
}

// changeGroups replaces the whole set, for which EC2 has no precondition. So it reads the set only once the rate limit
// lets the write go, which leaves another writer the least time.
func (a *settingsAccount) changeGroups(ctx context.Context, id string, change driver.SettingsChange) (bool, error) {
	var unsent error
	done, err := a.sendWrite(ctx, &settingWrite{modifyNIC, func(writing context.Context) (bool, error) {
		var groups []string
		if groups, unsent = a.nextGroups(ctx, id, change); groups == nil {
			return false, nil
		}
		return a.client.groupsWrite(id, groups, nil).send(writing)
	}})
	return done, cmp.Or(unsent, err)
}

// nextGroups returns nil if the interface shows the change already. That read may be stale, so a later one must confirm it.
func (a *settingsAccount) nextGroups(ctx context.Context, id string, change driver.SettingsChange) ([]string, error) {
	var page *ec2.DescribeNetworkInterfacesOutput
	if err := a.readBeforeWrite(ctx, describeNICs, func(ctx context.Context) (err error) {
		page, err = a.client.api.DescribeNetworkInterfaces(ctx, nicQuery(id))
		return err
	}); err != nil {
		return nil, err
	}
	i := slices.IndexFunc(page.NetworkInterfaces, func(n types.NetworkInterface) bool {
		return sdk.ToString(n.NetworkInterfaceId) == id && strings.HasSuffix(change.ProviderID, "/"+sdk.ToString(orZero(n.Attachment).InstanceId))
	})
	if i < 0 {
		return nil, driver.Postponed(visibilityDelay, "the network interface to become visible")
	}
	present := union(groupIDs(page.NetworkInterfaces[i].Groups), nil)
	switch groups := withGroups(present, change.Writes); {
	case len(groups) == 0:
		return nil, driver.Refusal(driver.InvalidSetting, "a network interface must keep at least one security group")
	case slices.Equal(groups, present):
		return nil, nil
	default:
		return groups, nil
	}
}

func nicQuery(id string) *ec2.DescribeNetworkInterfacesInput {
	return &ec2.DescribeNetworkInterfacesInput{Filters: []types.Filter{filter("network-interface-id", id)}}
}

func withGroups(present []string, writes []settings.Write) []string {
	groups := slices.Clone(present)
	for _, w := range writes {
		_, group := splitNICItem(w.Item)
		if groups = slices.DeleteFunc(groups, func(other string) bool { return other == group }); !w.Remove {
			groups = append(groups, group)
		}
	}
	return union(groups, nil)
}

// readBeforeWrite never returns an error that leaves the write's outcome open, since none was sent.
func (a *settingsAccount) readBeforeWrite(ctx context.Context, op operation, request func(context.Context) error) error {
	op.Metric = settingsReadMetric
	err := a.call(ctx, op.Operation, request)
	if f, ok := errors.AsType[*failure](err); ok && !f.aboutRequest() {
		return driver.Postponed(visibilityDelay, "EC2 to answer a read ("+f.Error()+")")
	}
	return err
}

// profileWrite replaces the instance's association, so that it is never without a profile. It returns no request if EC2
// shows the profile already.
func (a *settingsAccount) profileWrite(ctx context.Context, id, wanted string) (*settingWrite, error) {
	var page *ec2.DescribeIamInstanceProfileAssociationsOutput
	if err := a.readBeforeWrite(ctx, describeAssociations, func(ctx context.Context) (err error) {
		page, err = a.client.api.DescribeIamInstanceProfileAssociations(ctx, associationQuery(id))
		return err
	}); err != nil {
		return nil, err
	}
	var active *string
	for _, association := range page.IamInstanceProfileAssociations {
		switch state := association.State; {
		case sdk.ToString(association.InstanceId) != id || state == types.IamInstanceProfileAssociationStateDisassociated:
		case state != types.IamInstanceProfileAssociationStateAssociated:
			return nil, driver.Postponed(visibilityDelay, "EC2 to finish a change of the instance profile")
		case profileLike(sdk.ToString(orZero(association.IamInstanceProfile).Arn), wanted) == wanted:
			return nil, nil
		default:
			active = association.AssociationId
		}
	}
	profile := &types.IamInstanceProfileSpecification{Name: &wanted}
	if isARN(wanted) {
		profile = &types.IamInstanceProfileSpecification{Arn: &wanted}
	}
	if active == nil {
		return &settingWrite{associateProfile, func(ctx context.Context) (bool, error) {
			_, err := a.client.api.AssociateIamInstanceProfile(ctx, &ec2.AssociateIamInstanceProfileInput{InstanceId: &id, IamInstanceProfile: profile})
			return false, err
		}}, nil
	}
	return &settingWrite{replaceProfile, func(ctx context.Context) (bool, error) {
		_, err := a.client.api.ReplaceIamInstanceProfileAssociation(ctx, &ec2.ReplaceIamInstanceProfileAssociationInput{AssociationId: active, IamInstanceProfile: profile})
		return false, err
	}}, nil
}

func associationQuery(instanceID string) *ec2.DescribeIamInstanceProfileAssociationsInput {
	return &ec2.DescribeIamInstanceProfileAssociationsInput{Filters: []types.Filter{filter("instance-id", instanceID)}}
}

// ofSetting returns the error for a failed change. As in ofWrite, its text names no resource.
func (f *failure) ofSetting() error {
	message := resourceID.ReplaceAllString(f.Error(), "…")
	switch {
	case !f.aboutRequest():
		return errors.New(message)
	case f.code == "IncorrectModificationState":
		return errStillModifying
	case f.code == "VolumeModificationRateExceeded":
		return errModifiedOften
	case f.code == codeUnauthorized:
		return driver.Refusal(driver.PermissionDenied, message)
	case invalidCode.MatchString(f.code):
		return driver.Refusal(driver.InvalidSetting, message)
	case f.aboutID() || f.code == "IncorrectState" || f.code == "IncorrectInstanceState":
		// The next read shows whether the resource is gone, stopped, or was changed by someone else.
		return driver.Postponed(time.Minute, "the resource to be in a state that EC2 can change ("+f.code+")")
	}
	return driver.Refusal(driver.CloudError, message)
}
