package e2e

import (
	"errors"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"testing"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/mcm-driver/mcm-driver/extension/test/landscape"
	"github.com/mcm-driver/mcm-driver/pkg/driver"
	"github.com/mcm-driver/mcm-driver/test/docs"
	"github.com/mcm-driver/mcm-driver/test/stack"
)

// guideReader follows the operator's guide in a Git repository. It has a landscape of its own, because the guide's commands
// look at every Shoot.
type guideReader struct {
	*env
	landscape *landscape.Landscape
	folder    string
	// harbor is on the first seed and has opted in. meadow is in another project, on another seed, and has not.
	harbor, meadow *landscape.Shoot
}

func TestTheOperatorsGuideCanBeFollowed(t *testing.T) {
	r := newGuideReader(parallel(t))
	type tags = map[string]string
	// Someone has tagged harbor's VM and disks by hand.
	vms, err := r.harbor.VMs(r.ctx)
	r.must(err)
	for _, resource := range vms[0].Resources {
		r.landscape.Clouds["aws"].World().EditTags(resource.ID, func(tags tags) { tags["cost-center"], tags["owner"] = "1234", "jo" })
	}
	// What each section must leave in the cloud.
	outcomes := []struct {
		harbor, meadow tags
		meadowReports  driver.Reason
	}{
		{tags{"cost-center": "1234"}, tags{"cost-center": ""}, ""},
		{tags{"cost-center": "1234"}, tags{"cost-center": ""}, ""},
		{tags{"cost-center": "4711"}, tags{"cost-center": ""}, ""},
		{tags{"cost-center": "4711", "owner": "jo"}, tags{"cost-center": "0815"}, driver.Synced},
		{tags{"cost-center": "4711", "owner": "jo"}, tags{"cost-center": "0815"}, driver.Synced},
		{tags{"cost-center": "4711", "owner": "jo"}, tags{"cost-center": "0815", "owner": ""}, driver.Synced},
	}

	const path = "docs/guides/operators.md"
	source, err := os.ReadFile(filepath.Join(world.Module, "..", path))
	r.must(err)
	page := docs.Parse(path, source)
	for i, section := range docs.GardenerSections {
		blocks := slices.DeleteFunc(slices.Clone(page.Blocks), func(b docs.Block) bool { return b.Section != section })
		if len(blocks) == 0 {
			t.Fatalf("%s has nothing to follow", section)
		}
		t.Log(section)
		for _, block := range blocks {
			r.follow(block)
		}
		want := outcomes[i]
		r.eventually(func() error {
			return errors.Join(r.harbor.Reports(r.ctx, driver.Synced, want.harbor), r.meadow.Reports(r.ctx, want.meadowReports, want.meadow))
		})
	}
}

// newGuideReader has taken the guide's first four steps.
func newGuideReader(e *env) *guideReader {
	l, err := landscape.Start(e.ctx)
	e.must(err)
	e.Cleanup(func() { e.must(l.Stop()) })
	// Building and starting must not use up the time for the guide.
	r := &guideReader{env: newEnv(e.TB), landscape: l, folder: e.TempDir()}
	r.must(l.NewProject(r.ctx, "farms", "0815"))
	r.must(l.Install(r.ctx, landscape.Values{"policy": "{}"}))

	harbor, meadow := landscape.Manifest("harbor", "aws"), landscape.Manifest("meadow", "aws")
	harbor.Spec.SeedName, meadow.Namespace = new("aws-canary"), "garden-farms"
	landscape.OptIn(harbor, "")
	machines(1)(harbor)
	machines(1)(meadow)
	r.harbor, err = l.NewShoot(r.ctx, harbor)
	r.must(err)
	r.meadow, err = l.NewShoot(r.ctx, meadow)
	r.must(err)
	r.must(landscape.Steps(r.ctx, r.harbor.Reconcile, r.meadow.Reconcile))
	r.eventually(func() error { return r.harbor.Reports(r.ctx, driver.Synced, nil) })

	for link, target := range map[string]string{
		"driver": l.Driver, "kubectl": stack.Kubectl(), "kubernetes": filepath.Join(l.Module, "..", "kubernetes"),
		"garden.kubeconfig": l.Kubeconfig, "runtime.kubeconfig": l.Kubeconfig,
	} {
		r.must(os.Symlink(target, filepath.Join(r.folder, link)))
	}
	example, err := os.ReadFile(filepath.Join(l.Module, "example", "extension.yaml"))
	r.must(err)
	r.must(os.WriteFile(r.manifest(), example, 0o600))
	if output, err := r.run(`git init && git config user.name test && git config user.email test@example.com &&
		git add extension.yaml && git commit -m Install && kubectl apply --server-side -f extension.yaml`); err != nil {
		r.Fatalf("%v\n%s", err, output)
	}
	return r
}

