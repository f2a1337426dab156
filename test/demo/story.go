package main

import (
	"context"
	"fmt"
	"maps"
	"os"
	"path"
	"slices"
	"strings"
	"text/tabwriter"
	"time"

	"github.com/mcm-driver/mcm-driver/internal/condition"
	"github.com/mcm-driver/mcm-driver/pkg/driver"
	"github.com/mcm-driver/mcm-driver/pkg/tags"
	"github.com/mcm-driver/mcm-driver/test/sim"
	"github.com/mcm-driver/mcm-driver/test/stack"
)

const (
	owner      = tags.VMPathPrefix + "owner"
	costCenter = tags.VMPathPrefix + "cost-center"

	enforcing = `
enforced:
  vm: {cost-center: "4711"}
  disk: {backup: daily}
`
)

type story struct {
	pool  *stack.Pool
	cloud sim.SettingsCloud
	world *sim.World
	// identity holds the keys that the resources were born with and that the pool did not ask for.
	identity map[string]bool
}

func (s *story) tell(ctx context.Context) error {
	ctx, cancel := context.WithTimeout(ctx, 5*time.Minute)
	defer cancel()
	edit := func(edit func(labels map[string]string)) func() error {
		return func() error { return s.pool.Edit(ctx, func(t *stack.Template) { edit(t.Labels) }) }
	}
	setPolicy := func(text string) func() error {
		return func() error { return s.pool.SetPolicy(ctx, text) }
	}
	var first stack.Template
	first.Labels = map[string]string{owner: "platform"}
	class := s.pool.Class(nil)
	class.ProviderSpec.Raw = s.cloud.SettingsSpec(s.pool.Namespace)
	steps := []struct {
		title string
		do    func() error
		// The step is over once every machine reports this.
		reason driver.Reason
	}{
		{"Create a pool of three with the label " + owner + "=platform", func() error { return s.pool.Create(ctx, class, 3, first) }, driver.Synced},
		{"Add " + costCenter + "=4712", edit(func(labels map[string]string) { labels[costCenter] = "4712" }), driver.Synced},
		{"The operator's policy enforces cost-center=4711 on everything, and backup=daily on disks", setPolicy(enforcing), driver.PolicyDenied},
		{"The pool gives up its own cost-center", edit(func(labels map[string]string) { delete(labels, costCenter) }), driver.Synced},
		{"The operator empties the policy, which takes its tags off", setPolicy("{}"), driver.Synced},
	}
	for i, step := range steps {
		fmt.Printf("\n%d. %s\n\n", i+1, step.title)
		if err := step.do(); err != nil {
			return err
		}
		if err := s.pool.WaitFor(ctx, step.reason); err != nil {
			return err
		}
		if i == 0 {
			s.noteIdentity()
		}
		fmt.Print(s.table())
	}
	if err := s.changeSetting(ctx, len(steps)+1); err != nil {
		return err
	}
	launches := 0
	for _, machine := range s.pool.Members() {
		launches += s.world.Launches(machine.Name)
	}
	fmt.Printf("\nThe cloud launched %d VMs and received %d delete calls. It stopped or restarted %d.\nNot shown above: the identity tags %s.\n",
		launches, s.world.Counts().Of(sim.Delete), len(s.world.Disruptions()), strings.Join(slices.Sorted(maps.Keys(s.identity)), ", "))
	return nil
}

func (s *story) noteIdentity() {
	s.identity = map[string]bool{}
	for _, r := range s.world.All() {
		for key := range r.Tags {
			s.identity[key] = true
		}
	}
	delete(s.identity, path.Base(owner))
}

// table shows the conditions from the API server and the tags from the cloud.
func (s *story) table() string {
	var text strings.Builder
	w := tabwriter.NewWriter(&text, 0, 0, 2, ' ', 0)
	for _, machine := range s.pool.Members() {
		c := condition.Find(machine.Status.Conditions)
		fmt.Fprintf(w, "   %s  %s  %s=%s %s: %s\n", machine.Name, machine.Status.CurrentStatus.Phase, condition.Type, c.Status, c.Reason, c.Message)
		for _, r := range s.world.Resources(machine.Name) {
			var pairs []string
			for _, key := range slices.Sorted(maps.Keys(r.Tags)) {
				if !s.identity[key] {
					pairs = append(pairs, fmt.Sprintf("%q=%q", key, r.Tags[key]))
				}
			}
			fmt.Fprintf(w, "     %s\t%s\t%s\n", r.Kind, path.Base(r.ID), strings.Join(pairs, " "))
		}
	}
	// A strings.Builder does not fail.
	_ = w.Flush()
	return text.String()
}

// stayUp shows the pool again whenever it has changed, until ctx ends.
func (s *story) stayUp(ctx context.Context, sidecar *stack.Process) {
	inCloud := func(command string) string {
		return strings.Join(slices.Concat(s.cloud.Env(), []string{s.pool.Driver, command, "-n", s.pool.Namespace}, s.cloud.Args()), " ")
	}
	_, err := fmt.Printf(`
The stack stays up until Ctrl-C, and shows the cloud here when it changes. In another terminal:

  export KUBECONFIG=%[1]s
  alias kubectl=%[2]s
  kubectl -n %[3]s get machines
  kubectl -n %[3]s patch machinedeployment %[4]s --type merge \
    -p '{"spec":{"template":{"spec":{"nodeTemplate":{"metadata":{"labels":{"%[5]steam":"blue"}}}}}}}'
  %[6]s status -n %[3]s --wait
  tail %[7]s
  # These two ask the cloud, and need the simulator's address:
  %[8]s
  %[9]s
`, s.pool.Kubeconfig, stack.Kubectl(), s.pool.Namespace, s.pool.Name, tags.VMPathPrefix, s.pool.Driver, sidecar.LogFile, inCloud("audit"), inCloud("check"))
	// Once nobody reads the output, the demo ends.
	for shown := s.table(); err == nil; {
		select {
		case <-ctx.Done():
			return
		case <-time.After(2 * time.Second):
		}
		if now := s.table(); now != shown {
			shown = now
			_, err = fmt.Fprint(os.Stdout, "\n"+now)
		}
	}
}
