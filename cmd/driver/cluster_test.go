package main

import (
	"fmt"
	"net/http"
	"net/http/httptest"
	"strings"
	"sync/atomic"
	"testing"
	"testing/synctest"
)

// hangingTransport answers in memory, so that a test can run on a fake clock. It never answers for the namespace "hangs".
type hangingTransport struct{ http.Handler }

func (h hangingTransport) RoundTrip(r *http.Request) (*http.Response, error) {
	if strings.Contains(r.URL.Path, "/namespaces/hangs/") {
		<-r.Context().Done()
		return nil, r.Context().Err()
	}
	recorder := httptest.NewRecorder()
	h.ServeHTTP(recorder, r)
	return recorder.Result(), nil
}

var twoNamespaces = map[string]string{
	machinesAPI:                             "{}",
	machinesAPI + "/machines":               `{"items": [{"metadata": {"namespace": "hangs"}}, {"metadata": {"namespace": "ns"}}]}`,
	machinesAPI + "/namespaces/ns/machines": listOf("readable"),
}

func TestAHangingNamespaceIsNamedAndTheOthersAreReported(t *testing.T) {
	t.Setenv("KUBECONFIG", writeKubeconfig(t, "http://127.0.0.1:1"))
	// client-go uses this transport for a server without TLS.
	defer func(before http.RoundTripper) { http.DefaultTransport = before }(http.DefaultTransport)
	http.DefaultTransport = hangingTransport{fakeCluster(twoNamespaces)}
	for _, test := range []struct {
		args, hanging, other string
		code                 int
	}{
		{"status -A", "namespace hangs could not be read", "readable", 1},
		{"status -A --wait --timeout 10m", "namespace hangs could not be read", "readable", 1},
		{"audit -A --timeout 30s", "Not read: gave up after 30s", "having no Machine: readable", 2},
		{"audit -A --timeout 0 -o csv", "hangs,,,,,,,,unread", "having no Machine: readable", 2},
		{"check -A --timeout 30s", "hangs: not checked in full: gave up after 30s", "of Machine readable", 2},
		{"cleanup -A --timeout 30s", "Namespace hangs: gave up after 30s", "Namespace ns: removed nothing", 1},
	} {
		synctest.Test(t, func(t *testing.T) {
			stdout, stderr, err := invoke(t, "", strings.Fields(test.args)...)
			if output := stdout + stderr; err == nil || exitCode(err) != test.code || !strings.Contains(output, test.hanging) || !strings.Contains(output, test.other) {
				t.Errorf("%s: got %v, want %+v:\n%s", test.args, err, test, output)
			}
		})
	}
}

// joined is a control cluster with one Machine, whose Node is in shoot.
var (
	joined = map[string]string{
		machinesAPI: "{}",
		machinesAPI + "/namespaces/first/machines": `{"items": [{"metadata": {"name": "m", "labels": {"node": "n"}},
			"spec": {"providerID": "id"}, "status": {"conditions": [{"type": "Ready"}]}}]}`,
	}
	shoot = map[string]string{
		"/api/v1/nodes/n":           `{"metadata": {"name": "n"}}`,
		"/api/v1/nodes":             `{"items": [{"metadata": {"name": "n"}, "status": {"conditions": [{"type": "VMTagsSynced"}]}}]}`,
		"/api/v1/persistentvolumes": "{}",
	}
)

func TestInGardenersPodTheShootIsFoundWithoutAFlag(t *testing.T) {
	serveCluster(t, joined)
	if _, stderr, err := invoke(t, "", "cleanup", "--dry-run"); err == nil || !strings.Contains(stderr, "name it with --target-kubeconfig") {
		t.Errorf("outside the pod: %v\n%s", err, stderr)
	}
	defer func(before string) { gardenerTargetKubeconfig = before }(gardenerTargetKubeconfig)
	gardenerTargetKubeconfig = serve(t, fakeCluster(shoot))
	if stdout, stderr, err := invoke(t, "", "cleanup", "--dry-run"); err != nil || !strings.Contains(stdout, "Node/n  condition VMTagsSynced") {
		t.Errorf("in the pod: %v\n%s%s", err, stdout, stderr)
	}
}

func TestTooManyVolumesAreRefusedAfterOnePage(t *testing.T) {
	serveCluster(t, joined)
	target := serve(t, func(w http.ResponseWriter, r *http.Request) {
		switch {
		case r.URL.Query().Get("continue") != "":
			t.Error("a second page was read")
		case strings.HasSuffix(r.URL.Path, "/persistentvolumes"):
			fmt.Fprint(w, `{"items": [{}], "metadata": {"continue": "next", "remainingItemCount": 20000}}`)
		default:
			fakeCluster(shoot)(w, r)
		}
	})
	for _, args := range []string{"status --volumes", "cleanup --dry-run"} {
		_, stderr, err := invoke(t, "", append(strings.Fields(args), "--target-kubeconfig", target)...)
		if err == nil || !strings.Contains(stderr+err.Error(), "persistentvolumes: there are more than 20000, which is the limit") {
			t.Errorf("%s: %v\n%s", args, err, stderr)
		}
	}
}

func TestCleanupSaysWhenTheDriverMayNotHaveStopped(t *testing.T) {
	var reads atomic.Int32
	t.Setenv("KUBECONFIG", serve(t, func(w http.ResponseWriter, r *http.Request) {
		switch {
		case strings.HasSuffix(r.URL.Path, "/leases/mcm-driver-tags"):
			w.WriteHeader(http.StatusForbidden)
		case !strings.HasSuffix(r.URL.Path, "/leases/machine-controller"):
			fakeCluster(joined)(w, r)
		case reads.Add(1) == 1:
			fmt.Fprint(w, "{}")
		default:
			fmt.Fprint(w, `{"spec": {"holderIdentity": "mcm-driver/next-pod", "renewTime": "2999-01-01T00:00:00.000000Z"}}`)
		}
	}))
	stdout, stderr, err := invoke(t, "", "cleanup", "--dry-run", "--target-kubeconfig", serve(t, fakeCluster(shoot)))
	if err == nil || !strings.Contains(stdout, "you may not read the lease mcm-driver-tags") || !strings.Contains(stderr, "the driver has started again") {
		t.Errorf("%v:\n%s%s", err, stdout, stderr)
	}
}