func (r *guideReader) manifest() string {
	return filepath.Join(r.folder, "extension.yaml")
}

// follow takes YAML for the first policy and a diff for an edit, and runs commands.
func (r *guideReader) follow(block docs.Block) {
	r.Helper()
	switch {
	case block.Language == "yaml":
		r.replace("{}\n", block.Text)
	case block.Language == "diff":
		var before, after string
		for line := range strings.Lines(block.Text) {
			if line[0] != '+' {
				before += line[1:]
			}
			if line[0] != '-' {
				after += line[1:]
			}
		}
		r.replace(before, after)
	case !block.IsShell():
		r.Fatalf("%s has a block that cannot be followed:\n%s", block.Section, block.Text)
	}
	for _, command := range block.Commands(r) {
		// A command whose output is shown may fail, as the output then says.
		output, err := r.run(command.Text)
		if command.Output == "" && err != nil {
			r.Fatalf("%s: %v\n%s", command.Text, err, output)
		}
		if command.Output != "" && !docs.Shows(command.Output, output) {
			r.Errorf("%s prints other output than the page shows:\n%s", command.Text, output)
		}
		if strings.Contains(command.Text, " apply ") {
			r.actAsGardener()
		}
	}
}

// replace edits whole lines of the manifest. The guide shows those of the policy without their indentation.
func (r *guideReader) replace(before, after string) {
	r.Helper()
	text, err := os.ReadFile(r.manifest())
	r.must(err)
	for _, indentation := range []string{"", strings.Repeat(" ", 10)} {
		indent := func(lines string) string {
			return strings.ReplaceAll("\n"+strings.TrimSuffix(lines, "\n"), "\n", "\n"+indentation) + "\n"
		}
		if head, tail, found := strings.Cut(string(text), indent(before)); found {
			r.must(os.WriteFile(r.manifest(), []byte(head+indent(after)+tail), 0o600))
			return
		}
	}
	r.Fatalf("the manifest lacks these lines:\n%s", before)
}

// actAsGardener passes the applied Extension's policy and autoEnable on, and gives meadow its next reconciliation.
func (r *guideReader) actAsGardener() {
	r.Helper()
	applied, err := r.landscape.Example("extension.yaml")
	r.must(err)
	r.must(r.landscape.Client.Get(r.ctx, client.ObjectKeyFromObject(applied), applied))
	policy, _, err := unstructured.NestedString(applied.Object, "spec", "deployment", "extension", "values", "policy")
	r.must(err)
	resources, _, err := unstructured.NestedSlice(applied.Object, "spec", "resources")
	r.must(err)
	r.must(r.landscape.Push(r.ctx, landscape.Values{"policy": policy}))
	r.must(r.landscape.Register(r.ctx, resources[0].(map[string]any)["autoEnable"] != nil))
	r.must(r.meadow.Reconcile(r.ctx))
}

func (r *guideReader) run(script string) (string, error) {
	cmd := exec.CommandContext(r.ctx, "bash", "-o", "pipefail", "-c", script)
	cmd.Dir = r.folder
	cmd.Env = append(r.landscape.Clouds["aws"].Env(), "HOME="+r.landscape.Dir, "KUBECONFIG="+r.landscape.Kubeconfig,
		"PATH="+r.folder+string(os.PathListSeparator)+os.Getenv("PATH"))
	// A timeout must end the whole pipeline, not only the shell.
	cmd.SysProcAttr = &syscall.SysProcAttr{Setpgid: true}
	cmd.Cancel = func() error { return syscall.Kill(-cmd.Process.Pid, syscall.SIGKILL) }
	output, err := cmd.CombinedOutput()
	return string(output), err
}
