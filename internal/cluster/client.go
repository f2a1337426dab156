// Package cluster reads Kubernetes without a cache, for the commands and the extension: lists in pages, the driver's
// leases, and the target cluster.
package cluster

import (
	"context"
	"encoding/json"
	"fmt"
	"net/http"
	"slices"

	"github.com/gardener/machine-controller-manager/pkg/apis/machine/v1alpha1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/fields"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/client-go/discovery"
	"k8s.io/client-go/rest"
)

const (
	coreAPI    = "/api/v1"
	machineAPI = "/apis/" + v1alpha1.GroupName + "/v1alpha1"

	wholeObjects = "application/json"
	metadataOnly = "application/json;as=PartialObjectMetadataList;g=meta.k8s.io;v=v1,application/json"
)

// Resource is a kind of object.
type Resource struct {
	api, name string
	// limit is the most objects that one namespace or target cluster may have, or zero. It bounds a command's memory.
	limit int
}

// The limits of one namespace and its target cluster. Kubernetes itself supports 5,000 Nodes.
const (
	MaxMachines = 10_000
	MaxVolumes  = 20_000
)

// The resources that the commands use.
var (
	Machines               = Resource{machineAPI, "machines", MaxMachines}
	MachineSets            = Resource{machineAPI, "machinesets", 0}
	MachineDeployments     = Resource{machineAPI, "machinedeployments", 0}
	MachineClasses         = Resource{machineAPI, "machineclasses", 0}
	Namespaces             = Resource{coreAPI, "namespaces", 0}
	Nodes                  = Resource{coreAPI, "nodes", 0}
	Secrets                = Resource{coreAPI, "secrets", 0}
	PersistentVolumes      = Resource{coreAPI, "persistentvolumes", MaxVolumes}
	PersistentVolumeClaims = Resource{coreAPI, "persistentvolumeclaims", MaxVolumes}

	leases = Resource{"/apis/coordination.k8s.io/v1", "leases", 0}
)

// Client talks to one cluster. It never reads from a cache that may lag, and is safe for concurrent use.
type Client struct {
	rest rest.Interface
}

// New returns a Client. It sends no request.
func New(config *rest.Config) (*Client, error) {
	config = rest.CopyConfig(config)
	config.Wrap(func(next http.RoundTripper) http.RoundTripper { return dateReader{next} })
	client, err := discovery.NewDiscoveryClientForConfig(config)
	if err != nil {
		return nil, err
	}
	return &Client{rest: client.RESTClient()}, nil
}

// ServesMachines tells a control cluster from one that has only Nodes. A refused list would not tell: falling back
// on it would show a seed's own Nodes to someone who named the wrong namespace.
func (c *Client) ServesMachines(ctx context.Context) (bool, error) {
	return c.serves(ctx, machineAPI, "Machines")
}

func (c *Client) serves(ctx context.Context, api, what string) (bool, error) {
	err := c.rest.Get().AbsPath(api).Do(ctx).Error()
	if err != nil && !apierrors.IsNotFound(err) {
		return false, fmt.Errorf("ask the cluster whether it serves %s: %w", what, err)
	}
	return err == nil, nil
}

// NamespacesWith returns, sorted, the namespaces that hold an object of one of the resources.
func (c *Client) NamespacesWith(ctx context.Context, resources ...Resource) ([]string, error) {
	found := sets.New[string]()
	for _, resource := range resources {
		err := pages(ctx, c, resource, "", query{accept: metadataOnly}, func(object *metav1.PartialObjectMetadata) {
			found.Insert(object.Namespace)
		})
		if err != nil {
			return nil, err
		}
	}
	return sets.List(found), nil
}

// Patch patches an object or, if one is named, its subresource. It sets the object's resourceVersion to the new one.
func (c *Client) Patch(ctx context.Context, resource Resource, object metav1.Object, kind types.PatchType, patch []byte, subresource ...string) error {
	request := at(c.rest.Patch(kind), resource, object.GetNamespace()).Name(object.GetName()).SubResource(subresource...)
	patched, err := reply[metav1.PartialObjectMetadata](ctx, request.Body(patch), resource)
	if err == nil {
		object.SetResourceVersion(patched.ResourceVersion)
	}
	return err
}

// List returns the objects of a namespace, or of all if it is empty. The selector may be nil.
func List[Item any](ctx context.Context, c *Client, resource Resource, namespace string, selector labels.Selector) (items []Item, err error) {
	err = Each(ctx, c, resource, namespace, selector, func(item *Item) { items = append(items, *item) })
	return slices.Clip(items), err
}

// Each is List for callers that keep only a part of each object. It holds one object at a time.
func Each[Item any](ctx context.Context, c *Client, resource Resource, namespace string, selector labels.Selector, visit func(*Item)) error {
	q := query{accept: wholeObjects}
	if namespace != "" || resource.api != machineAPI {
		q.limit = resource.limit
	}
	if selector != nil {
		q.labels = selector.String()
	}
	return pages(ctx, c, resource, namespace, q, visit)
}

// Find returns one object, or nil if it does not exist. The right to get it will do, and so will the right to list it.
func Find[Item any](ctx context.Context, c *Client, resource Resource, namespace, name string) (found *Item, err error) {
	found, err = get[Item](ctx, c, resource, namespace, name)
	switch {
	case apierrors.IsNotFound(err):
		return nil, nil
	case apierrors.IsForbidden(err):
		q := query{accept: wholeObjects, fields: fields.OneTermEqualSelector("metadata.name", name).String()}
		err = pages(ctx, c, resource, namespace, q, func(item *Item) { found = item })
	}
	return found, err
}

func get[Item any](ctx context.Context, c *Client, resource Resource, namespace, name string) (*Item, error) {
	item, err := reply[Item](ctx, at(c.rest.Get(), resource, namespace).Name(name), resource)
	if err != nil {
		return nil, fmt.Errorf("get %s/%s: %w", resource.name, name, err)
	}
	return item, nil
}

func reply[Item any](ctx context.Context, request *rest.Request, resource Resource) (*Item, error) {
	result := request.SetHeader("Accept", wholeObjects).Do(ctx)
	if err := result.Error(); err != nil {
		return nil, err
	}
	body, _ := result.Raw()
	return decode[Item](resource, body)
}

func at(request *rest.Request, resource Resource, namespace string) *rest.Request {
	return request.AbsPath(resource.api).NamespaceIfScoped(namespace, namespace != "").Resource(resource.name)
}

// decode names the object at fault, which a typed client does not. MCM's CRDs store an unquoted number in a
// nodeTemplate, and finding that object is the first step to reviving MCM.
func decode[Item any](resource Resource, raw []byte) (*Item, error) {
	item := new(Item)
	err := json.Unmarshal(raw, item)
	if err == nil {
		return item, nil
	}
	var object metav1.PartialObjectMetadata
	if json.Unmarshal(raw, &object) != nil || resource.api != machineAPI {
		return nil, fmt.Errorf("read %s: %w", resource.name, err)
	}
	return nil, fmt.Errorf("%s %s/%s cannot be read, by MCM either; quote its nodeTemplate's values: %w", object.Kind, object.Namespace, object.Name, err)
}
