package e2e

import (
	"bytes"
	"context"
	"encoding/json"
	"fmt"
	"maps"
	"net/http"
	"net/http/httptest"
	"net/http/httputil"
	"net/url"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"testing"

	"github.com/gardener/machine-controller-manager/pkg/apis/machine/v1alpha1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/clientcmd"
	clientcmdapi "k8s.io/client-go/tools/clientcmd/api"

	"github.com/mcm-driver/mcm-driver/internal/shootpolicy"
	"github.com/mcm-driver/mcm-driver/pkg/driver"
	"github.com/mcm-driver/mcm-driver/pkg/tags"
	"github.com/mcm-driver/mcm-driver/test/docs"
	"github.com/mcm-driver/mcm-driver/test/stack"
)

// reader follows the docs as a user would, in a folder with the files that they name.
type reader struct {
	*env
	folder string
	volume *stack.Volume
	// The Shoot's policy is made of these two, as the extension makes it.
	landscape      string
	providerConfig []byte
}

// situations bring about what a section's commands assume, beyond the examples above them on the page. Each returns a
// function that undoes it, or nil.
var situations = map[string]func(*reader) func(){
	"docs/guides/operators.md#1-check-the-permissions": func(r *reader) func() {
		r.denyPermission("ec2:DeleteTags", true)
		return func() { r.denyPermission("ec2:DeleteTags", false) }
	},
	"docs/guides/operators.md#2-audit-the-tags": func(r *reader) func() {
		machine := r.first().Name
		resources := r.resources(machine)
		r.world.EditTags(resources[0].ID, func(tags kv) { tags["team"] = "red" })
		r.world.EditTags(resources[1].ID, func(tags kv) { delete(tags, "team") })
		return func() { r.setInCloud(machine, "team", "blue") }
	},
	"docs/guides/shoot-owners.md#find-out-why-a-tag-is-missing": func(r *reader) func() {
		r.setWorker(kv{domainKey + "team": "red", domainKey + "owner": "jo@example.com"})
		r.landscape = "enforced: {vm: {team: platform}}"
		r.storePolicy()
		r.waitFor(driver.PolicyDenied)
		// From Nodes, status compares the condition with the template that MCM has copied to them.
		r.everyNode(func(node *corev1.Node) error { return has(node.Annotations, kv{domainKey + "team": "red"}) })
		return nil
	},
	"docs/guides/shoot-owners.md#change-a-disks-iops": func(r *reader) func() {
		withSettings(r.env).waitForSettings("root-disk-iops=6000", driver.Synced)
		return nil
	},
	"docs/guides/deploying.md#editing-a-class": func(r *reader) func() {
		old, s := r.providerIDs(), withSettings(r.env)
		r.edit(func(t *stack.Template) { t.Annotations[tags.FollowClassAnnotation] = "true" })
		r.must(r.pool.EditClass(r.ctx, func(class *v1alpha1.MachineClass) {
			class.ProviderSpec.Raw = bytes.Replace(class.ProviderSpec.Raw, []byte(".large"), []byte(".xlarge"), 1)
		}))
		s.waitForSettings("xlarge", driver.NeedsReplacement)
		return func() {
			r.eventually(func() error {
				if now := r.providerIDs(); slices.ContainsFunc(now, func(id string) bool { return slices.Contains(old, id) }) {
					return fmt.Errorf("the VMs were %v and are %v", old, now)
				}
				return nil
			})
			r.waitFor(driver.Synced)
			s.waitForSettings("matches its class", driver.Synced)
		}
	},
	"docs/guides/deploying.md#rotating-credentials": func(r *reader) func() {
		r.cloud.RotateCredentials()
		r.write("secret.yaml", r.encode(corev1.Secret{
			TypeMeta: metav1.TypeMeta{APIVersion: "v1", Kind: "Secret"}, ObjectMeta: metav1.ObjectMeta{Name: stack.CredentialsSecret}, Data: r.Credentials(),
		}))
		return func() {
			r.setLabel(domainKey+"key", "new")
			r.waitFor(driver.Synced)
			r.wantTags(kv{"key": "new"})
		}
	},
	"docs/reference/policy.md#a-first-policy": func(r *reader) func() {
		r.must(r.Core.CoreV1().Secrets(r.Namespace).Delete(r.ctx, tags.PolicySecret, metav1.DeleteOptions{}))
		return nil
	},
	"docs/reference/cli.md#persistent-volumes": func(r *reader) func() {
		r.landscape = "defaults: {volume: {team: blue}}"
		r.storePolicy()
		r.waitFor(driver.Synced)
		return nil
	},
	"docs/reference/volumes.md#read-the-outcome": func(r *reader) func() {
		ctx, cancel := context.WithTimeout(r.ctx, patience)
		defer cancel()
		r.must(r.volume.WaitFor(ctx, driver.Synced))
		return nil
	},
}

