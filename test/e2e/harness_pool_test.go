package e2e

import (
	"context"
	"encoding/json"
	"fmt"
	"maps"
	"slices"

	"github.com/gardener/machine-controller-manager/pkg/apis/machine/v1alpha1"
	machineclient "github.com/gardener/machine-controller-manager/pkg/client/clientset/versioned/typed/machine/v1alpha1"
	"github.com/gardener/machine-controller-manager/pkg/util/provider/machineutils"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/mcm-driver/mcm-driver/internal/condition"
	"github.com/mcm-driver/mcm-driver/internal/controller/machines"
	"github.com/mcm-driver/mcm-driver/pkg/driver"
	"github.com/mcm-driver/mcm-driver/pkg/tags"
	"github.com/mcm-driver/mcm-driver/pkg/tags/ledger"
	"github.com/mcm-driver/mcm-driver/test/stack"
)

// These methods edit the pool, and wait for its Machines, Nodes and events.

func labels(entries kv) stack.Template {
	return stack.Template{ObjectMeta: metav1.ObjectMeta{Labels: entries}}
}

// createPool creates the pool and waits until it is up and synced.
func (e *env) createPool(replicas int32, template stack.Template, classTags kv) {
	e.t.Helper()
	e.must(e.pool.Create(e.ctx, e.pool.Class(classTags), replicas, template))
	e.waitFor(driver.Synced)
}

func (e *env) edit(edit func(*stack.Template)) {
	e.t.Helper()
	e.must(e.pool.Edit(e.ctx, edit))
}

func (e *env) setLabel(key, value string) {
	e.t.Helper()
	e.edit(func(t *stack.Template) { t.Labels[key] = value })
}

func (e *env) dropLabel(key string) {
	e.t.Helper()
	e.edit(func(t *stack.Template) { delete(t.Labels, key) })
}

func (e *env) scale(replicas int32) {
	e.t.Helper()
	e.must(e.pool.EditDeployment(e.ctx, func(d *v1alpha1.MachineDeployment) { d.Spec.Replicas = replicas }))
}

// annotate sets an annotation of a Machine itself.
func (e *env) annotate(machine, key, value string) {
	e.t.Helper()
	e.must(stack.Update(e.ctx, e.machineClient(), machine, func(m *v1alpha1.Machine) { metav1.SetMetaDataAnnotation(&m.ObjectMeta, key, value) }))
}

func (e *env) setCredentials(data map[string][]byte) {
	e.t.Helper()
	e.must(stack.Update(e.ctx, e.Core.CoreV1().Secrets(e.Namespace), stack.CredentialsSecret, func(s *corev1.Secret) { s.Data = data }))
}

func (e *env) machineClient() machineclient.MachineInterface {
	return e.Machines.MachineV1alpha1().Machines(e.Namespace)
}

// first returns the pool's first Machine.
func (e *env) first() *v1alpha1.Machine {
	return e.pool.Members()[0]
}

// node returns a Machine's Node, or an empty one.
func (e *env) node(machine *v1alpha1.Machine) *corev1.Node {
	node, err := e.Core.CoreV1().Nodes().Get(e.ctx, machines.NodeName(machine), metav1.GetOptions{})
	if err != nil {
		return &corev1.Node{}
	}
	return node
}

func (e *env) providerIDs() []string {
	var ids []string
	for _, machine := range e.pool.Members() {
		ids = append(ids, machine.Spec.ProviderID)
	}
	return ids
}

// waitFor waits until all of the pool's Machines report a reason for the current tags, with a message that
// holds each of the mentions, and their Nodes say the same.
func (e *env) waitFor(reason driver.Reason, mentions ...string) {
	e.t.Helper()
	ctx, cancel := context.WithTimeout(e.ctx, patience)
	defer cancel()
	e.must(e.pool.WaitFor(ctx, reason))
	e.everyMachine(func(machine *v1alpha1.Machine) error { return e.reports(machine, reason, mentions...) })
}

func (e *env) reports(machine *v1alpha1.Machine, reason driver.Reason, mentions ...string) error {
	status := map[driver.Reason]corev1.ConditionStatus{"Synced": "True", "Pending": "Unknown"}[reason]
	if status == "" {
		status = "False"
	}
	got := condition.Find(machine.Status.Conditions)
	if got.Type != "VMTagsSynced" || got.Status != status || got.Reason != string(reason) || !containsAll(got.Message, mentions) {
		return fmt.Errorf("condition is %s %s: %s; want %s mentioning %q", got.Status, got.Reason, got.Message, reason, mentions)
	}
	if machine.Status.LastOperation.State == v1alpha1.MachineStateFailed {
		return fmt.Errorf("lastOperation failed: %s", machine.Status.LastOperation.Description)
	}
	if e.NoTarget {
		return nil
	}
	if onNode := condition.Find(e.node(machine).Status.Conditions); !condition.Same(got, onNode) {
		return fmt.Errorf("the Node says %s: %s, and the Machine %s: %s", onNode.Reason, onNode.Message, got.Reason, got.Message)
	}
	return nil
}

