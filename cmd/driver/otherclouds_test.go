package main

import (
	"fmt"
	"strings"
	"testing"
)

func TestAShootOnAnotherCloudFailsAGateUnlessItIsSkipped(t *testing.T) {
	const (
		shoots = `{apiVersion: v1, kind: List, items: [
  {apiVersion: core.gardener.cloud/v1beta1, kind: Shoot, metadata: {name: a}, spec: {provider: {type: aws, workers: [{name: w, labels: {team: x}}]}}},
  {apiVersion: core.gardener.cloud/v1beta1, kind: Shoot, metadata: {name: b}, spec: {provider: {type: openstack, workers: [{name: w}]}}}]}`
		pool = `{"items": [{"metadata": {"namespace": "%s", "name": "web"}, "spec": {"template": {"spec": {"class": {"name": "c"}}}}}]}`
	)
	serveCluster(t, map[string]string{
		machinesAPI:                         "{}",
		machinesAPI + "/machinedeployments": `{"items": [{"metadata": {"namespace": "ours"}}, {"metadata": {"namespace": "other"}}]}`,
		machinesAPI + "/namespaces/ours/machinedeployments":  fmt.Sprintf(pool, "ours"),
		machinesAPI + "/namespaces/other/machinedeployments": fmt.Sprintf(pool, "other"),
		machinesAPI + "/namespaces/other/machines":           `{"items": [{"metadata": {"namespace": "other", "name": "m"}, "spec": {"class": {"name": "c"}}}]}`,
		machinesAPI + "/namespaces/ours/machineclasses":      `{"items": [{"metadata": {"namespace": "ours", "name": "c"}, "provider": "AWS", "providerSpec": {"tags": {"team": "x"}}}]}`,
		machinesAPI + "/namespaces/other/machineclasses":     `{"items": [{"metadata": {"namespace": "other", "name": "c"}, "provider": "OpenStack"}]}`,
	})
	for args, passesBeside := range map[string]bool{
		"plan -f - --require team": true, "status -A --absent old": true, "status -A --wait": true, "status -n other --wait --timeout 1s": false, "check -n other": false,
	} {
		stdout, _, err := invoke(t, shoots, strings.Fields(args)...)
		if err == nil || !strings.Contains(stdout+err.Error(), "pass --skip-other-clouds") {
			t.Errorf("%s: %v\n%s", args, err, stdout)
		}
		stdout, _, err = invoke(t, shoots, append(strings.Fields(args), "--skip-other-clouds")...)
		if (err == nil) != passesBeside || !strings.Contains(stdout, "skipped") || !strings.Contains(strings.ToLower(stdout), `"openstack"`) {
			t.Errorf("%s --skip-other-clouds: %v\n%s", args, err, stdout)
		}
	}
}