// TestTheDocsCanBeFollowed goes through each page from top to bottom. It applies each YAML example to a running pool, runs
// each command, and compares the output that the page shows.
func TestTheDocsCanBeFollowed(t *testing.T) {
	r := newReader(t)
	pages := docs.Pages(t)
	// The audit there must not judge the volume, which stays annotated once another page has tagged it.
	first := slices.IndexFunc(pages, func(p *docs.Page) bool { return p.Path == "docs/guides/operators.md" })
	pages[0], pages[first] = pages[first], pages[0]

	unused := maps.Clone(situations)
	for _, page := range pages {
		page.Blocks = slices.DeleteFunc(page.Blocks, docs.Block.NeedsGardener)
		if !slices.ContainsFunc(page.Blocks, func(b docs.Block) bool { return slices.ContainsFunc(b.Commands(t), docs.Command.Runs) }) {
			continue
		}
		r.reset()
		for _, block := range page.Blocks {
			if block.IsShell() {
				delete(unused, block.Section)
				r.runBlock(block)
			} else {
				r.apply(block.Example(t, "aws"))
			}
		}
	}
	for section := range unused {
		t.Errorf("%s has a situation and no command", section)
	}
}

func newReader(t *testing.T) *reader {
	r := &reader{env: newEnvOnOwnCluster(t, "aws"), folder: t.TempDir()}
	r.pool = &stack.Pool{Shoot: r.Shoot, Name: "web"}
	r.start(shortTrial)
	r.createPool(2, stack.Template{}, nil)
	var err error
	r.volume, err = r.CreateVolume(r.ctx, r.cloud, "data", nil)
	r.must(err)

	examples, err := filepath.Abs(filepath.Join(docs.Root, "kubernetes"))
	r.must(err)
	for link, target := range (kv{"bin/driver": r.Driver, "bin/kubectl": stack.Kubectl(), "kubernetes": examples, "clusters/shoot.yaml": "../shoot.yaml"}) {
		link = filepath.Join(r.folder, link)
		r.must(os.MkdirAll(filepath.Dir(link), 0o700))
		r.must(os.Symlink(target, link))
	}
	r.writeShootKubeconfig()
	r.mustRun("git init")
	return r
}

// writeShootKubeconfig gives access to the same API server without MCM's kinds, which a Shoot does not serve.
func (r *reader) writeShootKubeconfig() {
	target, err := url.Parse(r.Config.Host)
	r.must(err)
	forward := httputil.NewSingleHostReverseProxy(target)
	forward.Transport, err = rest.TransportFor(r.Config)
	r.must(err)
	mux := http.NewServeMux()
	mux.Handle("/", forward)
	mux.Handle("/apis/"+v1alpha1.GroupName+"/", http.NotFoundHandler())
	server := httptest.NewServer(mux)
	r.t.Cleanup(server.Close)
	r.must(clientcmd.WriteToFile(clientcmdapi.Config{
		Clusters:       map[string]*clientcmdapi.Cluster{"shoot": {Server: server.URL}},
		Contexts:       map[string]*clientcmdapi.Context{"shoot": {Cluster: "shoot", Namespace: r.Namespace}},
		CurrentContext: "shoot",
	}, filepath.Join(r.folder, "shoot.kubeconfig")))
}

// reset starts a page with a synced pool, an empty policy, and the files shoot.yaml, pool.yaml and policy.yaml.
func (r *reader) reset() {
	r.landscape, r.providerConfig = "{}", nil
	r.write("policy.yaml", r.landscape)
	r.storePolicy()
	r.must(r.volume.EditClaim(r.ctx, func(annotations kv) { clear(annotations) }))
	r.setWorker(kv{domainKey + "team": "blue", domainKey + "owner": "jo@example.com"})
	r.waitFor(driver.Synced)

	deployment, err := r.Machines.MachineV1alpha1().MachineDeployments(r.Namespace).Get(r.ctx, r.pool.Name, metav1.GetOptions{})
	r.must(err)
	version := v1alpha1.SchemeGroupVersion.String()
	class := r.pool.Class(nil)
	class.TypeMeta = metav1.TypeMeta{APIVersion: version, Kind: "MachineClass"}
	r.write("pool.yaml", r.encode(class)+"\n"+r.encode(v1alpha1.MachineDeployment{
		TypeMeta: metav1.TypeMeta{APIVersion: version, Kind: "MachineDeployment"}, ObjectMeta: class.ObjectMeta, Spec: deployment.Spec,
	}))
}

