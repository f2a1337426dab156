package e2e

import (
	"context"
	"encoding/json"
	"errors"
	"flag"
	"fmt"
	"maps"
	"math/rand/v2"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"testing"

	"github.com/gardener/machine-controller-manager/pkg/apis/machine/v1alpha1"

	"github.com/mcm-driver/mcm-driver/pkg/driver"
	"github.com/mcm-driver/mcm-driver/pkg/driver/router"
	"github.com/mcm-driver/mcm-driver/pkg/driver/rpc"
	"github.com/mcm-driver/mcm-driver/pkg/providers/aws"
	"github.com/mcm-driver/mcm-driver/pkg/tags"
	"github.com/mcm-driver/mcm-driver/test/sim"
	"github.com/mcm-driver/mcm-driver/test/stack"
)

var (
	modelSeeds  = flag.Int("model-seeds", 1, "seeds per cloud for the model test")
	modelRounds = flag.Int("model-rounds", 2, "rounds per seed for the model test; a round takes each kind of step in random order")
)

// model drives a real sidecar through random steps and knows what the cloud must hold in the end. The seed
// fixes the steps and the faults' sequence; their timing against the sidecar differs from run to run.
type model struct {
	*env
	random *rand.Rand
	args   []string
	// sources holds what each source asks for, strongest first.
	sources  [4]kv
	replicas int32
	// others holds, per resource, the identity and foreign tags.
	others map[string]kv
	ids    map[string]string
	serial int
}

const (
	inMap = iota
	inAnnotation
	inLabel
	inClass
)

// Requested keys start with this, and no others do.
const modelPrefix = "req-"

func TestModel(t *testing.T) {
	t.Parallel()
	for seed := range uint64(*modelSeeds) {
		t.Run(fmt.Sprintf("seed=%d", seed), func(t *testing.T) {
			onEveryCloud(t, func(e *env) { e.must(runModel(e, seed, *modelRounds)) })
		})
	}
}

// lateRecorder is a driver that writes to the cloud first and has the record stored afterwards.
type lateRecorder struct{ driver.Driver }

func (d lateRecorder) UpdateMachine(ctx context.Context, req *driver.UpdateMachineRequest) (*driver.UpdateMachineResponse, error) {
	needed, err := d.Driver.UpdateMachine(ctx, req)
	if err != nil || needed.Reason != driver.RecordNeeded || req.Machine.Spec.ProviderID == "" {
		return needed, err
	}
	req.Machine.Annotations[tags.RecordAnnotation] = needed.Record
	resp, err := d.Driver.UpdateMachine(ctx, req)
	if err == nil && resp.Record == "" && resp.Reason == driver.Synced {
		resp.Record = needed.Record
	}
	return resp, err
}

func TestModelCatchesARecordWrittenTooLate(t *testing.T) {
	e := newEnv(t, "aws")
	endpoint := "unix://" + filepath.Join(e.Dir, e.Namespace+".sock")
	listener, err := rpc.Listen(endpoint)
	e.must(err)
	server := rpc.NewServer(lateRecorder{router.New(nil, aws.New(e.cloud.Options()))})
	go func() { _ = server.Serve(listener) }()
	t.Cleanup(server.Stop)

	if err := runModel(e, 0, 1, "--driver-endpoint="+endpoint); err == nil || !strings.Contains(err.Error(), "dropped tag") {
		t.Fatalf("the model must find a stranded tag, and found: %v", err)
	}
}

func runModel(e *env, seed uint64, rounds int, args ...string) error {
	m := &model{
		env: e, random: rand.New(rand.NewPCG(seed, 1)), args: append(args, fastSweeps),
		sources: [4]kv{{}, {}, {}, {}}, replicas: 2, others: map[string]kv{}, ids: map[string]string{},
	}
	e.start(m.args...)
	e.createPool(m.replicas, stack.Template{}, nil)
	for _, r := range e.world.All() {
		m.others[r.ID] = maps.Clone(r.Tags)
	}
	stopFaults := m.injectFaults(rand.New(rand.NewPCG(seed, 2)))
	for range rounds {
		steps := []func(){
			m.editTag, m.editTag, m.editTag, m.editTag, m.editTag, m.editTag,
			m.addForeignTag, m.addForeignTag, m.drift, m.grow, m.crash, m.crashAtKubernetesWrite, m.crashAndRevert,
		}
		m.random.Shuffle(len(steps), func(i, j int) { steps[i], steps[j] = steps[j], steps[i] })
		for _, step := range steps {
			step()
			m.letRun()
		}
	}
	stopFaults()

	// A last edit gives the conditions a digest that no earlier state had.
	m.sources[inLabel][modelPrefix+"last"] = "1"
	m.publish()
	e.waitFor(driver.Synced)
	want := m.requested()
	e.wantRecord(tags.Record{VM: slices.Sorted(maps.Keys(want))}.String())
	// A stale read may have hidden drift from the last faulty sweep.
	e.everyMachine(func(machine *v1alpha1.Machine) error { return e.tagged(machine.Name, want) })
	e.waitFor(driver.Synced)
	return m.violations(want)
}

func (m *model) injectFaults(random *rand.Rand) (stop func()) {
	var mu sync.Mutex
	return m.world.Intercept(sim.Hook{Before: func(call sim.Call) sim.Fault {
		mu.Lock()
		defer mu.Unlock()
		switch roll := random.IntN(100); {
		case roll < 2:
			return sim.Throttle
		case roll < 5:
			return sim.ServerError
		case roll < 30 && call.Kind == sim.Read:
			return sim.StaleRead
		case roll < 15 && (call.Kind == sim.TagWrite || call.Kind == sim.Create):
			return sim.LostReply
		}
		return sim.None
	}})
}

