package stack

import (
	"context"
	"sync"

	"github.com/gardener/machine-controller-manager/pkg/apis/machine/v1alpha1"
	machineinformers "github.com/gardener/machine-controller-manager/pkg/client/informers/externalversions/machine/v1alpha1"
	machinecontroller "github.com/gardener/machine-controller-manager/pkg/util/provider/machinecontroller"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/tools/cache"
)

// Kubelet registers a ready Node, once, for each Machine that has a VM.
type Kubelet struct {
	shoot *Shoot
	// Machines is a cache of the Shoot's Machines.
	Machines cache.Store
	stop     context.CancelFunc

	mu         sync.Mutex
	held       bool
	taints     []corev1.Taint
	registered map[types.UID]bool
}

func startKubelet(s *Shoot) *Kubelet {
	informer := machineinformers.NewMachineInformer(s.Machines, s.Namespace, 0, nil)
	ctx, stop := context.WithCancel(context.Background())
	k := &Kubelet{shoot: s, Machines: informer.GetStore(), stop: stop, registered: map[types.UID]bool{}}
	// This fails only on an informer that has stopped.
	_, _ = informer.AddEventHandler(cache.ResourceEventHandlerFuncs{
		AddFunc:    k.register,
		UpdateFunc: func(_, obj any) { k.register(obj) },
	})
	go informer.RunWithContext(ctx)
	return k
}

// Hold keeps new Nodes from registering, until Release.
func (k *Kubelet) Hold() {
	k.mu.Lock()
	defer k.mu.Unlock()
	k.held = true
}

// Release registers the waiting Nodes. They and all later ones register with these taints.
func (k *Kubelet) Release(taints ...corev1.Taint) {
	k.mu.Lock()
	k.held, k.taints = false, taints
	k.mu.Unlock()
	for _, obj := range k.Machines.List() {
		k.register(obj)
	}
}

func (k *Kubelet) register(obj any) {
	machine := obj.(*v1alpha1.Machine)
	name := machine.Labels[v1alpha1.NodeLabelKey]
	k.mu.Lock()
	defer k.mu.Unlock()
	if k.held || k.registered[machine.UID] || name == "" || machine.DeletionTimestamp != nil {
		return
	}
	_, err := k.shoot.Core.CoreV1().Nodes().Create(context.Background(), &corev1.Node{
		ObjectMeta: metav1.ObjectMeta{
			Name: name,
			// This Node can appear before MCM's cache has its Machine, as no real one does. MCM would then add
			// its finalizer three minutes late, in the middle of whatever is being counted.
			Finalizers:  []string{machinecontroller.NodeFinalizerName},
			Labels:      map[string]string{corev1.LabelHostname: name},
			Annotations: map[string]string{"volumes.kubernetes.io/controller-managed-attach-detach": "true"},
		},
		Spec: corev1.NodeSpec{ProviderID: machine.Spec.ProviderID, Taints: k.taints},
		Status: corev1.NodeStatus{Conditions: []corev1.NodeCondition{{
			Type: corev1.NodeReady, Status: corev1.ConditionTrue, Reason: "KubeletReady",
			LastHeartbeatTime: metav1.Now(), LastTransitionTime: metav1.Now(),
		}}},
	}, metav1.CreateOptions{})
	k.registered[machine.UID] = err == nil || apierrors.IsAlreadyExists(err)
}