// setWorker saves a Shoot with these worker annotations, and passes them on to the pool.
func (r *reader) setWorker(annotations kv) {
	block := docs.Block{Language: "yaml", Text: fmt.Sprintf("workers: [{name: web, annotations: %s}]", r.encode(annotations))}
	r.applyShoot(block.Example(r.t, "aws").Shoot)
}

func (r *reader) apply(example docs.Example) {
	switch {
	case example.Policy != "":
		r.landscape = example.Policy
		r.write("policy.yaml", r.landscape)
	case example.Shoot != nil:
		r.applyShoot(example.Shoot)
	default:
		return
	}
	r.storePolicy()
	r.waitFor(driver.Synced)
}

// applyShoot stands in for Gardener. An example that shows no worker annotations leaves the present ones.
func (r *reader) applyShoot(manifest []byte) {
	var shoot struct {
		Spec struct {
			Extensions []struct{ ProviderConfig json.RawMessage }
			Provider   struct{ Workers []metav1.ObjectMeta }
		}
	}
	r.must(json.Unmarshal(manifest, &shoot))
	for _, extension := range shoot.Spec.Extensions {
		r.providerConfig = extension.ProviderConfig
	}
	worker := shoot.Spec.Provider.Workers[0]
	if worker.Annotations == nil {
		return
	}
	r.mustRun("git add --all && git -c user.name=test -c user.email=test@example.com commit --allow-empty -m 'Before the edit'")
	r.write("shoot.yaml", string(manifest))
	r.edit(func(t *stack.Template) { t.Labels, t.Annotations = kv{tags.PoolLabel: worker.Name}, worker.Annotations })
}

func (r *reader) storePolicy() {
	rules, shoot := r.provider().Rules(), shootpolicy.Shoot{Name: "name", Namespace: "garden-project"}
	landscape, err := shootpolicy.ParseLandscape(r.landscape)
	r.must(err)
	operator, err := landscape.Resolve(shoot)
	r.must(err)
	owner, problems := shootpolicy.ReadOwner(rules, r.providerConfig)
	if len(problems) > 0 {
		r.t.Fatal(problems)
	}
	policy, err := shootpolicy.Merge(rules, operator, shoot, owner)
	r.must(err)
	r.must(r.SetPolicy(r.ctx, policy.Text))
}

func (r *reader) runBlock(block docs.Block) {
	if prepare := situations[block.Section]; prepare != nil {
		if undo := prepare(r); undo != nil {
			defer undo()
		}
	}
	here := strings.NewReplacer("shoot--project--name", r.Namespace, "-n machines", "-n "+r.Namespace).Replace
	for _, command := range block.Commands(r.t) {
		if !command.Runs() {
			continue
		}
		// A command whose output is shown may fail, as the output then says.
		output, err := r.run(here(command.Text))
		if command.Output == "" && err != nil {
			r.t.Errorf("%s: %s: %v\n%s", block.Section, command.Text, err, output)
		}
		if command.Output != "" && !docs.Shows(here(command.Output), output) {
			r.t.Errorf("%s: %s prints other output than the page shows:\n%s", block.Section, command.Text, output)
		}
	}
}

func (r *reader) run(script string) (string, error) {
	ctx, cancel := context.WithTimeout(r.ctx, patience)
	defer cancel()
	cmd := exec.CommandContext(ctx, "bash", "-o", "pipefail", "-c", script)
	cmd.Dir = r.folder
	cmd.Env = append(r.cloud.Env(), "HOME="+r.Dir, "KUBECONFIG="+r.Kubeconfig, "GORACE=atexit_sleep_ms=0",
		"PATH="+filepath.Join(r.folder, "bin")+string(os.PathListSeparator)+os.Getenv("PATH"))
	// A timeout must end the whole pipeline, not only the shell.
	cmd.SysProcAttr = &syscall.SysProcAttr{Setpgid: true}
	cmd.Cancel = func() error { return syscall.Kill(-cmd.Process.Pid, syscall.SIGKILL) }
	output, err := cmd.CombinedOutput()
	return string(output), err
}

func (r *reader) mustRun(script string) {
	if output, err := r.run(script); err != nil {
		r.t.Fatalf("%s: %v\n%s", script, err, output)
	}
}

func (r *reader) write(name, text string) {
	r.must(os.WriteFile(filepath.Join(r.folder, name), []byte(text), 0o600))
}

func (r *reader) encode(value any) string {
	text, err := json.Marshal(value)
	r.must(err)
	return string(text)
}
