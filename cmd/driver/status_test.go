package main

import (
	"fmt"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"strings"
	"testing"
)

const machinesAPI = "/apis/machine.sapcloud.io/v1alpha1"

// serveCluster points KUBECONFIG at a server that answers as fakeCluster does.
func serveCluster(t *testing.T, bodies map[string]string) {
	t.Setenv("KUBECONFIG", serve(t, fakeCluster(bodies)))
}

// fakeCluster has these bodies, by path and continue token. An empty body is a refusal, and a list in a known API
// is otherwise empty.
func fakeCluster(bodies map[string]string) http.HandlerFunc {
	return func(w http.ResponseWriter, r *http.Request) {
		w.Header().Set("Content-Type", "application/json")
		switch body, ok := bodies[r.URL.Path+r.URL.Query().Get("continue")+r.URL.Query().Get("labelSelector")]; {
		case ok && body == "":
			w.WriteHeader(http.StatusForbidden)
			fmt.Fprint(w, `{"apiVersion": "v1", "kind": "Status", "status": "Failure", "code": 403, "message": "not \u001b[1myours"}`)
		case ok:
			fmt.Fprint(w, body)
		case bodies[machinesAPI] != "" && !strings.Contains(r.URL.Path, "/secrets/") && !strings.Contains(r.URL.Path, "/leases/"):
			fmt.Fprint(w, "{}")
		default:
			http.NotFound(w, r)
		}
	}
}

// serve returns the kubeconfig of a new server.
func serve(t *testing.T, handler http.HandlerFunc) string {
	server := httptest.NewServer(handler)
	t.Cleanup(server.Close)
	return writeKubeconfig(t, server.URL)
}

func writeKubeconfig(t *testing.T, url string) string {
	kubeconfig := filepath.Join(t.TempDir(), "kubeconfig")
	text := `{clusters: [{name: c, cluster: {server: "` + url + `"}}], current-context: one,
  contexts: [{name: one, context: {cluster: c, namespace: first}}, {name: two, context: {cluster: c, namespace: second}}]}`
	if err := os.WriteFile(kubeconfig, []byte("---\n"+text), 0o600); err != nil {
		t.Fatal(err)
	}
	return kubeconfig
}

func listOf(name string) string {
	return `{"items": [{"metadata": {"namespace": "ns", "name": "` + name + `", "labels": {"worker.gardener.cloud/pool": "web"}}}]}`
}

func TestStatusFollowsKubectlsConventions(t *testing.T) {
	serveCluster(t, map[string]string{
		machinesAPI: "{}",
		machinesAPI + "/namespaces/first/machines":    listOf("in-first"),
		machinesAPI + "/namespaces/first/machinesa=b": listOf("selected"),
		machinesAPI + "/namespaces/second/machines":   listOf("in-second"),
		machinesAPI + "/namespaces/secret/machines":   "",
		machinesAPI + "/namespaces/broken/machines": `{"items": [{"kind": "Machine", "metadata": {"namespace": "broken", "name": "m"},
			"spec": {"nodeTemplate": {"metadata": {"labels": {"cost": 4711}}}}}]}`,
		machinesAPI + "/machines":               `{"metadata": {"continue": "next"}}`,
		machinesAPI + "/machinesnext":           listOf("on-page-two"),
		machinesAPI + "/namespaces/ns/machines": listOf("on-page-two"),
		"/api/v1/nodes":                         listOf("a-node"),
		"/api/v1/namespaces":                    listOf("a-namespace"),
	})
	for args, want := range map[string]struct{ output, err string }{
		"status":                                         {"in-first  in-first  Pending  NoVM", ""},
		"status -l a=b":                                  {"selected", ""},
		"status -n second":                               {"in-second", ""},
		"status --context two":                           {"in-second", ""},
		"status -A":                                      {"ns         on-page-two", ""},
		"status -o json":                                 {`"landed": false`, ""},
		"status --nodes":                                 {"a-node", ""},
		"status -n empty":                                {"no machines found in namespace empty", ""},
		"status -n empty -o json":                        {`"machines": []`, ""},
		"status -n empty --require a":                    {"", "--require is not met: no machines found in namespace empty"},
		"status -n empty --wait --timeout 2s":            {"Waiting: no machines found", "timed out after 2s: no machines found"},
		"status -n secret --wait":                        {"", `list machines: not \x1b[1myours`},
		"status -n broken":                               {"", "Machine broken/m cannot be read"},
		"status --nodes --volumes -o json":               {`"volumes": []`, ""},
		"status --nodes --volumes --target-kubeconfig x": {"", "must name the cluster that has the Machines"},
		"status --volumes":                               {"", "name it with --target-kubeconfig"},
		"status --absent a,b":                            {"", "is not one exact key"},
		"status --absent-from-pool old-*":                {"", "is not one exact key"},
		"status --absent-from-pool a":                    {"", "--absent-from-pool is not met"},
		"status --absent-from-pool a --volumes":          {"", "volumes belong to no pool"},
		"status --context three":                         {"", "three"},
		"__complete status --context t":                  {"one\ntwo\n", ""},
		"__complete status -n a":                         {"a-namespace\n", ""},
	} {
		stdout, stderr, err := invoke(t, "", strings.Fields(args)...)
		if !strings.Contains(stdout+stderr, want.output) || (err == nil) != (want.err == "") || !strings.Contains(fmt.Sprint(err), want.err) {
			t.Errorf("%s: got %v, want %+v:\n%s%s", args, err, want, stdout, stderr)
		}
	}
}

