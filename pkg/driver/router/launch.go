package router

import (
	"context"
	"regexp"
	"slices"
	"strings"

	mcm "github.com/gardener/machine-controller-manager/pkg/util/provider/driver"
	"github.com/gardener/machine-controller-manager/pkg/util/provider/machinecodes/codes"
	"k8s.io/klog/v2"

	"github.com/mcm-driver/mcm-driver/pkg/driver"
	"github.com/mcm-driver/mcm-driver/pkg/tags"
)

// CreateMachine launches a VM with its tags. A tag that the cloud refuses must not stop the pool from scaling, so the
// launch is then repeated with fewer tags. The machine's first pass adds the tags that were left out needlessly, and
// reports the refused ones.
func (r *Router) CreateMachine(ctx context.Context, req *mcm.CreateMachineRequest) (*mcm.CreateMachineResponse, error) {
	return routeMachine(r, "create_machine", req.Machine, req.MachineClass, req.Secret, func(p driver.Provider) (*mcm.CreateMachineResponse, error) {
		facts := r.factsOf(p, req.MachineClass)
		if facts.err != nil {
			return nil, facts.err
		}
		template := req.Machine.Spec.NodeTemplateSpec
		operator := r.operator(driver.PolicyOf(ctx), req.MachineClass)
		full := tags.NewPlan(p.Rules(), tags.Read(template.Labels, template.Annotations), facts.tags, operator).Launch(req.Machine.Name)
		return launchWithSettings(ctx, p, req, func(req *mcm.CreateMachineRequest) (*mcm.CreateMachineResponse, error) {
			l := &launch{Router: r, provider: p, req: req, full: full, optional: full.Optional()}
			l.run(ctx)
			return l.result()
		})
	})
}

// launch is one CreateMachine. A try follows another only if the cloud definitely launched nothing, so there is
// never a second VM.
type launch struct {
	*Router
	provider driver.Provider
	req      *mcm.CreateMachineRequest
	full     tags.Launch
	optional []tags.Tag

	tries []try
	// refusals holds the different error messages of a search in which every try was refused.
	refusals []string
}

// try is one launch request: the tags that it left out, and the cloud's answer.
type try struct {
	without []tags.Tag
	resp    *mcm.CreateMachineResponse
	err     error
}

func (t try) refused() bool {
	return t.err != nil && driver.AsError(t.err).TagRefusal
}

// accepted reports whether the cloud had nothing against the tags. A lack of room shows only after a request has
// passed the cloud's checks, while a throttle or a server error says nothing about them.
func (t try) accepted() bool {
	return t.err == nil || driver.CodeOf(t.err) == codes.ResourceExhausted
}

func (l *launch) last() try {
	return l.tries[len(l.tries)-1]
}

// run launches without the tags that the pool is known to be refused. If that is refused too, one launch of the pool
// finds out why, while the others wait and then go by its outcome.
func (l *launch) run(ctx context.Context) {
	pool := l.searchOfPool()
	known := pool.get(l.clock.Now())
	for !l.try(ctx, known.refused) {
		if known = l.awaitTurn(ctx, pool, known); known == nil {
			return
		}
	}
	if known.suspected != nil && l.last().accepted() {
		pool.outcome.CompareAndSwap(known, &outcome{})
	}
}

// awaitTurn follows a refused try that went by known. It returns a newer outcome to go by, or else investigates, which
// ends the launch, and returns nil.
func (l *launch) awaitTurn(ctx context.Context, pool *poolSearch, known *outcome) *outcome {
	pool.searching.Lock()
	defer pool.searching.Unlock()
	latest := pool.get(l.clock.Now())
	if latest != known && latest.refusals == nil {
		// This launch's refusals are older than that outcome, and their cause may have passed.
		l.tries = nil
	}
	if latest != known && latest.suspected == nil {
		return latest
	}
	pool.outcome.Store(l.investigate(ctx, latest))
	return nil
}

