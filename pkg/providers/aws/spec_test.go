package aws_test

import (
	"encoding/base64"
	"encoding/json"
	"fmt"
	"maps"
	"net/url"
	"os"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/gardener/machine-controller-manager/pkg/util/provider/machinecodes/codes"
	"sigs.k8s.io/yaml"

	"github.com/mcm-driver/mcm-driver/test/sim/awssim"
)

// launchRequest is RunInstances in the form of the recordings.
type launchRequest struct {
	Parameters map[string]string
	Tags       map[string]map[string]string
}

func parseLaunch(form url.Values) launchRequest {
	r := launchRequest{map[string]string{}, map[string]map[string]string{}}
	for name := range form {
		if at, ok := strings.CutSuffix(name, "ResourceType"); ok {
			tags := map[string]string{}
			for i := 1; form.Has(fmt.Sprint(at, "Tag.", i, ".Key")); i++ {
				tags[form.Get(fmt.Sprint(at, "Tag.", i, ".Key"))] = form.Get(fmt.Sprint(at, "Tag.", i, ".Value"))
			}
			r.Tags[form.Get(name)] = tags
		}
		if !strings.HasPrefix(name, "TagSpecification.") && name != "ClientToken" && name != "UserData" && name != "Version" {
			r.Parameters[name] = form.Get(name)
		}
	}
	return r
}

// addedOnPurpose holds the parameters that upstream does not send for the class all-fields.
var addedOnPurpose = map[string]string{"EbsOptimized": "true", "Monitoring.Enabled": "true", "BlockDeviceMapping.1.Ebs.KmsKeyId": "alias/fake-key"}

func TestDocsListTheDifferencesFromUpstreamsRequest(t *testing.T) {
	t.Parallel()
	page, err := os.ReadFile("../../../docs/reference/aws.md")
	if err != nil {
		t.Fatal(err)
	}
	_, table, _ := strings.Cut(string(page), "| RunInstances parameter |")
	table, _, _ = strings.Cut(table, "\n\n")
	var listed []string
	for _, row := range regexp.MustCompile("(?m)^\\| `([^`]+)`").FindAllStringSubmatch(table, -1) {
		listed = append(listed, strings.Replace(row[1], ".N.", ".1.", 1))
	}
	// The recordings leave out the client token, which upstream draws at random.
	want := append(slices.Collect(maps.Keys(addedOnPurpose)), "ClientToken")
	equal(t, "differences", slices.Sorted(slices.Values(listed)), slices.Sorted(slices.Values(want)))
}

func TestLaunchAgreesWithUpstream(t *testing.T) {
	t.Parallel()
	for example, additions := range map[string]map[string]string{"gardener": nil, "all-fields": addedOnPurpose} {
		t.Run(example, func(t *testing.T) {
			a := newAccount(t)
			manifests, err := os.ReadFile("testdata/" + example + ".yaml")
			a.must(err)
			class, _, _ := strings.Cut(string(manifests), "\n---\n")
			a.must(yaml.Unmarshal([]byte(class), a.class))
			recording, err := os.ReadFile("testdata/" + example + ".run-instances.json")
			a.must(err)
			var want launchRequest
			a.must(json.Unmarshal(recording, &want))
			for name, value := range additions {
				equal(t, "upstream's "+name, want.Parameters[name], "")
				want.Parameters[name] = value
			}

			m := a.launch(machine("example-0"))
			sent := a.sent("RunInstances")[0]
			equal(t, "request", parseLaunch(sent), want)
			equal(t, "API version", sent.Get("Version"), "2016-11-15")
			equal(t, "user data", sent.Get("UserData"), base64.StdEncoding.EncodeToString([]byte(awssim.UserData)))
			equal(t, "unknown fields", a.provider.UnknownFields(a.class.ProviderSpec.Raw), nil)
			a.must(a.provider.CheckSpec(a.class.ProviderSpec.Raw))

			a.must(errorOf(a.initialize(m)))
			a.must(errorOf(a.status(m)))
			a.must(a.delete(m))
			// One volume of all-fields is not deleted on termination.
			equal(t, "resources left", len(a.world.All()), map[string]int{"all-fields": 1}[example])
		})
	}
}

