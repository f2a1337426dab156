package e2e

import (
	"encoding/json"
	"errors"
	"flag"
	"fmt"
	"maps"
	"math/rand/v2"
	"slices"
	"strings"
	"sync"
	"testing"

	"github.com/gardener/machine-controller-manager/pkg/apis/machine/v1alpha1"
	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/mcm-driver/mcm-driver/pkg/driver"
	"github.com/mcm-driver/mcm-driver/pkg/tags"
	"github.com/mcm-driver/mcm-driver/test/sim"
	"github.com/mcm-driver/mcm-driver/test/stack"
)

var (
	modelSeeds     = flag.Int("model-seeds", 1, "seeds per cloud for the model test")
	modelFirstSeed = flag.Uint64("model-first-seed", 0, "the first of those seeds")
	modelRounds    = flag.Int("model-rounds", 1, "rounds per seed for the model test; a round takes each kind of step in random order")
)

const (
	inMap = iota
	inAnnotation
	inLabel
	inClass
)

const (
	// Requested keys start with modelPrefix, and no others do. Exactly one that starts with renamedPrefix is
	// requested at any time.
	modelPrefix   = "req-"
	renamedPrefix = modelPrefix + "name"
	// Other writers' values of requested keys start with this.
	foreignPrefix = "theirs"
	// editionLabel asks for no tag. It tells a reverted template from the one that was never edited.
	editionLabel = "example.com/edition"
)

// model drives a real sidecar through random steps, and checks its promises against the cloud. The seed fixes the
// steps and the faults' sequence; their timing against the sidecar differs from run to run.
type model struct {
	*env
	// small is a second pool in the same account, which the model only uses to see it served.
	small  *env
	random *rand.Rand
	args   []string
	// sources holds what each source asks for, strongest first, and extra holds further annotations.
	sources  [4]kv
	extra    kv
	renamed  string
	edition  string
	replicas int32
	serial   int
	// requests holds the tags that each digest stands for.
	requests map[tags.Digest]kv
	ids      map[string]string

	// mu guards what follows, which the cloud's hooks use too.
	mu sync.Mutex
	// violation is the first broken promise. Once it is set, no step waits any more.
	violation error
	faulty    bool
	// others holds, per resource, the identity and foreign tags.
	others map[string]kv
	// exposed holds the keys that were requested since the pool last settled, whose foreign values may be overwritten.
	exposed sets.Set[string]
	// disturbed holds the keys that changed behind the sidecar's back since then, which a True may not know of.
	disturbed sets.Set[resourceKey]
	// named holds the resources that were seen with a renamed key. full is one that must give it up to take the next.
	named sets.Set[string]
	full  string
}

type resourceKey struct{ resource, key string }

func TestModel(t *testing.T) {
	t.Parallel()
	for i := range uint64(*modelSeeds) {
		seed := *modelFirstSeed + i
		t.Run(fmt.Sprintf("seed=%d", seed), func(t *testing.T) {
			onEveryCloud(t, func(e *env) {
				m := startModel(e, seed)
				for range *modelRounds {
					e.must(m.run(modelRound...))
				}
			})
		})
	}
}

func startModel(e *env, seed uint64, args ...string) *model {
	m := &model{
		env: e, random: rand.New(rand.NewPCG(seed, 1)), args: append(args, fastSweeps), replicas: 2,
		sources: [4]kv{{}, {}, {}, {}}, extra: kv{}, requests: map[tags.Digest]kv{}, ids: map[string]string{},
		others: map[string]kv{}, exposed: sets.New[string](), disturbed: sets.New[resourceKey](), named: sets.New[string](),
	}
	// A long run would otherwise spend its time waiting for quotas, which have tests of their own.
	e.world.ScaleQuotas(100)
	m.args = append(m.args, "--tag-quota-share=50")
	e.start(m.args...)
	e.createPool(m.replicas, stack.Template{}, nil)
	faults := rand.New(rand.NewPCG(seed, 2))
	e.world.Intercept(sim.Hook{
		Before: func(call sim.Call) sim.Fault { return m.chooseFault(faults, call) },
		After:  func(sim.Call) { m.locked(func() { m.audit(false) }) },
	})
	m.rename()
	m.settle()
	return m
}

