package sidecar

import (
	"context"
	"maps"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/informers"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/tools/cache"
	"k8s.io/klog/v2"

	"github.com/mcm-driver/mcm-driver/internal/controller/volumesync"
	"github.com/mcm-driver/mcm-driver/internal/fleet"
	"github.com/mcm-driver/mcm-driver/pkg/driver"
	"github.com/mcm-driver/mcm-driver/pkg/tags"
)

// volumeController returns nil without a target cluster, and for a driver that cannot tag volumes.
func (s *sidecar) volumeController() (*volumesync.Controller, error) {
	d, ok := s.driver.(driver.VolumeDriver)
	if !ok || s.targetInformers == nil {
		return nil, nil
	}
	client := s.clients.target(ownAgent)
	var source volumesync.Source = ownVolumeInformers{client, s.MCM.MinResyncPeriod.Duration}
	if !s.TagsOnly {
		core := s.targetInformers.Core().V1()
		source = sharedVolumeInformers{core.PersistentVolumes().Informer(), core.PersistentVolumeClaims().Informer()}
	}
	return volumesync.New(volumesync.Config{
		Driver:       d,
		Namespace:    s.MCM.Namespace,
		Classes:      s.machineInformers.Machine().V1alpha1().MachineClasses(),
		Secrets:      s.controlInformers.Core().V1().Secrets(),
		Source:       source,
		Client:       client.CoreV1().PersistentVolumes(),
		ResyncPeriod: s.TagResyncPeriod,
		DryRun:       s.DryRun,
	})
}

// sharedVolumeInformers are those that MCM runs anyway, for draining Nodes.
type sharedVolumeInformers struct {
	volumes, claims cache.SharedInformer
}

func (s sharedVolumeInformers) Informers(context.Context) (volumes, claims cache.SharedInformer) {
	return s.volumes, s.claims
}

func (s sharedVolumeInformers) AnyAnnotated(context.Context) (bool, error) {
	return slices.ContainsFunc(s.volumes.GetStore().List(), func(obj any) bool { return fleet.IsAnnotated(obj.(*corev1.PersistentVolume)) }), nil
}

// ownVolumeInformers are for tags-only mode, and run only while volumes are on.
type ownVolumeInformers struct {
	client kubernetes.Interface
	resync time.Duration
}

func (o ownVolumeInformers) Informers(ctx context.Context) (volumes, claims cache.SharedInformer) {
	factory := informers.NewSharedInformerFactoryWithOptions(o.client, o.resync, informers.WithTransform(keepForVolumeTags))
	volumes, claims = factory.Core().V1().PersistentVolumes().Informer(), factory.Core().V1().PersistentVolumeClaims().Informer()
	for _, informer := range []cache.SharedInformer{volumes, claims} {
		// Only an informer that has started refuses a handler.
		_ = informer.SetWatchErrorHandlerWithContext(explainMissingRights)
	}
	factory.Start(ctx.Done())
	return volumes, claims
}

func explainMissingRights(ctx context.Context, reflector *cache.Reflector, err error) {
	if !apierrors.IsForbidden(err) {
		cache.DefaultWatchErrorHandler(ctx, reflector, err)
		return
	}
	klog.ErrorS(err, "No volume is tagged until the target cluster grants list, watch and patch on persistentvolumes, and list and watch on persistentvolumeclaims")
}

// AnyAnnotated reads in pages and keeps none, so that it takes little memory in a large cluster.
func (o ownVolumeInformers) AnyAnnotated(ctx context.Context) (bool, error) {
	ctx, cancel := context.WithTimeout(ctx, time.Minute)
	defer cancel()
	for options := (metav1.ListOptions{Limit: 250}); ; {
		page, err := o.client.CoreV1().PersistentVolumes().List(ctx, options)
		if err != nil {
			return false, err
		}
		found := slices.ContainsFunc(page.Items, func(pv corev1.PersistentVolume) bool { return fleet.IsAnnotated(&pv) })
		if options.Continue = page.Continue; found || page.Continue == "" {
			return found, nil
		}
	}
}

// keepForVolumeTags drops the larger parts of PersistentVolumes and claims that no tag depends on.
func keepForVolumeTags(obj any) (any, error) {
	trim := func(meta *metav1.ObjectMeta, concerns func(key string) bool) {
		meta.ManagedFields, meta.Labels, meta.Finalizers, meta.OwnerReferences = nil, nil, nil, nil
		if maps.DeleteFunc(meta.Annotations, func(key, _ string) bool { return !concerns(key) }); len(meta.Annotations) == 0 {
			meta.Annotations = nil
		}
	}
	switch object := obj.(type) {
	case *corev1.PersistentVolume:
		trim(&object.ObjectMeta, func(key string) bool { return key == tags.LedgerAnnotation || key == tags.StatusAnnotation })
		if object.Spec.Capacity, object.Spec.NodeAffinity = nil, nil; object.Spec.CSI != nil {
			object.Spec.CSI.VolumeAttributes = nil
		}
	case *corev1.PersistentVolumeClaim:
		trim(&object.ObjectMeta, tags.ConcernsClaim)
		object.Spec, object.Status = corev1.PersistentVolumeClaimSpec{VolumeName: object.Spec.VolumeName}, corev1.PersistentVolumeClaimStatus{}
	}
	return obj, nil
}
