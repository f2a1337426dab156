package e2e

import (
	"fmt"
	"os"
	"os/exec"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"testing"

	"github.com/gardener/machine-controller-manager/pkg/apis/machine/v1alpha1"
	"github.com/gardener/machine-controller-manager/pkg/util/provider/app"
	"github.com/gardener/machine-controller-manager/pkg/util/provider/app/options"
	"github.com/spf13/pflag"
	corev1 "k8s.io/api/core/v1"

	"github.com/mcm-driver/mcm-driver/internal/condition"
	"github.com/mcm-driver/mcm-driver/pkg/driver"
	"github.com/mcm-driver/mcm-driver/pkg/driver/router"
	"github.com/mcm-driver/mcm-driver/pkg/providers"
	"github.com/mcm-driver/mcm-driver/pkg/providers/aws"
	"github.com/mcm-driver/mcm-driver/pkg/tags"
	"github.com/mcm-driver/mcm-driver/test/stack"
)

// plainSidecarVariable makes the test binary a sidecar as upstream builds them: MCM's app.Run, with no
// adapter and none of our controllers.
const plainSidecarVariable = "E2E_PLAIN_SIDECAR"

func runPlainSidecar() error {
	server := options.NewMCServer()
	server.AddFlags(pflag.CommandLine)
	pflag.Parse()
	return app.Run(server, router.New(nil, aws.New(providers.Options{})))
}

func (e *env) startPlainSidecar() {
	e.t.Helper()
	self, err := os.Executable()
	e.must(err)
	target, port := e.Kubeconfig, stack.FreePort()
	if e.NoTarget {
		target = "none"
	}
	cmd := exec.Command(self, "--control-kubeconfig="+e.Kubeconfig, "--target-kubeconfig="+target, "--namespace="+e.Namespace,
		"--address=127.0.0.1", "--port="+strconv.Itoa(port), "--leader-elect=false")
	cmd.Env = append(e.cloud.Env(), plainSidecarVariable+"=1")
	_, err = e.Track(cmd, port)
	e.must(err)
}

// TestSwitchingBack follows docs/guides/switching.md, and runs its command as it stands there.
func TestSwitchingBack(t *testing.T) {
	t.Parallel()
	page, err := os.ReadFile("../../docs/guides/switching.md")
	if err != nil {
		t.Fatal(err)
	}
	script := regexp.MustCompile("(?s)```sh\n( *driver cleanup.*?)```").FindStringSubmatch(string(page))[1]
	for _, noTarget := range []bool{false, true} {
		t.Run(fmt.Sprintf("noTarget=%t", noTarget), func(t *testing.T) {
			e := newEnv(t, "aws")
			e.NoTarget = noTarget
			e.start(shortTrial)
			e.createPool(1, labels(kv{pathKey + "team": "blue"}), nil)
			s := withSettings(e)
			s.ask(s.values[0])
			s.waitHaving(s.values[0], 1)
			ids := e.providerIDs()
			e.edit(func(t *stack.Template) { t.Labels, t.Annotations[tags.SyncAnnotation] = nil, "paused" })
			e.waitFor(driver.Paused)
			cleanUp := func() (string, error) {
				// The selector keeps the command off the volumes of other tests.
				cmd := exec.Command("bash", "-euc", `driver() { "$DRIVER" "$@" --selector name; }; `+script)
				target := e.Kubeconfig
				if noTarget {
					target = "none"
				}
				cmd.Env = []string{"DRIVER=" + e.Driver, "CONTROL_KUBECONFIG=" + e.Kubeconfig, "TARGET_KUBECONFIG=" + target, "NAMESPACE=" + e.Namespace}
				output, err := cmd.CombinedOutput()
				return string(output), err
			}
			if output, err := cleanUp(); err == nil || !strings.Contains(output, "the driver is still running") {
				t.Fatalf("beside the running sidecar, cleanup ended with %v: %s", err, output)
			}
			e.sidecar.Stop(syscall.SIGTERM)
			e.startPlainSidecar()
			// On a loaded machine the sidecar may have ended without releasing its lease.
			e.eventually(func() error {
				if output, err := cleanUp(); err != nil {
					return fmt.Errorf("%w: %s", err, output)
				}
				return nil
			})
			e.edit(func(t *stack.Template) { t.Labels, t.Annotations = kv{"lane": "fast"}, nil })

			e.everyMachine(func(machine *v1alpha1.Machine) error {
				for _, kind := range condition.Types {
					if c := condition.OfType(kind, slices.Concat(machine.Status.Conditions, e.node(machine).Status.Conditions)); c.Type != "" {
						return fmt.Errorf("the condition is still there: %v", c)
					}
				}
				return has(machine.Annotations, nil, tags.LedgerAnnotation, tags.SettingsLedgerAnnotation)
			})
			if !noTarget {
				e.everyNode(func(node *corev1.Node) error { return has(node.Labels, kv{"lane": "fast"}) })
			}
			e.wantTags(kv{"team": "blue"})
			s.waitHaving(s.values[0], 1)
			if !slices.Equal(ids, e.providerIDs()) {
				t.Errorf("the VM was %v and is now %v", ids, e.providerIDs())
			}
		})
	}
}

func TestTagsOnlyRetagsWhatAPlainSidecarCreates(t *testing.T) {
	e := newEnv(t, "aws")
	e.start("--tags-only")
	e.startPlainSidecar()
	mainScenarioWith(e, domainKey)
	e.wantOneVMEach()
}