// run takes steps in random order, lets the pool settle, and returns the first broken promise.
func (m *model) run(steps ...modelStep) error {
	for _, i := range m.random.Perm(len(steps)) {
		if m.broken() != nil {
			break
		}
		m.t.Log(steps[i].name)
		m.setFaulty(true)
		steps[i].take(m)
		m.letRun()
		if m.random.IntN(3) == 0 {
			m.land()
		}
	}
	m.settle()
	m.checkQuiet()
	m.checkVMs()
	return m.broken()
}

func (m *model) locked(f func()) {
	m.mu.Lock()
	defer m.mu.Unlock()
	f()
}

func (m *model) setFaulty(faulty bool) {
	m.locked(func() { m.faulty = faulty })
}

func (m *model) chooseFault(random *rand.Rand, call sim.Call) sim.Fault {
	m.mu.Lock()
	defer m.mu.Unlock()
	switch roll := random.IntN(100); {
	case !m.faulty:
	case roll < 2:
		return sim.Throttle
	case roll < 5:
		return sim.ServerError
	case roll < 30 && call.Kind == sim.Read:
		return sim.StaleRead
	case roll < 13 && (call.Kind == sim.TagWrite || call.Kind == sim.Create):
		return sim.LostReply
	case roll < 20 && call.Kind == sim.TagWrite:
		return sim.LateWrite
	}
	return sim.None
}

// until is eventually for the model: it checks the conditions meanwhile, and ends at a broken promise.
func (m *model) until(check func() error) {
	m.t.Helper()
	m.eventually(func() error {
		if m.checkConditions(); m.broken() != nil {
			return nil //nolint:nilerr // The wait ends, and the broken promise is reported below.
		}
		return check()
	})
}

func (m *model) untilEach(check func(*v1alpha1.Machine) error) {
	m.t.Helper()
	m.until(func() (err error) {
		for _, machine := range m.pool.Members() {
			err = errors.Join(err, check(machine))
		}
		return err
	})
}

// untilReported waits until the whole pool reports one of these reasons for the current request.
func (m *model) untilReported(reasons ...driver.Reason) {
	m.t.Helper()
	m.waitCopied(kv{editionLabel: m.edition})
	m.until(func() (err error) {
		for _, reason := range reasons {
			if err = m.pool.Reports(m.ctx, reason); err == nil {
				break
			}
		}
		return err
	})
}

// letRun lets the sidecar get a random distance before the next step.
func (m *model) letRun() {
	calls, sweeps := m.world.Counts().Of()+m.random.IntN(12), m.waitMetric(sweepsSeries, 0)
	m.until(func() error {
		if m.world.Counts().Of() < calls && m.waitMetric(sweepsSeries, 0) < sweeps+2 {
			return errors.New("the sidecar makes no progress")
		}
		return nil
	})
}

func (m *model) requested() kv {
	want := kv{}
	for _, source := range slices.Backward(m.sources[:]) {
		maps.Copy(want, source)
	}
	return want
}

// publish edits the class and then the pool. Between the two, each key has its old or its new value, or none.
func (m *model) publish() {
	asMap, err := json.Marshal(m.sources[inMap])
	m.must(err)
	m.edition = m.fresh("e")
	template := labels(kv{editionLabel: m.edition})
	template.Annotations = kv{tags.MapAnnotation: string(asMap)}
	maps.Copy(template.Annotations, m.extra)
	for key, value := range m.sources[inAnnotation] {
		template.Annotations[domainKey+key] = value
	}
	for key, value := range m.sources[inLabel] {
		template.Labels[pathKey+key] = value
	}
	want := m.requested()
	m.requests[stack.Digest(template, m.cloud.Spec(m.Namespace, m.sources[inClass]))] = want
	m.locked(func() { m.exposed.Insert(slices.Collect(maps.Keys(want))...) })
	m.must(m.pool.SetClassTags(m.ctx, m.sources[inClass]))
	m.edit(func(t *stack.Template) { *t = template })
}

// resourcesOfPool leaves out the small pool's.
func (m *model) resourcesOfPool() []sim.Resource {
	return slices.DeleteFunc(m.world.All(), func(r sim.Resource) bool { return !strings.HasPrefix(r.Machine, m.pool.Name) })
}

// fresh returns a key or value that was never used.
func (m *model) fresh(prefix string) string {
	m.serial++
	return fmt.Sprint(prefix, m.serial)
}