const (
	rootDisk = `{"deviceName": "/root", "ebs": {"volumeType": "gp3", "volumeSize": 20}}`
	nicStart = `"networkInterfaces": [{"subnetID": "s", "securityGroupIDs": ["g"], `
)

func TestFieldsOutsideTheExamples(t *testing.T) {
	t.Parallel()
	for name, row := range map[string]struct {
		spec, placement string
		// want is the query of all parameters that start with prefix, without it.
		prefix, want string
	}{
		"empty spot price": {spec: `"spotPrice": ""`, prefix: "InstanceMarketOptions.", want: "MarketType=spot&SpotOptions.SpotInstanceType=one-time"},
		"spot price": {spec: `"spotPrice": "0.25"`, prefix: "InstanceMarketOptions.SpotOptions.",
			want: "MaxPrice=0.25&SpotInstanceType=one-time"},
		"reservation preference": {spec: `"capacityReservation": {"capacityReservationPreference": "none"}`,
			prefix: "CapacityReservationSpecification.", want: "CapacityReservationPreference=none"},
		"reservation group": {spec: `"capacityReservation": {"capacityReservationResourceGroupArn": "g"}`,
			prefix: "CapacityReservationSpecification.", want: "CapacityReservationTarget.CapacityReservationResourceGroupArn=g"},
		"only this reservation": {spec: `"capacityReservation": {"capacityReservationPreference": "capacity-reservations-only", "capacityReservationId": "i"}`,
			prefix: "CapacityReservationSpecification.",
			want:   "CapacityReservationPreference=capacity-reservations-only&CapacityReservationTarget.CapacityReservationId=i"},
		"on-demand market": {spec: `"instanceMarketOptions": {"marketType": "on-demand"}`, prefix: "InstanceMarketOptions.", want: "MarketType=on-demand"},
		"io2 volume": {spec: `"blockDevices": [{"ebs": {"volumeType": "io2", "volumeSize": 9, "iops": 100}}]`,
			prefix: "BlockDeviceMapping.1.Ebs.Volume", want: "Size=9&Type=io2"},
		"null CPU options": {spec: `"cpuOptions": {"coreCount": null, "threadsPerCore": null}`, prefix: "CpuOptions"},
		"empty key name":   {spec: `"keyName": ""`, prefix: "KeyName"},
		"primary IPv6 by default": {spec: nicStart + `"ipv6AddressCount": 1}]`, prefix: "NetworkInterface.1.Primary",
			want: "Ipv6=true"},
		"primary IPv6 without addresses": {spec: nicStart + `"primaryIpv6": true}]`, prefix: "NetworkInterface.1.Primary"},
		"lone disk is the root": {spec: `"blockDevices": [{"deviceName": "any", "ebs": {"volumeType": "gp2", "volumeSize": 9}}]`,
			prefix: "BlockDeviceMapping.1.Device", want: "Name=/dev/sda1"},
		"key implies encryption": {spec: `"blockDevices": [{"ebs": {"volumeType": "gp2", "volumeSize": 9, "kmsKeyID": "k"}}]`,
			prefix: "BlockDeviceMapping.1.Ebs.", want: "DeleteOnTermination=true&Encrypted=true&KmsKeyId=k&VolumeSize=9&VolumeType=gp2"},
		"instance store": {spec: `"blockDevices": [` + rootDisk + `, {"deviceName": "/dev/sdb", "virtualName": "ephemeral0"}]`,
			prefix: "BlockDeviceMapping.2.", want: "DeviceName=/dev/sdb&VirtualName=ephemeral0"},
		"suppressed device": {spec: `"blockDevices": [` + rootDisk + `, {"deviceName": "/dev/sdb", "noDevice": ""}]`,
			prefix: "BlockDeviceMapping.2.", want: "DeviceName=/dev/sdb&NoDevice="},
		"placement annotation": {placement: `{"groupName": "g", "PartitionNumber": 3, "availabilityZoneId": "z"}`,
			prefix: "Placement.", want: "AvailabilityZoneId=z&GroupName=g&PartitionNumber=3"},
		"empty placement annotation": {placement: `{}`, prefix: "Placement"},
		"class's placement wins": {spec: `"placement": {"tenancy": "dedicated"}`, placement: `{"groupName": "g"}`,
			prefix: "Placement.", want: "Tenancy=dedicated"},
	} {
		t.Run(name, func(t *testing.T) {
			a := newAccount(t)
			a.setSpec(row.spec)
			m := machine("m")
			m.Spec.NodeTemplateSpec.Annotations = map[string]string{"machine.sapcloud.io/awsPlacement": row.placement}
			a.launch(m)
			got := url.Values{}
			for name, values := range a.sent("RunInstances")[0] {
				if rest, ok := strings.CutPrefix(name, row.prefix); ok {
					got[rest] = values
				}
			}
			want, err := url.ParseQuery(row.want)
			a.must(err)
			equal(t, "parameters", got, want)
		})
	}
}

