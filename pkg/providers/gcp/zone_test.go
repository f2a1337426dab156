package gcp_test

import (
	"net/http"
	"net/http/httptest"
	"testing"
	"testing/synctest"
	"time"

	"github.com/mcm-driver/mcm-driver/pkg/driver"
)

// inMemory answers requests without a socket, so that a test's clock can be a fake one.
type inMemory struct{ http.Handler }

func (m inMemory) RoundTrip(req *http.Request) (*http.Response, error) {
	req = req.Clone(req.Context())
	if req.Body == nil {
		req.Body = http.NoBody
	}
	reply := httptest.NewRecorder()
	m.ServeHTTP(reply, req)
	return reply.Result(), nil
}

func TestOperationCostsOneWaitForEveryTwoMinutes(t *testing.T) {
	type duration struct {
		time  time.Duration
		waits int
	}
	each(t, map[string]duration{"a label's": {1500 * time.Millisecond, 1}, "a recorded delete's": {133 * time.Second, 2}}, func(f *fixture, c duration) {
		f.wire.next = inMemory{f.cloud}
		synctest.Test(f.T, func(t *testing.T) {
			f.T = t
			f.cloud.SetOperationTime(c.time)
			start := time.Now()
			m := f.launch("node-a", nil)
			f.must(f.deleteMachine(m))
			equal(f, "waits of a create and a delete", f.calls()["zoneOperations.wait"], 2*c.waits)
			equal(f, "their time on the fake clock", time.Since(start), 2*c.time)
			if c.waits == 1 {
				f.expect(f.adopt("node-a", labels{"team": "blue"}), driver.Synced)
				equal(f, "labels", f.values("team"), []string{"blue", "blue", "blue"})
				equal(f, "waits of a tag", f.calls()["zoneOperations.wait"], 1)
				equal(f, "time with the tag", time.Since(start), 3*c.time)
			}
		})
	})
}
