package engine_test

import (
	"context"
	"strings"

	"github.com/gardener/machine-controller-manager/pkg/apis/machine/v1alpha1"
	machineclient "github.com/gardener/machine-controller-manager/pkg/client/clientset/versioned/typed/machine/v1alpha1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/uuid"
	coreclient "k8s.io/client-go/kubernetes/typed/core/v1"
	"k8s.io/client-go/tools/cache"
	"k8s.io/client-go/tools/record"
	"k8s.io/client-go/util/flowcontrol"

	"github.com/mcm-driver/mcm-driver/internal/condition"
	"github.com/mcm-driver/mcm-driver/internal/controller/machines"
	"github.com/mcm-driver/mcm-driver/internal/controller/tagsync"
	"github.com/mcm-driver/mcm-driver/internal/controller/volumesync"
	"github.com/mcm-driver/mcm-driver/internal/fleet"
	"github.com/mcm-driver/mcm-driver/pkg/driver"
	"github.com/mcm-driver/mcm-driver/pkg/tags"
	"github.com/mcm-driver/mcm-driver/pkg/tags/ledger"
	"github.com/mcm-driver/mcm-driver/test/fakecluster"
)

var poolsTeam, claimsTeam = tags.VMDomainPrefix + "team", tags.Volume.DomainPrefix() + "team"

type controller interface {
	Run(context.Context)
	SetActive(bool)
}

// kind is how a test handles one kind of subject.
type kind interface {
	newController(informers fakecluster.Informers, dryRun bool) (controller, error)
	// add makes a subject that asks for team=blue, and addSuccessor an object under an earlier one's name that is not a
	// subject yet.
	add(name string)
	addSuccessor(name string)
	remove(name string)
	ask(name, team string)
	annotations(name string) (annotations kv, exists bool)
	editAnnotations(name string, change func(kv))
	// reason is that of the stored status if that is about the present request, and otherwise "".
	reason(name string) driver.Reason
	// notFound is the reason for a resource that the cloud does not know, and ledgerTarget what a ledger's patch is sent to.
	notFound() driver.Reason
	ledgerTarget() string
}

// newLimiter returns the default rate limit of the sidecar's clients, which client-go's fakes lack.
func newLimiter() flowcontrol.RateLimiter {
	return flowcontrol.NewTokenBucketRateLimiter(20, 30)
}

func newMeta(name string) metav1.ObjectMeta {
	return metav1.ObjectMeta{Name: name, UID: uuid.NewUUID(), CreationTimestamp: metav1.Now()}
}

// machineKind has Machines whose names start with that of their pool.
type machineKind struct{ *fixture }

type pacedMachines struct {
	machineclient.MachineInterface
	limiter flowcontrol.RateLimiter
}

func (c pacedMachines) Patch(ctx context.Context, name string, kind types.PatchType, body []byte, options metav1.PatchOptions, sub ...string) (*v1alpha1.Machine, error) {
	if err := c.limiter.Wait(ctx); err != nil {
		return nil, err
	}
	return c.MachineInterface.Patch(ctx, name, kind, body, options, sub...)
}

func (k machineKind) newController(informers fakecluster.Informers, dryRun bool) (controller, error) {
	index, err := machines.NewIndex(informers.MCM.Machine().V1alpha1().Machines().Informer(), fakecluster.Namespace)
	if err != nil {
		return nil, err
	}
	client := k.MCM.MachineV1alpha1().Machines(fakecluster.Namespace)
	return tagsync.New(tagsync.Config{
		Driver: k.cloud, Namespace: fakecluster.Namespace, Machines: index,
		Classes: informers.MCM.Machine().V1alpha1().MachineClasses(), Secrets: informers.Core.Core().V1().Secrets(),
		Nodes: informers.Core.Core().V1().Nodes(), NodeClient: k.Core.CoreV1().Nodes(),
		LedgerClient: pacedMachines{client, newLimiter()}, StatusClient: pacedMachines{client, newLimiter()},
		Events: &record.FakeRecorder{}, ResyncPeriod: resync, DryRun: dryRun,
	})
}

func (k machineKind) add(name string) {
	pool, _, _ := strings.Cut(name, "-")
	m := &v1alpha1.Machine{ObjectMeta: newMeta(name)}
	m.Labels, m.OwnerReferences = kv{v1alpha1.NodeLabelKey: name}, []metav1.OwnerReference{{UID: types.UID(pool), Controller: new(true)}}
	m.Spec.Class.Name, m.Spec.ProviderID, m.Spec.NodeTemplateSpec.Annotations = class, "cloud:///"+name, kv{poolsTeam: "blue"}
	m.Status.CurrentStatus.Phase = v1alpha1.MachineRunning
	k.Create(&corev1.Node{ObjectMeta: newMeta(name), Status: corev1.NodeStatus{Conditions: []corev1.NodeCondition{{Type: corev1.NodeReady}}}})
	k.Create(m)
}

func (k machineKind) addSuccessor(name string) {
	k.Create(&v1alpha1.Machine{ObjectMeta: newMeta(name)})
}

func (k machineKind) remove(name string) {
	fakecluster.Delete[*v1alpha1.Machine](k.Cluster, name)
	fakecluster.Delete[*corev1.Node](k.Cluster, name)
}

