package awssim

import (
	"cmp"
	"fmt"
	"slices"
	"time"

	"github.com/mcm-driver/mcm-driver/test/sim"
)

const (
	// maxResults is the largest MaxResults: the SDK's figure for DescribeNetworkInterfaces, and assumed for the rest.
	maxResults = 1000
	// maxVolumes is where DescribeVolumes cuts a page, whatever was asked for. Earlier editions of the SDK say so,
	// and the present one gives no figure.
	maxVolumes = 500
)

type tagXML struct {
	Key   string `xml:"key"`
	Value string `xml:"value"`
}

type reservationXML struct {
	Owner     string        `xml:"ownerId"`
	Instances []instanceXML `xml:"instancesSet>item"`
}

type instanceXML struct {
	ID         string    `xml:"instanceId"`
	State      string    `xml:"instanceState>name"`
	Reason     string    `xml:"stateReason>message,omitempty"`
	DNSName    string    `xml:"privateDnsName"`
	LaunchTime time.Time `xml:"launchTime"`
	fixed
	Metadata   metadataXML    `xml:"metadataOptions"`
	Monitoring string         `xml:"monitoring>state"`
	Profile    *profileXML    `xml:"iamInstanceProfile"`
	Token      string         `xml:"clientToken"`
	RootDevice string         `xml:"rootDeviceName"`
	Mappings   []mappingXML   `xml:"blockDeviceMapping>item"`
	Interfaces []interfaceXML `xml:"networkInterfaceSet>item"`
	Tags       []tagXML       `xml:"tagSet>item"`
}

type mappingXML struct {
	Device     string    `xml:"deviceName"`
	Volume     string    `xml:"ebs>volumeId"`
	Status     string    `xml:"ebs>status"`
	AttachTime time.Time `xml:"ebs>attachTime"`
	Delete     bool      `xml:"ebs>deleteOnTermination"`
}

type volumeXML struct {
	ID    string `xml:"volumeId"`
	State string `xml:"status"`
	performance
	Size        int             `xml:"size"`
	Encrypted   bool            `xml:"encrypted"`
	Snapshot    string          `xml:"snapshotId"`
	Attachments []attachmentXML `xml:"attachmentSet>item"`
	Tags        []tagXML        `xml:"tagSet>item"`
}

type attachmentXML struct {
	Instance   string    `xml:"instanceId"`
	Device     string    `xml:"device"`
	Status     string    `xml:"status"`
	AttachTime time.Time `xml:"attachTime"`
}

type interfaceXML struct {
	ID          string      `xml:"networkInterfaceId"`
	Type        string      `xml:"interfaceType"`
	Description string      `xml:"description"`
	Check       bool        `xml:"sourceDestCheck"`
	Instance    string      `xml:"attachment>instanceId"`
	Card        int         `xml:"attachment>networkCardIndex"`
	Index       int         `xml:"attachment>deviceIndex"`
	AttachTime  time.Time   `xml:"attachment>attachTime"`
	Delete      bool        `xml:"attachment>deleteOnTermination"`
	Groups      []groupXML  `xml:"groupSet>item"`
	Prefixes    []prefixXML `xml:"ipv6PrefixSet>item"`
	Tags        []tagXML    `xml:"tagSet>item"`
}

type groupXML struct {
	ID string `xml:"groupId"`
}

type prefixXML struct {
	Prefix string `xml:"ipv6Prefix"`
}

// tagsXML keeps the map's order, since EC2 promises none.
func tagsXML(tags map[string]string) []tagXML {
	list := make([]tagXML, 0, len(tags))
	for key, value := range tags {
		list = append(list, tagXML{key, value})
	}
	return list
}

func (s *Server) reservation(in *instance, stale bool, now time.Time) reservationXML {
	x := instanceXML{
		ID: in.ID, State: in.stateName(), DNSName: in.nodeName(), LaunchTime: in.launchTime.UTC(), fixed: in.fixed,
		Reason: in.reason, Token: in.token, RootDevice: rootDevice, Tags: tagsXML(in.View(stale)),
	}
	in.attributes.shown(now).show(&x, s.lag.Pending)
	for _, p := range in.parts {
		if p.Kind == sim.Disk {
			x.Mappings = append(x.Mappings, mappingXML{p.device, p.ID, "attached", p.attachTime(), !p.keep})
		} else if !s.lag.Interfaces {
			x.Interfaces = append(x.Interfaces, s.interfaceXML(p, nil, now))
		}
	}
	return reservationXML{in.place.account, []instanceXML{x}}
}

