package e2e

import (
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	gardencorev1beta1 "github.com/gardener/gardener/pkg/apis/core/v1beta1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/yaml"

	"github.com/mcm-driver/mcm-driver/extension/test/landscape"
	"github.com/mcm-driver/mcm-driver/internal/cli/audit"
	"github.com/mcm-driver/mcm-driver/pkg/driver"
)

// extensionFile saves the example's Extension with a policy.
func (e *env) extensionFile(policy string) string {
	e.Helper()
	example, err := world.Example("extension.yaml")
	e.must(err)
	for _, part := range []string{"extension", "admission"} {
		e.must(unstructured.SetNestedField(example.Object, policy, "spec", "deployment", part, "values", "policy"))
	}
	text, err := yaml.Marshal(example.Object)
	e.must(err)
	file := filepath.Join(e.TempDir(), "extension.yaml")
	e.must(os.WriteFile(file, text, 0o600))
	return file
}

// auditBy returns, sorted and once each, the rows of an audit of a Shoot on AWS that are not ok, and the problems.
func (s shoot) auditBy(policy string, wantCode int) (findings []string) {
	s.e.Helper()
	cloud := world.Clouds["aws"]
	cmd := exec.CommandContext(s.e.ctx, world.Driver, slices.Concat([]string{
		"audit", "--kubeconfig", world.Kubeconfig, "-n", s.Namespace, "--target-kubeconfig", "none", "-o", "json", "--policy", s.e.extensionFile(policy),
	}, cloud.Args())...)
	var stderr strings.Builder
	cmd.Env, cmd.Stderr = cloud.Env(), &stderr
	stdout, err := cmd.Output()
	if !errors.As(err, new(*exec.ExitError)) {
		s.e.must(err)
	}
	var report struct {
		Rows     []audit.Row
		Problems []audit.Problem
	}
	if err := json.Unmarshal(stdout, &report); err != nil || cmd.ProcessState.ExitCode() != wantCode {
		s.e.Fatalf("audit exited with %d, want %d:\n%s%s", cmd.ProcessState.ExitCode(), wantCode, stdout, &stderr)
	}
	for _, row := range report.Rows {
		if row.State != "ok" && row.Key != "" {
			findings = append(findings, row.Key+" "+string(row.State))
		}
	}
	for _, problem := range report.Problems {
		findings = append(findings, problem.Message)
	}
	slices.Sort(findings)
	return slices.Compact(findings)
}

func TestOverridesAreTheSameForTheAuditTheSeedAndTheGarden(t *testing.T) {
	e := newEnv(t)
	e.Cleanup(func() { e := newEnv(t); e.must(world.Push(e.ctx, nil)) })
	forTesting := func(s *gardencorev1beta1.Shoot) { s.Spec.Purpose = new(gardencorev1beta1.ShootPurposeTesting) }
	s := e.runningShoot("aws", optIn(teamBlue), machines(1), forTesting)
	e.eventually(func() error {
		return s.Reports(e.ctx, driver.Synced, map[string]string{"cost-center": "4711", "team": "blue"})
	})
	vms, err := s.VMs(e.ctx)
	e.must(err)
	for _, resource := range vms[0].Resources {
		world.Clouds["aws"].World().EditTags(resource.ID, func(tags map[string]string) { tags["env"] = "by-hand" })
	}
	// From here on the owner's tag comes from the Extension's state.
	landscape.OptIn(s.Object, `{"kind": "Broken"}`)
	s.reconcile()

	policy := fmt.Sprintf(`enforced:
  vm: {cost-center: "${costCenter}"}
defaults:
  vm: {env: dev}
variables: {costCenter: unassigned}
overrides:
  - match: {project: other}
    paused: true
  - match: {project: %s, shoot: %s, seed: %s, purpose: testing}
    variables: {costCenter: "0815"}
`, landscape.Project, s.Object.Name, *s.Object.Spec.SeedName)
	if got, want := s.auditBy(policy, 1), []string{"cluster stale", "cost-center differs", "env kept"}; !slices.Equal(got, want) {
		t.Errorf("the preview found %q, want %q", got, want)
	}
	clash := policy + "    required: {owner: ''}\n  - match: {purpose: testing}\n    ignored: [owner]\n"
	if got := s.auditBy(clash, 2); len(got) != 1 || !strings.Contains(got[0], "this Shoot's policy cannot be used: required.owner") {
		t.Errorf("with overrides that clash, the preview found %q", got)
	}

	e.must(world.Push(e.ctx, landscape.Values{"policy": policy}))
	e.eventually(func() error {
		return s.Reports(e.ctx, driver.Synced, map[string]string{"cost-center": "0815", "cluster": "", "env": "by-hand", "team": "blue"})
	})
	if got, want := s.auditBy(policy, 0), []string{"env kept"}; !slices.Equal(got, want) {
		t.Errorf("once the policy is in force, the preview found %q, want %q", got, want)
	}

	// edit returns what the garden says to the Shoot with a worker annotation.
	edit := func(key, value string) error {
		stored := &gardencorev1beta1.Shoot{}
		e.must(world.Client.Get(e.ctx, client.ObjectKeyFromObject(s.Object), stored))
		annotate(key, value)(stored)
		return world.Client.Update(e.ctx, stored, client.DryRunAll)
	}
	e.eventually(func() error { return edit(tag+"cost-center", "0815") })
	if err := edit(tag+"cost-center", "unassigned"); !apierrors.IsForbidden(err) || !strings.Contains(err.Error(), `enforces "cost-center=0815"`) {
		t.Errorf("another cost center than the override's gave %v", err)
	}
	if err := edit(typo, "blue"); !apierrors.IsForbidden(err) {
		t.Errorf("a typo gave %v", err)
	}

	// The operator's mistake refuses no edit, and the owner's is still refused.
	e.must(world.Push(e.ctx, landscape.Values{"policy": clash}))
	e.eventually(func() error { return edit(tag+"cost-center", "unassigned") })
	if err := edit(typo, "blue"); !apierrors.IsForbidden(err) {
		t.Errorf("with overrides that clash, a typo gave %v", err)
	}
}