// letRun lets the sidecar get a random distance before the next step, and notes the providerIDs.
func (m *model) letRun() {
	calls, sweeps := m.world.Counts().Of()+m.random.IntN(12), m.waitMetric("mcm_tag_sync_sweeps_total", 0)
	m.eventually(func() error {
		if now, _ := m.sidecar.Metric("mcm_tag_sync_sweeps_total"); m.world.Counts().Of() < calls && now < sweeps+2 {
			return errors.New("the sidecar makes no progress")
		}
		return nil
	})
	for _, machine := range m.pool.Members() {
		if m.ids[machine.Name] == "" {
			m.ids[machine.Name] = machine.Spec.ProviderID
		}
	}
}

func (m *model) requested() kv {
	want := kv{}
	for _, source := range slices.Backward(m.sources[:]) {
		maps.Copy(want, source)
	}
	return want
}

func (m *model) publish() {
	asMap, err := json.Marshal(m.sources[inMap])
	m.must(err)
	m.must(m.pool.SetClassTags(m.ctx, m.sources[inClass]))
	m.edit(func(t *stack.Template) {
		t.Labels, t.Annotations = kv{}, kv{tags.MapAnnotation: string(asMap)}
		for key, value := range m.sources[inAnnotation] {
			t.Annotations[domainKey+key] = value
		}
		for key, value := range m.sources[inLabel] {
			t.Labels[pathKey+key] = value
		}
	})
}

func (m *model) editTag() {
	source, key := m.sources[m.random.IntN(len(m.sources))], fmt.Sprint(modelPrefix, m.random.IntN(3))
	if _, ok := source[key]; ok && m.random.IntN(3) > 0 {
		delete(source, key)
	} else {
		source[key] = fmt.Sprint("v", m.random.IntN(3))
	}
	m.publish()
}

func (m *model) someResource() string {
	ids := slices.Sorted(maps.Keys(m.others))
	return ids[m.random.IntN(len(ids))]
}

func (m *model) addForeignTag() {
	id, key := m.someResource(), fmt.Sprint("foreign", m.random.IntN(5))
	m.serial++
	m.others[id][key] = fmt.Sprint(m.serial)
	m.world.EditTags(id, func(tags kv) { tags[key] = m.others[id][key] })
}

func (m *model) drift() {
	overwrite := m.random.IntN(2) == 0
	m.world.EditTags(m.someResource(), func(tags kv) {
		for key := range tags {
			switch {
			case !strings.HasPrefix(key, modelPrefix):
			case overwrite:
				tags[key] = "drifted"
			default:
				delete(tags, key)
			}
		}
	})
}

func (m *model) grow() {
	m.replicas = min(m.replicas+1, 5)
	m.scale(m.replicas)
}

func (m *model) crash() {
	m.sidecar.Kill()
	m.editTag()
	m.startSidecar(m.args...)
}

// withPassingTag asks for a new tag until the sidecar has died.
func (m *model) withPassingTag(arm func(key string, kill func()) (disarm func())) {
	m.serial++
	key := fmt.Sprint(modelPrefix, "passing", m.serial)
	disarm := arm(key, m.sidecar.Kill)
	m.sources[inLabel][key] = "1"
	m.publish()
	m.await(m.sidecar.Exited(), "the crash")
	disarm()
	delete(m.sources[inLabel], key)
	m.publish()
	m.everyMachine(func(machine *v1alpha1.Machine) error {
		return has(machine.Spec.NodeTemplateSpec.Labels, nil, pathKey+key)
	})
	m.startSidecar(m.args...)
}

// crashAtKubernetesWrite dies as a write of ours leaves, which may or may not land.
func (m *model) crashAtKubernetesWrite() {
	left := make(chan struct{}, 2)
	for range m.random.IntN(3) {
		left <- struct{}{}
	}
	m.withPassingTag(func(_ string, kill func()) func() {
		m.Proxy.BeforeWrite(func(w stack.Write) {
			if !w.Ours {
				return
			}
			select {
			case <-left:
			default:
				kill()
			}
		})
		return func() { m.Proxy.BeforeWrite(nil) }
	})
}

// crashAndRevert dies as soon as the cloud holds a new tag.
func (m *model) crashAndRevert() {
	m.withPassingTag(func(key string, kill func()) func() {
		return m.world.Intercept(sim.Hook{After: func(call sim.Call) {
			if call.Kind == sim.TagWrite && slices.ContainsFunc(m.world.All(), func(r sim.Resource) bool { return r.Tags[key] != "" }) {
				kill()
			}
		}})
	})
}

func (m *model) violations(want kv) error {
	var errs []error
	for _, r := range m.world.All() {
		if err := has(r.Tags, m.others[r.ID]); err != nil {
			errs = append(errs, fmt.Errorf("a foreign or identity tag of %s changed: %w", r.ID, err))
		}
		for key := range r.Tags {
			if _, wanted := want[key]; !wanted && strings.HasPrefix(key, modelPrefix) {
				errs = append(errs, fmt.Errorf("the dropped tag %s remains on %s", key, r.ID))
			}
		}
		if !slices.ContainsFunc(m.pool.Members(), func(machine *v1alpha1.Machine) bool { return machine.Name == r.Machine }) {
			errs = append(errs, fmt.Errorf("%s belongs to no Machine", r.ID))
		}
	}
	for _, machine := range m.pool.Members() {
		if first := m.ids[machine.Name]; m.world.Launches(machine.Name) != 1 || first != "" && first != machine.Spec.ProviderID {
			errs = append(errs, fmt.Errorf("the VM of %s was duplicated or replaced", machine.Name))
		}
	}
	if n := m.world.Counts().Of(sim.Delete); n > 0 {
		errs = append(errs, fmt.Errorf("%d resources were deleted", n))
	}
	return errors.Join(errs...)
}
