package landscape

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"slices"
	"strings"
	"syscall"

	"github.com/gardener/gardener/pkg/utils"
	appsv1 "k8s.io/api/apps/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/mcm-driver/mcm-driver/test/stack"
)

// Server is one of the extension's two Deployments, run as a process.
type Server struct {
	*stack.Process
	Deployment *appsv1.Deployment
	// User is whom it acts as, with the permissions that the charts grant.
	User string
	// WebhookPort stays the same across restarts, as a Service's address does.
	WebhookPort int
	// Metrics serves only to read the metrics, which have a port of their own.
	Metrics *stack.Process
}

// Stop ends the process as the kubelet would, if it runs.
func (s *Server) Stop() {
	if s.Process != nil {
		s.Process.Stop(syscall.SIGTERM)
	}
}

// Policy is the landscape's policy unless a test gives another, since the example's asks for nothing.
const Policy = `enforced:
  vm:
    cost-center: "4711"
defaults:
  vm:
    cluster: ${project}-${shoot}
`

// Values returns the values of example/extension.yaml, with Policy and the simulated clouds, and overrides on top.
func (l *Landscape) Values(overrides Values) (Values, error) {
	example, err := l.Example("extension.yaml")
	if err != nil {
		return nil, err
	}
	values, _, err := unstructured.NestedMap(example.Object, "spec", "deployment", "extension", "values")
	env, settings := Values{}, Values{}
	for name, cloud := range l.Clouds {
		for _, variable := range cloud.Env() {
			key, value, _ := strings.Cut(variable, "=")
			env[key] = value
		}
		for _, arg := range cloud.Args() {
			settings[name+"Endpoint"] = strings.TrimPrefix(arg, "--"+name+"-endpoint=")
		}
	}
	return utils.MergeMaps(utils.MergeMaps(values, Values{"policy": Policy, "driver": Values{"env": env, "settings": settings}}), overrides), err
}

// Push applies the three charts, as an edit of the operator's Extension does. It restarts nothing, and does not wait.
func (l *Landscape) Push(ctx context.Context, overrides Values) error {
	values, err := l.Values(overrides)
	if err != nil {
		return err
	}
	controller, controllerErr := l.apply(ctx, SeedChart, values)
	admission, admissionErr := l.apply(ctx, RuntimeChart, values)
	_, virtualErr := l.apply(ctx, VirtualChart, values)
	if err := errors.Join(controllerErr, admissionErr, virtualErr); err != nil {
		return err
	}
	l.Controller.Deployment, l.Admission.Deployment = controller, admission
	return nil
}

// Install is Push, but also starts or restarts both programs, and waits until they work.
func (l *Landscape) Install(ctx context.Context, overrides Values) error {
	if err := l.Push(ctx, overrides); err != nil {
		return err
	}
	l.Controller.User = User(SeedChart.Namespace, l.Controller.Deployment.Spec.Template.Spec.ServiceAccountName)
	l.Admission.User = User("kube-system", admissionAccount)
	// The controller reads the usual variable, and the admission the one that gardener-operator sets.
	if err := errors.Join(l.start(&l.Controller, "KUBECONFIG"), l.start(&l.Admission, "GARDEN_KUBECONFIG")); err != nil {
		return err
	}
	if err := errors.Join(l.Controller.waitUntilLeading(ctx), l.Admission.waitUntilLeading(ctx)); err != nil {
		return err
	}
	// The API server skips the admission webhook until it has seen its certificate.
	probe := Manifest("probe", "aws")
	OptIn(probe, `{"kind": "Probe"}`)
	return stack.Wait(ctx, func() error {
		if err := l.Client.Create(ctx, probe.DeepCopy(), client.DryRunAll); !apierrors.IsForbidden(err) {
			return errors.Join(errors.New("the admission webhook does not answer"), err)
		}
		return nil
	})
}

// StartStandby starts a second replica of the controller, which does not lead. The API server does not call it,
// so it listens on a port of its own.
func (l *Landscape) StartStandby() (standby *Server, port int, err error) {
	standby, port = &Server{Deployment: l.Controller.Deployment, User: l.Controller.User, WebhookPort: l.Controller.WebhookPort}, stack.FreePort()
	return standby, port, l.start(standby, "KUBECONFIG", fmt.Sprintf("--webhook-config-server-port=%d", port))
}

func (l *Landscape) start(s *Server, kubeconfigVariable string, extra ...string) error {
	s.Stop()
	dir, err := os.MkdirTemp(l.Dir, "pod")
	if err != nil {
		return err
	}
	kubeconfig, err := l.kubeconfigAs(s.User)
	if err != nil {
		return err
	}
	if s.WebhookPort == 0 {
		s.WebhookPort = stack.FreePort()
	}
	healthPort, metricsPort := stack.FreePort(), stack.FreePort()
	cmd := exec.Command(l.Program, slices.Concat(s.Deployment.Spec.Template.Spec.Containers[0].Args, []string{
		"--webhook-config-mode=url", fmt.Sprintf("--webhook-config-url=127.0.0.1:%d", s.WebhookPort),
		"--webhook-config-server-host=127.0.0.1", fmt.Sprintf("--webhook-config-server-port=%d", s.WebhookPort),
		"--webhook-config-cert-dir=" + dir,
		fmt.Sprintf("--metrics-bind-address=127.0.0.1:%d", metricsPort), fmt.Sprintf("--health-bind-address=127.0.0.1:%d", healthPort),
	}, extra)...)
	cmd.Env = []string{kubeconfigVariable + "=" + kubeconfig}
	if s.Process, err = l.Run(cmd); err != nil {
		return err
	}
	s.Port, s.Metrics = healthPort, &stack.Process{Port: metricsPort}
	return nil
}

// waitUntilLeading waits for readiness, and for the certificate that only the leader publishes.
func (s *Server) waitUntilLeading(ctx context.Context) error {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	probe := s.Deployment.Spec.Template.Spec.Containers[0].ReadinessProbe.HTTPGet.Path
	err := stack.Wait(ctx, func() error {
		select {
		case <-s.Exited():
			cancel()
			return errors.New("it has exited")
		default:
		}
		if !strings.Contains(s.Log(), "Updated source webhook config") {
			return errors.New("it has not published its certificate")
		}
		_, err := s.Get(probe)
		return err
	})
	if err != nil {
		return fmt.Errorf("start %s: %w\n%s", s.Deployment.Name, err, s.Log())
	}
	return nil
}

// pointsAtSimulator reports whether a driver with this environment would send a cloud's calls to its simulator.
func (l *Landscape) pointsAtSimulator(cloud string, env []string) bool {
	variable := map[string]string{"aws": "AWS_ENDPOINT_URL", "azure": "MCM_DRIVER_AZURE_ENDPOINT", "gcp": "MCM_DRIVER_GCP_ENDPOINT"}[cloud]
	return variable != "" && slices.Contains(env, variable+"="+l.Clouds[cloud].Options().Endpoint)
}