func TestStatusReadsNodesWhereThereAreNoMachines(t *testing.T) {
	serveCluster(t, map[string]string{"/api/v1/nodes": listOf("a-node")})
	stdout, _, err := invoke(t, "", "status")
	if err != nil || !strings.Contains(stdout, "a-node  web") || !strings.Contains(stdout, "read from Nodes, which cannot show") {
		t.Errorf("%v:\n%s", err, stdout)
	}
}

func TestStatusReportsTheOtherNamespacesWhenOneFails(t *testing.T) {
	serveCluster(t, map[string]string{
		machinesAPI:               "{}",
		machinesAPI + "/machines": `{"items": [{"metadata": {"namespace": "closed"}}, {"metadata": {"namespace": "ns"}}]}`,
		machinesAPI + "/namespaces/closed/machines": "",
		machinesAPI + "/namespaces/ns/machines":     listOf("readable"),
	})
	stdout, stderr, err := invoke(t, "", "status", "-A")
	if !strings.Contains(fmt.Sprint(err), "namespace closed could not be read") || !strings.Contains(stdout, "readable") || stderr != "" {
		t.Errorf("%v:\n%s%s", err, stdout, stderr)
	}
}

func TestStatusListsWhatItMayNotReadAsUnverified(t *testing.T) {
	const secrets = "/api/v1/namespaces/first/secrets"
	serveCluster(t, map[string]string{
		machinesAPI: "{}", machinesAPI + "/namespaces/first/machines": listOf("m"), secrets: "", secrets + "/mcm-driver-policy": "",
	})
	stdout, _, err := invoke(t, "", "status")
	if err != nil || !strings.Contains(stdout, "you may not read the Secret mcm-driver-policy") || !strings.Contains(stdout, "there is no lease") {
		t.Errorf("%v:\n%s", err, stdout)
	}
}

func TestStatusDoesNotWaitForWhatNodesCanNeverShow(t *testing.T) {
	serveCluster(t, map[string]string{"/api/v1/nodes": `{"items": [{"status": {"conditions": [{"type": "VMTagsSynced", "status": "True", "message": "(tags e3b0c442-00000000)"}]}}]}`})
	if _, stderr, err := invoke(t, "", "status", "--wait", "--absent", "a"); !strings.Contains(fmt.Sprint(err), "cannot be verified") || stderr != "" {
		t.Errorf("%v:\n%s", err, stderr)
	}
}
