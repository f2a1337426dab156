package aws

import (
	"cmp"
	"context"
	"slices"
	"strings"

	sdk "github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/service/ec2"
	"github.com/aws/aws-sdk-go-v2/service/ec2/types"
	"github.com/aws/aws-sdk-go-v2/service/sts"
	"github.com/gardener/machine-controller-manager/pkg/apis/machine/v1alpha1"
	"github.com/gardener/machine-controller-manager/pkg/util/provider/machinecodes/codes"
	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/mcm-driver/mcm-driver/pkg/driver"
	"github.com/mcm-driver/mcm-driver/pkg/providers/aws/awstags"
	"github.com/mcm-driver/mcm-driver/pkg/providers/providerspec"
)

var _ driver.Inventory = (*volumeAccount)(nil)

// AccountID asks STS, since an access key does not show its account. IAM cannot deny that call.
func (a *volumeAccount) AccountID(ctx context.Context) (string, error) {
	caller, err := a.client.sts.GetCallerIdentity(ctx, &sts.GetCallerIdentityInput{})
	if err != nil {
		return "", failed("sts:GetCallerIdentity", err).as(codes.Internal)
	}
	return sdk.ToString(caller.Account), nil
}

func (a *volumeAccount) Region() string {
	return a.region
}

// clusterListing is one call of List.
type clusterListing struct {
	*volumeAccount
	driver.InventoryScope
	visit func(driver.ListedResource)
	texts texts
	// fleeting holds the IDs of the instances that are being launched or terminated.
	fleeting sets.Set[string]
	// madeWith holds the Machine's name for each volume that belongs to an instance which the caller does not know. Such a
	// volume may have lost its tags.
	madeWith map[string]string
	// sawUnknown says that there is an instance which the caller does not know.
	sawUnknown bool
}

// List reads the instances first, so that it can leave out the parts of those that are being launched or terminated.
func (a *volumeAccount) List(ctx context.Context, classes []*v1alpha1.MachineClass, volumes []driver.Subject, scope driver.InventoryScope, visit func(driver.ListedResource)) error {
	l := &clusterListing{volumeAccount: a, InventoryScope: scope, visit: visit, texts: texts{}, fleeting: sets.New[string](), madeWith: map[string]string{}}
	err := l.instances(ctx)
	err = cmp.Or(err, l.disks(ctx, volumes))
	// An interface goes with its instance unless the class says otherwise, so this listing would mostly show nothing new.
	if l.sawUnknown || slices.ContainsFunc(classes, keepsInterfaces) {
		err = cmp.Or(err, l.interfaces(ctx))
	}
	return err
}

func keepsInterfaces(class *v1alpha1.MachineClass) bool {
	if s, err := providerspec.Decode[spec](class.ProviderSpec.Raw); err == nil {
		for _, nic := range s.NetworkInterfaces {
			if !*orDefault(nic.DeleteOnTermination, true) {
				return true
			}
		}
	}
	return false
}

func (l *clusterListing) byClusterKey() types.Filter {
	return filter("tag-key", l.clusterKeys[0])
}

// ofCluster reports whether the cluster keys among some tags are exactly the class's.
func (l *clusterListing) ofCluster(list []types.Tag) bool {
	found := 0
	for _, tag := range list {
		if key := sdk.ToString(tag.Key); strings.Contains(key, awstags.ClusterKeyPart) {
			if found++; !slices.Contains(l.clusterKeys, key) {
				return false
			}
		}
	}
	return found == len(l.clusterKeys)
}

func (l *clusterListing) resource(kind driver.Kind, id string, list []types.Tag) driver.ListedResource {
	all := l.texts.tagMap(list)
	return driver.ListedResource{Kind: kind, Name: id, Region: l.region, Tags: all, Machine: all[nameKey]}
}