func (s *Server) interfaceXML(p *part, tags map[string]string, now time.Time) interfaceXML {
	x := interfaceXML{
		ID: p.ID, Type: cmp.Or(p.interfaceType, "interface"), Description: p.description, Check: !p.skipsCheck,
		Instance: p.owner.ID, Card: p.card, Index: p.index, AttachTime: p.attachTime(), Delete: !p.keep, Tags: tagsXML(tags),
	}
	for _, id := range p.groups.shown(now) {
		x.Groups = append(x.Groups, groupXML{id})
	}
	if s.lag.Prefixes {
		return x
	}
	for i := range p.prefixes {
		x.Prefixes = append(x.Prefixes, prefixXML{fmt.Sprintf("2001:db8:0:0:%x::/80", i+1)})
	}
	return x
}

// page returns the items after the request's NextToken, in the order of their IDs.
func page[Item any](s *Server, r request, largest int, items []Item, id func(Item) string) (part []Item, next string, refusal *apiError) {
	size := min(s.pageSize, largest)
	if r.Has("MaxResults") {
		most := r.number("MaxResults")
		if most < 5 || most > maxResults {
			return nil, "", refuse("InvalidParameterValue", "Value ( %d ) for parameter maxResults is invalid.", most)
		}
		size = min(size, most)
	}
	items = slices.DeleteFunc(items, func(item Item) bool { return id(item) <= r.Get("NextToken") })
	slices.SortFunc(items, func(a, b Item) int { return cmp.Compare(id(a), id(b)) })
	if len(items) <= size {
		return items, "", nil
	}
	return items[:size], id(items[size-1]), nil
}

func (s *Server) describeInstances(r request) (any, *apiError) {
	found, refusal := s.find(r, "instance-id", "client-token", "instance-state-name", "tag-key", "tag:")
	if refusal != nil {
		return nil, refusal
	}
	var reply struct {
		Reservations []reservationXML `xml:"reservationSet>item"`
		Next         string           `xml:"nextToken,omitempty"`
	}
	found, reply.Next, refusal = page(s, r, maxResults, found, func(in *instance) string { return in.ID })
	for _, in := range found {
		reply.Reservations = append(reply.Reservations, s.reservation(in, r.stale, r.state.Now()))
	}
	return reply, refusal
}

// findParts returns a page of the volumes or network interfaces that pass all of the request's filters.
func (s *Server) findParts(r request, kind sim.Kind, idFilter string, largest int) (parts []*part, next string, refusal *apiError) {
	filters, refusal := readFilters(r.form, idFilter, "attachment.instance-id", "tag-key", "tag:")
	if refusal != nil {
		return nil, "", refusal
	}
	after := r.Get("NextToken")
	for _, p := range s.parts {
		if p.Kind == kind && p.ID > after && !p.Hidden && (p.owner == nil || s.visible(r, p.owner)) &&
			!slices.ContainsFunc(filters, func(f filter) bool { return !f.matchesPart(p, r.stale) }) {
			parts = append(parts, p)
		}
	}
	return page(s, r, largest, parts, func(p *part) string { return p.ID })
}

func (s *Server) describeVolumes(r request) (any, *apiError) {
	parts, next, refusal := s.findParts(r, sim.Disk, "volume-id", maxVolumes)
	volumes := make([]volumeXML, len(parts))
	for i, p := range parts {
		volumes[i] = volumeXML{
			ID: p.ID, State: "available", Tags: tagsXML(p.View(r.stale)),
			performance: p.volume.shown(r.state.Now()), Size: p.volume.size, Encrypted: p.volume.encrypted, Snapshot: p.volume.snapshot,
		}
		if p.owner != nil {
			volumes[i].State, volumes[i].Attachments = "in-use", []attachmentXML{{p.owner.ID, p.device, "attached", p.attachTime()}}
		}
	}
	return struct {
		Volumes []volumeXML `xml:"volumeSet>item"`
		Next    string      `xml:"nextToken,omitempty"`
	}{volumes, next}, refusal
}

func (s *Server) describeInterfaces(r request) (any, *apiError) {
	parts, next, refusal := s.findParts(r, sim.NIC, "network-interface-id", maxResults)
	interfaces := make([]interfaceXML, len(parts))
	for i, p := range parts {
		interfaces[i] = s.interfaceXML(p, p.View(r.stale), r.state.Now())
	}
	return struct {
		Interfaces []interfaceXML `xml:"networkInterfaceSet>item"`
		Next       string         `xml:"nextToken,omitempty"`
	}{interfaces, next}, refusal
}

func (s *Server) describeImages(r request) (any, *apiError) {
	if id := r.Get("ImageId.1"); id != Image {
		return nil, noImage(id)
	}
	return struct {
		ID         string `xml:"imagesSet>item>imageId"`
		RootDevice string `xml:"imagesSet>item>rootDeviceName"`
	}{Image, rootDevice}, nil
}
