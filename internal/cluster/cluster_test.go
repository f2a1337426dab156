package cluster

import (
	"fmt"
	"net/http"
	"net/http/httptest"
	"path"
	"strings"
	"testing"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/rest"
)

func serve(t *testing.T, handler http.HandlerFunc) *Client {
	server := httptest.NewServer(handler)
	t.Cleanup(server.Close)
	client, err := New(&rest.Config{Host: server.URL, QPS: -1})
	if err != nil {
		t.Fatal(err)
	}
	return client
}

func TestLeasesSayWhetherTheDriverRuns(t *testing.T) {
	// The cluster's clock is years away from the test's.
	now := time.Date(2020, 1, 1, 12, 0, 0, 0, time.UTC)
	held := func(holder string, age time.Duration) string {
		return fmt.Sprintf(`{"spec": {"holderIdentity": %q, "leaseDurationSeconds": 15, "renewTime": %q}}`, holder, now.Add(-age).Format(metav1.RFC3339Micro))
	}
	ours, expired, upstream := held("mcm-driver/pod_10259", time.Second), held("mcm-driver/pod_10259", time.Minute), held("pod_1234", time.Second)
	const missing, forbidden, broken = "404", "403", "500"
	for name, c := range map[string]struct {
		full, tagsOnly string
		want           DriverState
	}{
		"the full sidecar":               {ours, forbidden, DriverRunning},
		"tags-only beside upstream":      {upstream, ours, DriverRunning},
		"upstream alone":                 {upstream, missing, DriverStopped},
		"a sidecar that crashed":         {expired, missing, DriverStopped},
		"a sidecar that has shut down":   {held("", 0), missing, DriverStopped},
		"tags-only that crashed":         {forbidden, expired, DriverStopped},
		"no lease":                       {missing, missing, DriverUnknown},
		"no right to read them":          {forbidden, forbidden, DriverUnknown},
		"a failure is not taken as none": {broken, missing, ""},
	} {
		client := serve(t, func(w http.ResponseWriter, r *http.Request) {
			w.Header().Set("Date", now.Format(http.TimeFormat))
			body := map[string]string{"machine-controller": c.full, "mcm-driver-tags": c.tagsOnly}[path.Base(r.URL.Path)]
			if code, ok := map[string]int{missing: 404, forbidden: 403, broken: 500}[body]; ok {
				w.WriteHeader(code)
			}
			fmt.Fprint(w, body)
		})
		if got, err := client.Driver(t.Context(), "ns"); got.State != c.want || (err != nil) != (c.want == "") {
			t.Errorf("%s: got %+v, %v; want %q", name, got, err, c.want)
		}
	}
}

func TestListsAreReadInFullOrRefused(t *testing.T) {
	for name, c := range map[string]struct {
		first   string
		items   int
		failure string
	}{
		"two pages":           {`{"items": [{}, {}], "kind": "List", "metadata": {"continue": "next"}}`, 3, ""},
		"null items":          {`{"metadata": {}, "items": null}`, 0, ""},
		"cut inside the list": {`{"items": [{}`, 1, "list machines"},
		"cut before its end":  {`{"items": [{}]`, 1, "list machines"},
		"no JSON":             {`<html>`, 0, "invalid character"},
		"at the limit":        {`{"items": [` + strings.Repeat("{},", MaxMachines-1) + `{}]}`, MaxMachines, ""},
		"past the limit":      {`{"items": [` + strings.Repeat("{},", MaxMachines) + `{}]}`, MaxMachines, "more than 10000"},
		"too many to come":    {`{"items": [{}], "metadata": {"continue": "next", "remainingItemCount": 10000}}`, 1, "more than 10000"},
	} {
		client := serve(t, func(w http.ResponseWriter, r *http.Request) {
			fmt.Fprint(w, map[string]string{"": c.first, "next": `{"items": [{}]}`}[r.URL.Query().Get("continue")])
		})
		items, err := List[metav1.PartialObjectMetadata](t.Context(), client, Machines, "ns", nil)
		if len(items) != c.items || (err == nil) != (c.failure == "") || !strings.Contains(fmt.Sprint(err), c.failure) {
			t.Errorf("%s: got %d items, %v; want %d, %q", name, len(items), err, c.items, c.failure)
		}
	}
}