func (l *clusterListing) instances(ctx context.Context) error {
	r := l.instanceReader(func(page *ec2.DescribeInstancesOutput) []string {
		eachInstance(page, func(in *types.Instance) {
			switch id := sdk.ToString(in.InstanceId); {
			case isPending(in) || isGone(in):
				l.fleeting.Insert(id)
			case l.ofCluster(in.Tags) && !l.Known(driver.Instance, id):
				l.sawUnknown = true
				vm := l.resource(driver.Instance, id, in.Tags)
				l.visit(vm)
				l.noteDisks(in, vm.Machine)
			}
		})
		return nil
	})
	r.readAll(ctx, l.byClusterKey())
	return r.err
}

// noteDisks takes the root volume, and those that end with the instance, which a persistent volume never does.
func (l *clusterListing) noteDisks(in *types.Instance, machine string) {
	for _, mapping := range in.BlockDeviceMappings {
		if ebs := mapping.Ebs; ebs != nil && (sdk.ToBool(ebs.DeleteOnTermination) || sdk.ToString(mapping.DeviceName) == sdk.ToString(in.RootDeviceName)) {
			l.madeWith[sdk.ToString(ebs.VolumeId)] = machine
		}
	}
}

func (l *clusterListing) interfaces(ctx context.Context) error {
	r := l.nicReader(func(page *ec2.DescribeNetworkInterfacesOutput) []string {
		for _, nic := range page.NetworkInterfaces {
			fleeting := nic.Attachment != nil && l.fleeting.Has(sdk.ToString(nic.Attachment.InstanceId))
			if id := sdk.ToString(nic.NetworkInterfaceId); !fleeting && l.ofCluster(nic.TagSet) && !l.Known(driver.NIC, id) {
				l.visit(l.resource(driver.NIC, id, nic.TagSet))
			}
		}
		return nil
	})
	r.readAll(ctx, l.byClusterKey())
	return r.err
}

// disks lists the volumes that have the cluster's key, then those that have only its name, and then reads by ID the
// volumes of PersistentVolumes and instances that have neither.
func (l *clusterListing) disks(ctx context.Context, volumes []driver.Subject) error {
	byID, seen := make(map[string][]driver.Subject, len(volumes)), sets.New[string]()
	for _, volume := range volumes {
		if id, err := validVolumeID(volume.Volume); err != nil {
			l.visit(driver.ListedResource{Kind: driver.Volume, PersistentVolume: volume.Name, Err: err})
		} else {
			byID[id] = append(byID[id], volume)
		}
	}
	r := l.volumeReader(func(page *ec2.DescribeVolumesOutput) []string {
		for i := range page.Volumes {
			id := sdk.ToString(page.Volumes[i].VolumeId)
			if !seen.Has(id) && (len(byID[id]) > 0 || !l.Known(driver.Disk, id)) {
				seen.Insert(id)
				l.disk(&page.Volumes[i], byID[id])
			}
		}
		return nil
	})
	r.readAll(ctx, l.byClusterKey())
	if _, cluster, _ := strings.Cut(l.clusterKeys[0], awstags.ClusterKeyPart); !l.NoVolumes {
		named := filter(nameFilter, "pv-"+cluster+"-")
		named.Values[0] += "*"
		r.readAll(ctx, named)
	}
	r.readIDs(ctx, sets.List(sets.KeySet(byID).Union(sets.KeySet(l.madeWith)).Difference(seen)))
	return r.err
}

func (l *clusterListing) disk(volume *types.Volume, volumes []driver.Subject) {
	if volume.State == types.VolumeStateDeleting || volume.State == types.VolumeStateDeleted {
		return
	}
	disk, marks := l.resource(driver.Disk, sdk.ToString(volume.VolumeId), volume.Tags), volumeMarks(volume.Tags, l.clusterKeys)
	onFleeting := slices.ContainsFunc(volume.Attachments, func(a types.VolumeAttachment) bool { return l.fleeting.Has(sdk.ToString(a.InstanceId)) })
	ofCluster := l.ofCluster(volume.Tags) && (!marks.Machine || !onFleeting)
	if machine, ok := l.madeWith[disk.Name]; ok && len(volumes) == 0 {
		disk.Machine, marks.Machine, ofCluster = machine, true, true
	}
	marks.List(disk, ofCluster, volumes, l.visit)
}
