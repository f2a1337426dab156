package retag

import (
	"context"
	"strings"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/promauto"

	"github.com/mcm-driver/mcm-driver/pkg/driver"
)

// observationLifetime is how long after a read its writes may still be sent. The rest are left to the next pass.
const observationLifetime = 5 * time.Minute

var batchSizes = promauto.NewHistogramVec(prometheus.HistogramOpts{
	Name:    "mcm_tag_sync_batch_size",
	Help:    "Machines that shared one batch of cloud calls.",
	Buckets: prometheus.ExponentialBuckets(1, 4, 7),
}, []string{"provider", "kind"})

// place is the part of a pass whose subjects share their reads and writes. One goroutine makes all its decisions.
type place struct {
	*pass
	provider string
	account  driver.Account
	refusals *refusals
	subjects []*subject
}

func (p *place) run(ctx context.Context) {
	defer func() {
		for _, s := range p.subjects {
			s.release()
		}
	}()
	if differing := p.observe(ctx); len(differing) > 0 {
		ctx, cancel := context.WithTimeout(ctx, observationLifetime)
		defer cancel()
		newWriter(p, differing).run(ctx)
	}
}

// observe reads all subjects, reports those that need no write, and returns the others.
func (p *place) observe(ctx context.Context) (differing []*subject) {
	var subjects []*subject
	var toRead []driver.Subject
	for _, s := range p.subjects {
		if !s.acquire() {
			s.fail(errEarlierWrite)
			continue
		}
		subjects = append(subjects, s)
		toRead = append(toRead, s.toRead())
	}
	if len(subjects) == 0 {
		return nil
	}
	p.countBatch("read", len(subjects))
	observations := p.account.Observe(ctx, toRead)
	for i, s := range subjects {
		if s.compare(observations[i]) {
			differing = append(differing, s)
		}
		observations[i] = driver.Observation{}
	}
	return differing
}

func (p *place) countBatch(kind string, subjects int) {
	batchSizes.WithLabelValues(strings.ToLower(p.provider), kind).Observe(float64(subjects))
}
