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
	defer releaseAll(p.subjects)
	differing := compareAll(p.subjects, func(subjects []*subject) []driver.Observation {
		toRead := make([]driver.Subject, len(subjects))
		for i, s := range subjects {
			toRead[i] = s.toRead()
		}
		p.countBatch("read", len(subjects))
		return p.account.Observe(ctx, toRead)
	})
	if len(differing) > 0 {
		ctx, cancel := context.WithTimeout(ctx, observationLifetime)
		defer cancel()
		newWriter(p, differing).run(ctx)
	}
}

func (p *place) countBatch(kind string, subjects int) {
	batchSizes.WithLabelValues(strings.ToLower(p.provider), kind).Observe(float64(subjects))
}