// watchCondition returns a function that waits until a Machine has had a condition at any time from now on. Polling
// could miss one that its Node lacks, since MCM soon copies the Node's conditions over it.
func (e *env) watchCondition(machine string) (waitShown func(reason driver.Reason, mentions ...string)) {
	e.t.Helper()
	ctx, cancel := context.WithTimeout(e.ctx, patience)
	e.t.Cleanup(cancel)
	watch, err := e.machineClient().Watch(ctx, named(machine))
	e.must(err)
	return func(reason driver.Reason, mentions ...string) {
		e.t.Helper()
		defer watch.Stop()
		for shown := (corev1.NodeCondition{}); shown.Reason != string(reason) || !containsAll(shown.Message, mentions); {
			version, ok := (<-watch.ResultChan()).Object.(*v1alpha1.Machine)
			if !ok {
				e.t.Fatalf("%s never reported %s with %q; its last condition is %v", machine, reason, mentions, shown)
			}
			shown = condition.Find(version.Status.Conditions)
		}
	}
}

// everyMachine waits until check holds for each of the pool's Machines, of which there must be some.
func (e *env) everyMachine(check func(*v1alpha1.Machine) error) {
	e.t.Helper()
	e.eventually(func() error {
		members := e.pool.Members()
		if len(members) == 0 {
			return fmt.Errorf("pool %s has no machines", e.pool.Name)
		}
		for _, machine := range members {
			if err := check(machine); err != nil {
				return fmt.Errorf("%s: %w", machine.Name, err)
			}
		}
		return nil
	})
}

func (e *env) everyNode(check func(*corev1.Node) error) {
	e.t.Helper()
	e.everyMachine(func(machine *v1alpha1.Machine) error { return check(e.node(machine)) })
}

// waitCopied waits until MCM has copied a label to the pool's Machines, or taken it off them.
func (e *env) waitCopied(want kv, absent ...string) {
	e.t.Helper()
	e.everyMachine(func(m *v1alpha1.Machine) error { return has(m.Spec.NodeTemplateSpec.Labels, want, absent...) })
}

func (e *env) waitForSize(size int) {
	e.t.Helper()
	e.eventually(func() error {
		if n := len(e.pool.Members()); n != size {
			return fmt.Errorf("the pool has %d machines, want %d", n, size)
		}
		return nil
	})
}

// waitForNodeSync waits until MCM has done its part on each Node.
func (e *env) waitForNodeSync() {
	e.t.Helper()
	e.everyMachine(func(machine *v1alpha1.Machine) error {
		node := e.node(machine)
		applied := node.Annotations[machineutils.LastAppliedALTAnnotation]
		if !containsAll(applied, slices.Collect(maps.Keys(machine.Spec.NodeTemplateSpec.Labels))) {
			return fmt.Errorf("MCM has applied only %q", applied)
		}
		return has(node.Labels, kv{machineutils.MachineLabelKey: machine.Name})
	})
}

// wantClaims waits until each stored ledger is in format 2 and its requested values are exactly these. Dropped
// values stay in a ledger for longer than a test runs.
func (e *env) wantClaims(want kv, wantNetwork ...string) {
	e.t.Helper()
	e.everyMachine(func(machine *v1alpha1.Machine) error {
		record := machine.Annotations[tags.LedgerAnnotation]
		var owned ledger.Ledger
		if err := json.Unmarshal([]byte(record), &owned); err != nil {
			return fmt.Errorf("the ledger is %q: %w", record, err)
		}
		// The class's own network tag on GCP is named after the cluster.
		delete(owned.Network, e.Namespace)
		network := slices.Sorted(maps.Keys(requestedIn(owned.Network)))
		if owned.Version != 2 || !maps.Equal(requestedIn(owned.Tags), want) || !slices.Equal(network, wantNetwork) {
			return fmt.Errorf("the ledger is %s, want %v and the network tags %v", record, want, wantNetwork)
		}
		return nil
	})
}

func requestedIn(claims map[string]*ledger.Entry) kv {
	requested := kv{}
	for key, claim := range claims {
		for _, value := range claim.Values {
			if !value.Dropped {
				requested[key] = value.Text
			}
		}
	}
	return requested
}

// events returns the Machine events with a reason whose message holds all mentions.
func (e *env) events(reason string, mentions ...string) []corev1.Event {
	e.t.Helper()
	list, err := e.Core.CoreV1().Events(e.Namespace).List(e.ctx, metav1.ListOptions{FieldSelector: "involvedObject.kind=Machine,reason=" + reason})
	e.must(err)
	return slices.DeleteFunc(list.Items, func(event corev1.Event) bool { return !containsAll(event.Message, mentions) })
}

func (e *env) waitEvent(eventType, reason string, mentions ...string) {
	e.t.Helper()
	e.eventually(func() error {
		if !slices.ContainsFunc(e.events(reason, mentions...), func(event corev1.Event) bool { return event.Type == eventType }) {
			return fmt.Errorf("no %s event %s mentions %q", eventType, reason, mentions)
		}
		return nil
	})
}