func (k machineKind) ask(name, team string) {
	fakecluster.Edit(k.Cluster, name, func(m *v1alpha1.Machine) { m.Spec.NodeTemplateSpec.Annotations[poolsTeam] = team })
}

func (k machineKind) annotations(name string) (kv, bool) {
	m, err := k.MCM.MachineV1alpha1().Machines(fakecluster.Namespace).Get(k.t.Context(), name, metav1.GetOptions{})
	return m.GetAnnotations(), err == nil
}

func (k machineKind) editAnnotations(name string, change func(kv)) {
	fakecluster.Edit(k.Cluster, name, func(m *v1alpha1.Machine) { change(m.Annotations) })
}

func (k machineKind) reason(name string) driver.Reason {
	m := fakecluster.Get[*v1alpha1.Machine](k.Cluster, name)
	stored, template := condition.Find(m.Status.Conditions), m.Spec.NodeTemplateSpec
	if about := condition.RequestOf(stored); about.Revision != ledger.RevisionOf(m.Annotations[tags.LedgerAnnotation]) ||
		about.Digest.Pool != tags.Read(template.Labels, template.Annotations).Digest() {
		return ""
	}
	return driver.Reason(stored.Reason)
}

func (machineKind) notFound() driver.Reason { return driver.VMNotFound }
func (machineKind) ledgerTarget() string    { return fakecluster.Machine }

// volumeKind has PersistentVolumes whose claims have the same names.
type volumeKind struct{ *fixture }

type pacedVolumes struct {
	coreclient.PersistentVolumeInterface
	limiter flowcontrol.RateLimiter
}

func (c pacedVolumes) Patch(ctx context.Context, name string, kind types.PatchType, body []byte, options metav1.PatchOptions, _ ...string) (*corev1.PersistentVolume, error) {
	if err := c.limiter.Wait(ctx); err != nil {
		return nil, err
	}
	return c.PersistentVolumeInterface.Patch(ctx, name, kind, body, options)
}

type volumeSource struct{ volumes, claims cache.SharedInformer }

func (s volumeSource) Informers(context.Context) (volumes, claims cache.SharedInformer) {
	return s.volumes, s.claims
}

func (volumeSource) AnyAnnotated(context.Context) (bool, error) { return true, nil }

func (k volumeKind) newController(informers fakecluster.Informers, dryRun bool) (controller, error) {
	core := informers.Core.Core().V1()
	return volumesync.New(volumesync.Config{
		Driver: k.cloud, Namespace: fakecluster.Namespace, Classes: informers.MCM.Machine().V1alpha1().MachineClasses(), Secrets: core.Secrets(),
		Source: volumeSource{core.PersistentVolumes().Informer(), core.PersistentVolumeClaims().Informer()},
		Client: pacedVolumes{k.Core.CoreV1().PersistentVolumes(), newLimiter()}, ResyncPeriod: resync, DryRun: dryRun,
	})
}

func (k volumeKind) add(name string) {
	claim := &corev1.PersistentVolumeClaim{ObjectMeta: newMeta(name), Spec: corev1.PersistentVolumeClaimSpec{VolumeName: name}}
	claim.Annotations = kv{claimsTeam: "blue"}
	k.Create(claim)
	pv := &corev1.PersistentVolume{ObjectMeta: newMeta(name)}
	pv.Spec.ClaimRef = &corev1.ObjectReference{Namespace: fakecluster.Namespace, Name: name, UID: claim.UID}
	k.Create(pv)
}

func (k volumeKind) addSuccessor(name string) {
	k.Create(&corev1.PersistentVolume{ObjectMeta: newMeta(name)})
}

func (k volumeKind) remove(name string) {
	fakecluster.Delete[*corev1.PersistentVolume](k.Cluster, name)
	fakecluster.Delete[*corev1.PersistentVolumeClaim](k.Cluster, name)
}

func (k volumeKind) ask(name, team string) {
	fakecluster.Edit(k.Cluster, name, func(claim *corev1.PersistentVolumeClaim) { claim.Annotations[claimsTeam] = team })
}

func (k volumeKind) annotations(name string) (kv, bool) {
	pv, err := k.Core.CoreV1().PersistentVolumes().Get(k.t.Context(), name, metav1.GetOptions{})
	return pv.GetAnnotations(), err == nil
}

func (k volumeKind) editAnnotations(name string, change func(kv)) {
	fakecluster.Edit(k.Cluster, name, func(pv *corev1.PersistentVolume) { change(pv.Annotations) })
}

func (k volumeKind) reason(name string) driver.Reason {
	scope := fleet.NewVolumeScope(fakecluster.Namespace, fleet.PolicyIn(fakecluster.Get[*corev1.Secret](k.Cluster, tags.PolicySecret)))
	v, _ := scope.Volume(fakecluster.Get[*corev1.PersistentVolume](k.Cluster, name), fakecluster.Get[*corev1.PersistentVolumeClaim](k.Cluster, name))
	if status, current := v.Status(); current {
		return status.Reason
	}
	return ""
}

func (volumeKind) notFound() driver.Reason { return driver.VolumeNotFound }
func (volumeKind) ledgerTarget() string    { return fakecluster.Volume }