func TestBadPlacementAnnotationIsNamed(t *testing.T) {
	t.Parallel()
	a := newAccount(t)
	m := machine("m")
	m.Spec.NodeTemplateSpec.Annotations = map[string]string{"machine.sapcloud.io/awsPlacement": "{"}
	a.wantCode(errorOf(a.create(m)), codes.Internal, "machine.sapcloud.io/awsPlacement")
}

func TestBadLaunchFieldIsNamedAndBlocksNoDeletion(t *testing.T) {
	t.Parallel()
	disk := func(ebs string) string { return `"blockDevices": [{"ebs": {` + ebs + `}}]` }
	for _, row := range [][2]string{
		{"ami", `"ami": ""`},
		{"machineType", `"machineType": ""`},
		{"iam", `"iam": {}`},
		{"iam", `"iam": {"name": "n", "arn": "a"}`},
		{"instanceMarketOptions.marketType", `"instanceMarketOptions": {}`},
		{"blockDevices", `"blockDevices": []`},
		{"blockDevices", `"blockDevices": [{"deviceName": "/dev/sdf"}, {"deviceName": "/dev/sdg"}]`},
		{"blockDevices[1].deviceName", `"blockDevices": [` + rootDisk + `,` + rootDisk + `]`},
		{"blockDevices[1].deviceName", `"blockDevices": [` + rootDisk + `, {"deviceName": "/dev/nvme1"}]`},
		{"blockDevices[0].ebs.volumeType", disk(`"volumeType": "ssd", "volumeSize": 1`)},
		{"blockDevices[0].ebs.volumeSize", disk(`"volumeType": "gp3"`)},
		{"blockDevices[0].ebs.iops", disk(`"volumeType": "io1", "volumeSize": 1`)},
		{"blockDevices[0].ebs.iops", disk(`"volumeType": "gp3", "volumeSize": 1, "iops": -1`)},
		{"blockDevices[0].ebs.throughput", disk(`"volumeType": "gp3", "volumeSize": 1, "throughput": 0`)},
		{"networkInterfaces", `"networkInterfaces": []`},
		{"networkInterfaces[0].subnetID", `"networkInterfaces": [{"securityGroupIDs": ["g"]}]`},
		{"networkInterfaces[0].securityGroupIDs", `"networkInterfaces": [{"subnetID": "s"}]`},
		{"networkInterfaces[0].securityGroupIDs[1]", `"networkInterfaces": [{"subnetID": "s", "securityGroupIDs": ["g", " "]}]`},
		{"networkInterfaces[0].deviceIndex", nicStart + `"deviceIndex": -1}]`},
		{"networkInterfaces[0].networkCardIndex", nicStart + `"networkCardIndex": -1}]`},
		{"networkInterfaces[0].interfaceType", nicStart + `"interfaceType": "trunk"}]`},
		{"instanceMetadataOptions.httpEndpoint", `"instanceMetadataOptions": {"httpEndpoint": "on"}`},
		{"instanceMetadataOptions.httpProtocolIpv6", `"instanceMetadataOptions": {"httpProtocolIpv6": "on"}`},
		{"instanceMetadataOptions.httpTokens", `"instanceMetadataOptions": {"httpTokens": "on"}`},
		{"instanceMetadataOptions.httpPutResponseHopLimit", `"instanceMetadataOptions": {"httpPutResponseHopLimit": 65}`},
		{"cpuOptions", `"cpuOptions": {"coreCount": 2}`},
		{"cpuOptions.threadsPerCore", `"cpuOptions": {"coreCount": 2, "threadsPerCore": 3}`},
		{"cpuOptions.amdSevSnp", `"cpuOptions": {"amdSevSnp": "on"}`},
		{"capacityReservation", `"capacityReservation": {"capacityReservationId": "i", "capacityReservationResourceGroupArn": "g"}`},
		{"capacityReservation.capacityReservationPreference", `"capacityReservation": {"capacityReservationId": "i", "capacityReservationPreference": "open"}`},
		{"placement.tenancy", `"placement": {"tenancy": "shared"}`},
		{"placement.affinity", `"placement": {"affinity": "rack"}`},
		{"placement.hostId", `"placement": {"hostId": "h"}`},
		{"placement.partitionNumber", `"placement": {"partitionNumber": 0}`},
	} {
		t.Run(row[0], func(t *testing.T) {
			a := newAccount(t)
			m := a.adopt("m")
			a.setSpec(row[1])
			refused := errorOf(a.create(machine("new")))
			a.wantCode(refused, codes.InvalidArgument, "providerSpec."+row[0]+" ")
			equal(t, "CheckSpec", a.provider.CheckSpec(a.class.ProviderSpec.Raw), refused)
			equal(t, "requests", len(a.sent("")), 0)
			a.must(a.delete(m))
			equal(t, "resources", a.world.All(), nil)
		})
	}
}

