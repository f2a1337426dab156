// Package nodesync complements MCM's sync of Node labels and taints. It adds the provider's labels that a pool asks
// for, applies initial taints once, and removes the startup taint. It has no cloud-specific code, and never waits for a
// cloud.
package nodesync

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"slices"
	"sync"
	"time"

	"github.com/gardener/machine-controller-manager/pkg/apis/machine/v1alpha1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	coreinformers "k8s.io/client-go/informers/core/v1"
	coreclient "k8s.io/client-go/kubernetes/typed/core/v1"
	"k8s.io/client-go/tools/record"
	"k8s.io/client-go/util/workqueue"
	"k8s.io/klog/v2"

	"github.com/mcm-driver/mcm-driver/internal/controller/caches"
	"github.com/mcm-driver/mcm-driver/internal/controller/machines"
	"github.com/mcm-driver/mcm-driver/internal/nodetemplate"
)

const workers = 5

// Config holds the controller's parts.
type Config struct {
	Machines   *machines.Index
	Nodes      coreinformers.NodeInformer
	NodeClient coreclient.NodeInterface
	Events     record.EventRecorder
}

// Controller is the Node controller.
type Controller struct {
	Config
	nodes *machines.Nodes
	queue workqueue.TypedRateLimitingInterface[string]

	mu      sync.Mutex
	states  map[string]*state
	dropped map[string]bool
}

type state struct {
	// labels are those that the provider offers. foreign are the labels on the Node that the pool does not ask for, and
	// that someone else is known to have set.
	labels, foreign map[string]string
	// warned holds the warnings that have been raised for this generation of the Machine.
	generation int64
	warned     []warning
}

// New returns a Controller whose handlers are registered with the informers.
func New(config Config) (*Controller, error) {
	c := &Controller{
		Config: config,
		nodes:  machines.NewNodes(config.Nodes.Informer()),
		queue: workqueue.NewTypedRateLimitingQueueWithConfig(
			workqueue.NewTypedItemExponentialFailureRateLimiter[string](100*time.Millisecond, 30*time.Second),
			workqueue.TypedRateLimitingQueueConfig[string]{Name: "nodesync"}),
		states:  map[string]*state{},
		dropped: map[string]bool{},
	}
	return c, errors.Join(
		caches.OnChange(c.Machines.Informer, c.queue.Add),
		caches.OnChange(c.Nodes.Informer(), func(node string) {
			for _, name := range c.Machines.OfNode(node) {
				c.queue.Add(name)
			}
		}),
	)
}

// Run works until ctx ends. The informers must have synced.
func (c *Controller) Run(ctx context.Context) {
	for range workers {
		go machines.Work(ctx, c.queue, "sync the Node", c.sync)
	}
	<-ctx.Done()
	c.queue.ShutDown()
}

// SetProviderLabels takes the labels that the provider offers for a machine's Node.
func (c *Controller) SetProviderLabels(machine string, labels map[string]string) {
	c.mu.Lock()
	defer c.mu.Unlock()
	usable := map[string]string{}
	for key, value := range labels {
		if err := checkProviderLabel(key, value); err == nil {
			usable[key] = value
		} else if !c.dropped[key] {
			c.dropped[key] = true
			klog.InfoS("Dropping a Node label from the provider", "key", key, "why", err)
		}
	}
	if s := c.state(machine); !maps.Equal(s.labels, usable) {
		s.labels = usable
		c.queue.Add(machine)
	}
}

func (c *Controller) state(machine string) *state {
	if c.states[machine] == nil {
		c.states[machine] = &state{}
	}
	return c.states[machine]
}

func (c *Controller) sync(ctx context.Context, name string) error {
	c.mu.Lock()
	machine := c.Machines.Active(name)
	if machine == nil {
		delete(c.states, name)
		c.mu.Unlock()
		return nil
	}
	s := c.state(name)
	offered := s.labels
	c.mu.Unlock()
	c.warn(s, machine)

	node := c.nodes.Of(machine)
	if node == nil || node.DeletionTimestamp != nil || !c.Machines.Owns(machine, node) {
		return nil
	}
	missing, unwanted := labelChanges(machine.Spec.NodeTemplateSpec, node, offered)
	// A failed read must not hold up the taints.
	own, readErr := c.labelsSetByUs(ctx, s, node.Name, unwanted)
	patch, needed := patchFor(machine, node, missing, own)
	if !needed {
		return readErr
	}
	body, err := json.Marshal(patch)
	if err != nil {
		return err
	}
	patched, err := c.NodeClient.Patch(ctx, node.Name, types.MergePatchType, body, metav1.PatchOptions{FieldManager: nodetemplate.FieldManager})
	if err != nil {
		return fmt.Errorf("patch Node %s: %w", node.Name, err)
	}
	c.nodes.Wrote(patched)
	return readErr
}

// warn raises an event for each new warning. A warning is not repeated for as long as it applies.
func (c *Controller) warn(s *state, machine *v1alpha1.Machine) {
	if s.generation == machine.Generation {
		return
	}
	current := warningsFor(machine.Spec.NodeTemplateSpec)
	for _, w := range current {
		if !slices.Contains(s.warned, w) {
			c.Events.Event(machine, corev1.EventTypeWarning, w.reason, w.message)
		}
	}
	s.generation, s.warned = machine.Generation, current
}
