package gcp

import (
	"net/http"
	"os"
	"slices"
	"strings"
	"testing"

	"golang.org/x/oauth2"

	"github.com/mcm-driver/mcm-driver/pkg/providers/access"
	"github.com/mcm-driver/mcm-driver/test/permissiontable"
	"github.com/mcm-driver/mcm-driver/test/sim/gcpsim"
)

type countingTransport struct{ requests int }

func (c *countingTransport) RoundTrip(*http.Request) (*http.Response, error) {
	c.requests++
	return &http.Response{StatusCode: http.StatusOK, Body: http.NoBody}, nil
}

func TestRequestOutsideTheTableIsNotSent(t *testing.T) {
	for route, want := range map[string]int{
		"GET zones/z/disks/d":              1,
		"DELETE zones/z/disks/d":           0,
		"POST zones/z/instances/vm/stop":   0,
		"POST zones/z/disks/d/resize":      0,
		"GET zones/z/operations/operation": 0,
	} {
		base := &countingTransport{}
		s := &session{base: base}
		s.token.Store(&oauth2.Token{AccessToken: "fake"})
		method, path, _ := strings.Cut(route, " ")
		req, err := http.NewRequestWithContext(t.Context(), method, "http://127.0.0.1/compute/v1/projects/example.com:lab/"+path, nil)
		if err != nil {
			t.Fatal(err)
		}
		resp, err := s.RoundTrip(req)
		if err == nil {
			resp.Body.Close()
		}
		if base.requests != want || (err == nil) != (want == 1) {
			t.Errorf("%s was sent %d times with the error %v, want %d", route, base.requests, err, want)
		}
	}
}

func TestDocsListThePermissionsAndMetricsOfTheTable(t *testing.T) {
	page, err := os.ReadFile("../../../docs/reference/gcp.md")
	if err != nil {
		t.Fatal(err)
	}
	var all []access.Need
	for _, n := range needs() {
		all = append(all, n.Need)
	}
	// The blank lines keep a further row from passing.
	if table := permissiontable.Markdown(all); !strings.Contains(string(page), "\n\n"+table+"\n") {
		t.Errorf("docs/reference/gcp.md must contain this table:\n%s", table)
	}
	for _, op := range operations {
		if !strings.Contains(string(page), "`"+op.Metric+"`") {
			t.Errorf("docs/reference/gcp.md lacks the metric label %s", op.Metric)
		}
	}
}

func TestNoMinuteHoldsMoreCallsThanGoogleAllows(t *testing.T) {
	for _, q := range slices.Concat(readQuota, writeQuota) {
		if most := float64(q.Burst) + 60*q.PerSecond; most > gcpsim.CallsPerMinute {
			t.Errorf("the whole share of %s allows %v calls in a minute, and the quota %d", q.Name, most, gcpsim.CallsPerMinute)
		}
	}
}