// investigate launches with as many tags as it can, and returns what is then known about the pool.
func (l *launch) investigate(ctx context.Context, known *outcome) *outcome {
	expires := l.clock.Now().Add(searchLifetime)
	if l.try(ctx, nil) {
		if l.last().accepted() {
			return &outcome{}
		}
		return known
	}
	if known.refusals != nil && known.refusals[0] == l.refusalOf(nil) {
		l.refusals = known.refusals
		return known
	}
	if l.try(ctx, known.suspected) {
		if l.last().accepted() {
			return &outcome{refused: known.suspected, expires: expires}
		}
		return known
	}
	for without := range l.candidates {
		if !l.try(ctx, without) {
			continue
		}
		if l.last().accepted() && l.refusalsQuote(without) {
			return &outcome{refused: without, expires: expires}
		}
		return &outcome{suspected: without, expires: expires}
	}
	l.refusals = l.distinctRefusals()
	return &outcome{refusals: l.refusals, expires: expires}
}

// try launches without these tags, unless that was refused already, and reports whether the launch is over.
func (l *launch) try(ctx context.Context, without []tags.Tag) (over bool) {
	if l.refusalOf(without) != "" {
		return false
	}
	t := try{without: without}
	t.resp, t.err = l.provider.CreateMachine(ctx, l.req, l.full.Without(without))
	l.tries = append(l.tries, t)
	if t.err == nil && len(without) > 0 {
		klog.InfoS("Launched without some tags, which the cloud may refuse", "machine", l.req.Machine.Name, "tags", without)
	}
	return !t.refused() || ctx.Err() != nil
}

// refusalOf returns the message with which a try without these tags was refused, or "". The machine's name is taken
// out, so that the message is the same for all of a pool's machines.
func (l *launch) refusalOf(without []tags.Tag) string {
	for _, t := range l.tries {
		if t.refused() && len(t.without) == len(without) && len(except(without, t.without)) == 0 {
			return regexp.MustCompile(`\b`+regexp.QuoteMeta(l.req.Machine.Name)+`\b`).ReplaceAllString(driver.AsError(t.err).Message, "…")
		}
	}
	return ""
}

// refusalsQuote reports whether the key of each of these tags was quoted by one of the launch's refusals.
func (l *launch) refusalsQuote(some []tags.Tag) bool {
	for _, t := range l.tries {
		some = except(some, keysIn(l.refusalOf(t.without), quoted, except(l.optional, t.without)))
	}
	return len(some) == 0
}

// distinctRefusals starts with the refusal of the launch with all tags.
func (l *launch) distinctRefusals() []string {
	refusals := []string{l.refusalOf(nil)}
	for _, t := range l.tries {
		if refusal := l.refusalOf(t.without); !slices.Contains(refusals, refusal) {
			refusals = append(refusals, refusal)
		}
	}
	return refusals
}

// result returns the answer to the last try or, if every try was refused, the refusal of the launch with all tags.
//
// Different refusals of the other tries can show that the cloud requires the very tag whose value it refused. Up to two
// go into LastKnownState, which MCM stores on the Machine. They stay out of the error, because Gardener classifies that
// by its words, and a word from a request that nobody asked for could make it give up on the Shoot.
func (l *launch) result() (*mcm.CreateMachineResponse, error) {
	last := l.last()
	full := slices.IndexFunc(l.tries, func(t try) bool { return len(t.without) == 0 })
	if !last.refused() || full < 0 {
		return last.resp, last.err
	}
	refusal := *driver.AsError(l.tries[full].err)
	if len(l.refusals) < 2 {
		return last.resp, &refusal
	}
	refusal.Message += "; with fewer tags: refused for another reason, which the Machine's status.lastKnownState shows"
	others := "with fewer tags: " + strings.Join(l.refusals[1:min(3, len(l.refusals))], "; or: ")
	return &mcm.CreateMachineResponse{LastKnownState: driver.Redact(others, l.req.Secret.Data)}, &refusal
}
