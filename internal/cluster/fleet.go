package cluster

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"strings"
	"unique"

	"github.com/gardener/machine-controller-manager/pkg/apis/machine/v1alpha1"
	machinelisters "github.com/gardener/machine-controller-manager/pkg/client/listers/machine/v1alpha1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/util/sets"
	corelisters "k8s.io/client-go/listers/core/v1"
	"k8s.io/client-go/tools/cache"

	"github.com/mcm-driver/mcm-driver/internal/fleet"
	"github.com/mcm-driver/mcm-driver/pkg/driver"
	"github.com/mcm-driver/mcm-driver/pkg/tags"
)

// Fleet is one namespace as its sidecar would see it.
type Fleet struct {
	*fleet.Resolver
	Namespace string
	// Machines are in the order of their names, and hold only what concerns tags and settings.
	Machines []v1alpha1.Machine
	// Selected says that a selector has picked the Machines.
	Selected bool
}

// ReadFleet reads a namespace's Machines and classes, and of its Secrets only the classes' and the policy. It needs
// no more rights than the sidecar has. The selector may be nil.
func (c *Client) ReadFleet(ctx context.Context, namespace string, selector labels.Selector) (*Fleet, error) {
	f := &Fleet{Namespace: namespace, Selected: selector != nil && !selector.Empty()}
	shared := map[unique.Handle[string]]bool{}
	err := Each(ctx, c, Machines, namespace, selector, func(m *v1alpha1.Machine) { f.Machines = append(f.Machines, trimmed(m, shared)) })
	if err != nil {
		return nil, err
	}
	all, err := List[v1alpha1.MachineClass](ctx, c, MachineClasses, namespace, nil)
	if err != nil {
		return nil, err
	}
	indexers := cache.Indexers{cache.NamespaceIndex: cache.MetaNamespaceIndexFunc}
	classes, secrets := cache.NewIndexer(cache.MetaNamespaceKeyFunc, indexers), cache.NewIndexer(cache.MetaNamespaceKeyFunc, indexers)
	names := sets.New(tags.PolicySecret)
	for i := range all {
		err = errors.Join(err, classes.Add(&all[i]))
		for _, ref := range []*corev1.SecretReference{all[i].SecretRef, all[i].CredentialsSecretRef} {
			// The sidecar sees no Secret of another namespace.
			if ref != nil && ref.Namespace == namespace && ref.Name != "" {
				names.Insert(ref.Name)
			}
		}
	}
	for _, name := range sets.List(names) {
		secret, failure := Find[corev1.Secret](ctx, c, Secrets, namespace, name)
		if failure != nil {
			return nil, failure
		}
		if secret != nil {
			delete(secret.Data, driver.UserDataKey)
			err = errors.Join(err, secrets.Add(secret))
		}
	}
	f.Resolver = fleet.NewResolver(namespace, machinelisters.NewMachineClassLister(classes), corelisters.NewSecretLister(secrets))
	return f, err
}

// ConcernsLaunch reports whether a nodeTemplate's label or annotation can change the request for a VM. Besides the tags,
// a provider reads some of MCM's annotations, such as for a placement.
func ConcernsLaunch(key string) bool {
	return tags.Concerns(key) || key == tags.PoolLabel || strings.HasPrefix(key, "machine.sapcloud.io/")
}

// trimmed returns the parts of a Machine that concern tags, settings or its launch. It keeps one copy of each long text in shared,
// since a pool's Machines all repeat its map of tags.
func trimmed(m *v1alpha1.Machine, shared map[unique.Handle[string]]bool) v1alpha1.Machine {
	keep := func(entries map[string]string) map[string]string {
		kept := map[string]string{}
		for key, value := range entries {
			if ConcernsLaunch(key) || key == tags.LedgerAnnotation || key == tags.SettingsLedgerAnnotation {
				handle := unique.Make(value)
				shared[handle], kept[key] = true, handle.Value()
			}
		}
		return kept
	}
	small := v1alpha1.Machine{ObjectMeta: m.ObjectMeta}
	small.ManagedFields, small.Annotations = nil, keep(m.Annotations)
	small.Spec.Class, small.Spec.ProviderID = m.Spec.Class, m.Spec.ProviderID
	template := &small.Spec.NodeTemplateSpec
	template.Labels, template.Annotations = keep(m.Spec.NodeTemplateSpec.Labels), keep(m.Spec.NodeTemplateSpec.Annotations)
	if HasJoined(m) {
		small.Status.Conditions = []corev1.NodeCondition{{Type: corev1.NodeReady}}
	}
	return small
}

// Volumes returns the target cluster's PersistentVolumes that the policy is about, and all the others.
func (f *Fleet) Volumes(ctx context.Context, target Target) (volumes, others []fleet.Volume, err error) {
	if err := target.Confirm(ctx, f.Machines); err != nil {
		return nil, nil, err
	}
	claims := map[string]*corev1.PersistentVolumeClaim{}
	err = Each(ctx, target.Client, PersistentVolumeClaims, "", nil, func(claim *corev1.PersistentVolumeClaim) {
		maps.DeleteFunc(claim.Annotations, func(key, _ string) bool { return !tags.ConcernsClaim(key) })
		claims[claim.Namespace+"/"+claim.Name] = &corev1.PersistentVolumeClaim{
			ObjectMeta: metav1.ObjectMeta{UID: claim.UID, Annotations: claim.Annotations},
			Spec:       corev1.PersistentVolumeClaimSpec{VolumeName: claim.Spec.VolumeName},
		}
	})
	if err != nil {
		return nil, nil, fmt.Errorf("read the target cluster: %w", err)
	}
	scope := fleet.NewVolumeScope(f.Namespace, f.Policy())
	err = Each(ctx, target.Client, PersistentVolumes, "", nil, func(pv *corev1.PersistentVolume) {
		pv.ManagedFields, pv.Labels, pv.Spec.NodeAffinity = nil, nil, nil
		if volume, ok := scope.Volume(pv, claims[fleet.ClaimKey(pv)]); ok {
			volumes = append(volumes, volume)
		} else {
			others = append(others, volume)
		}
	})
	if err != nil {
		return nil, nil, fmt.Errorf("read the target cluster: %w", err)
	}
	return volumes, others, nil
}