func TestBadLookupFieldFailsEveryCall(t *testing.T) {
	t.Parallel()
	for _, row := range []struct {
		spec, words string
		code        codes.Code
	}{
		{`"region": ""`, "providerSpec.region", codes.InvalidArgument},
		{`"region": "host.invalid/"`, "providerSpec.region", codes.InvalidArgument},
		{`"tags": {"kubernetes.io/role/node": "1"}`, "kubernetes.io/cluster/", codes.InvalidArgument},
		{`"tags": {"kubernetes.io/cluster/orchard": "1"}`, "kubernetes.io/role/", codes.InvalidArgument},
		{`"monitoring": "yes"`, "providerSpec.monitoring", codes.Internal},
	} {
		a := newAccount(t)
		m := a.adopt("m")
		a.setSpec(row.spec)
		for _, err := range []error{errorOf(a.create(m)), errorOf(a.initialize(m)), errorOf(a.status(m)), errorOf(a.list()), a.delete(m),
			a.provider.CheckSpec(a.class.ProviderSpec.Raw)} {
			a.wantCode(err, row.code, row.words)
		}
		equal(t, "requests", len(a.sent("")), 0)
	}
}

func TestUnknownFieldIsIgnoredAndNamed(t *testing.T) {
	t.Parallel()
	a := newAccount(t)
	a.setSpec(`"hibernation": true, "KEYNAME": "k", ` + nicStart + `"enaExpress": true}]`)
	a.launch(machine("m"))
	equal(t, "key name", a.sent("RunInstances")[0].Get("KeyName"), "k")
	equal(t, "unknown fields", a.provider.UnknownFields(a.class.ProviderSpec.Raw),
		[]string{"providerSpec.hibernation", "providerSpec.networkInterfaces[].enaExpress"})
}
