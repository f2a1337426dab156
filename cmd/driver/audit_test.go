package main

import (
	"strings"
	"testing"
)

func TestAuditAndCheckKeepStatusOneForFindings(t *testing.T) {
	serveCluster(t, nil)
	for args, want := range map[string]string{
		"audit --nope":              "see 'driver audit --help'",
		"audit extra":               `unknown command "extra"`,
		"audit -o yaml":             "not one of table, csv, json",
		"audit --by pool":           "not one of tag, resource",
		"audit --require =x":        "--require",
		"audit -l a=b=c":            "--selector",
		"audit --timeout -1s":       "must not be negative",
		"audit --kubeconfig /nope":  "kubeconfig",
		"audit":                     "this cluster has no Machines",
		"check -o csv":              "not one of table, json",
		"check --tag-quota-share 0": "--tag-quota-share",
	} {
		stdout, _, err := invoke(t, "", strings.Fields(args)...)
		if err == nil || exitCode(err) != 2 || !strings.Contains(err.Error(), want) || stdout != "" {
			t.Errorf("driver %s: got %v and the output %q, want status 2 and %q", args, err, stdout, want)
		}
	}
	t.Setenv("MCM_DRIVER_ALLOW_TOKEN_FILES", "[")
	if _, _, err := invoke(t, "", "check"); err == nil || exitCode(err) != 2 || !strings.Contains(err.Error(), "allow-token-files") {
		t.Errorf("the sidecar's environment was not read: %v", err)
	}
}

func TestCleanupInAShootLeavesTheRecordOfInitialTaints(t *testing.T) {
	serveCluster(t, map[string]string{
		"/api/v1/nodes": `{"items": [{"metadata": {"name": "one", "annotations": {"provider.gardener.cloud/initial-taints-applied": ""}},
			"status": {"conditions": [{"type": "VMTagsSynced"}]}}]}`,
		"/api/v1/persistentvolumes": "{}",
	})
	stdout, stderr, err := invoke(t, "", "cleanup", "--dry-run")
	if err != nil || !strings.Contains(stdout, "Node/one  condition VMTagsSynced\n") || !strings.Contains(stdout, "unverified") {
		t.Errorf("got %v\n%s%s", err, stdout, stderr)
	}
}

func TestCleanupRefusesIfItMayNotReadALease(t *testing.T) {
	const leases = "/apis/coordination.k8s.io/v1/namespaces/first/leases"
	serveCluster(t, map[string]string{machinesAPI: "{}", leases: "", leases + "/mcm-driver-tags": ""})
	if stdout, stderr, err := invoke(t, "", "cleanup"); err == nil || !strings.Contains(stdout+stderr+err.Error(), "may still be running") {
		t.Errorf("got %v\n%s%s", err, stdout, stderr)
	}
	if stdout, stderr, err := invoke(t, "", "cleanup", "--dry-run"); err != nil || !strings.Contains(stdout, "may not read the lease") {
		t.Errorf("a dry run got %v\n%s%s", err, stdout, stderr)
	}
}
