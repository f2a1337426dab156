package landscape

import (
	"context"
	"errors"
	"fmt"
	"os/exec"
	"slices"
	"sync"
	"syscall"
	"time"

	machinev1alpha1 "github.com/gardener/machine-controller-manager/pkg/apis/machine/v1alpha1"
	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/equality"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/wait"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/mcm-driver/mcm-driver/extension/pkg/sidecar"
	"github.com/mcm-driver/mcm-driver/test/stack"
)

// Pods stands in for the Deployment controller and the kubelet of one Shoot's MCM. It rolls each new pod template
// out. Once the Shoot has a pool, that means running the containers' arguments and environment as processes.
type Pods struct {
	landscape *Landscape
	shoot     *stack.Shoot
	cloud     string
	stop      func()

	mu      sync.Mutex
	stalled bool
	// err is why the last step failed, if it did. Each step is tried again.
	err error
	// running is the provider's container in the pod that runs.
	running      *corev1.Container
	core, driver *stack.Process
}

func startPods(l *Landscape, shoot *stack.Shoot, cloud string) *Pods {
	ctx, cancel := context.WithCancel(context.Background())
	var done sync.WaitGroup
	p := &Pods{landscape: l, shoot: shoot, cloud: cloud, stop: func() { cancel(); done.Wait() }}
	done.Go(func() {
		wait.UntilWithContext(ctx, func(ctx context.Context) {
			p.mu.Lock()
			defer p.mu.Unlock()
			p.err = p.step(ctx)
		}, 200*time.Millisecond)
	})
	return p
}

// Stall keeps the running pod in place of any new one, as an image that cannot be pulled would.
func (p *Pods) Stall(stalled bool) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.stalled = stalled
}

// Report describes the pod for a failure's message.
func (p *Pods) Report() string {
	p.mu.Lock()
	defer p.mu.Unlock()
	report := fmt.Sprintf("The last error in running the pod: %v", p.err)
	if p.driver != nil {
		log := p.driver.Log()
		report += "\nThe driver's log ends:\n" + log[max(0, len(log)-4000):]
	}
	return report
}

func (p *Pods) step(ctx context.Context) error {
	deployment := sidecar.Deployment(p.shoot.Namespace)
	if err := p.landscape.Client.Get(ctx, client.ObjectKeyFromObject(deployment), deployment); err != nil {
		return err
	}
	wanted := sidecar.Container(deployment)
	if *deployment.Spec.Replicas == 0 {
		wanted = nil
	}
	if !equality.Semantic.DeepEqual(wanted, p.running) {
		if p.stalled {
			return p.report(ctx, deployment, "ReplicaSetUpdated")
		}
		if p.driver != nil {
			p.driver.Stop(syscall.SIGTERM)
		}
		p.running, p.driver = wanted, nil
	}
	return errors.Join(p.run(ctx, deployment), p.report(ctx, deployment, "NewReplicaSetAvailable"))
}

func (p *Pods) report(ctx context.Context, deployment *appsv1.Deployment, progress string) error {
	status := appsv1.DeploymentStatus{ObservedGeneration: deployment.Generation, Conditions: []appsv1.DeploymentCondition{
		{Type: appsv1.DeploymentAvailable, Status: corev1.ConditionTrue},
		{Type: appsv1.DeploymentProgressing, Status: corev1.ConditionTrue, Reason: progress, Message: progress},
	}}
	if equality.Semantic.DeepEqual(status, deployment.Status) {
		return nil
	}
	deployment.Status = status
	return p.landscape.Client.Status().Update(ctx, deployment)
}

// run starts what is missing. MCM's core outlives a rollout, to save time.
func (p *Pods) run(ctx context.Context, deployment *appsv1.Deployment) error {
	if p.running == nil {
		return nil
	}
	if p.core == nil {
		pools, err := p.shoot.Machines.MachineV1alpha1().MachineDeployments(p.shoot.Namespace).List(ctx, metav1.ListOptions{})
		if err != nil || len(pools.Items) == 0 {
			return err
		}
		core := deployment.Spec.Template.Spec.Containers[0]
		if p.core, err = p.start(p.shoot.MCM, deployment, core.Command[1:], core.Env); err != nil {
			return err
		}
	}
	if p.running.Image == UpstreamImage {
		return p.actAsUpstream(ctx)
	}
	var err error
	if p.driver == nil {
		p.driver, err = p.start(p.shoot.Driver, deployment, p.running.Args, p.running.Env)
	}
	return err
}

// start replaces only the addresses. The process has the permissions that Gardener gives MCM, in seed and Shoot.
func (p *Pods) start(program string, deployment *appsv1.Deployment, args []string, env []corev1.EnvVar) (*stack.Process, error) {
	control, err := p.landscape.kubeconfigAs(User(deployment.Namespace, deployment.Spec.Template.Spec.ServiceAccountName))
	if err != nil {
		return nil, err
	}
	target, err := p.landscape.kubeconfigAs(User(metav1.NamespaceSystem, "machine-controller-manager"))
	if err != nil {
		return nil, err
	}
	port := stack.FreePort()
	cmd := exec.Command(program, slices.Concat(args, []string{
		"--control-kubeconfig=" + control, "--target-kubeconfig=" + target, "--address=127.0.0.1", fmt.Sprintf("--port=%d", port),
	})...)
	for _, variable := range env {
		cmd.Env = append(cmd.Env, variable.Name+"="+variable.Value)
	}
	// The environment is all that points the driver at the simulators, so without it the driver must not start.
	if program == p.shoot.Driver && !p.landscape.pointsAtSimulator(p.cloud, cmd.Env) {
		return nil, fmt.Errorf("the container's environment does not name the simulator of %s: %v", p.cloud, cmd.Env)
	}
	return p.shoot.Track(cmd, port)
}

// actAsUpstream gives each new Machine a VM that is named and tagged as the upstream provider would.
func (p *Pods) actAsUpstream(ctx context.Context) error {
	machines, cloud := p.shoot.Machines.MachineV1alpha1().Machines(p.shoot.Namespace), p.landscape.Clouds[p.cloud]
	for _, object := range p.shoot.Kubelet.Machines.List() {
		machine := object.(*machinev1alpha1.Machine)
		if cloud.World().Launches(machine.Name) > 0 {
			continue
		}
		class, err := p.shoot.Machines.MachineV1alpha1().MachineClasses(p.shoot.Namespace).Get(ctx, machine.Spec.Class.Name, metav1.GetOptions{})
		if err != nil {
			return err
		}
		providerID, node := cloud.AddUpstreamVM(machine.Name, class.ProviderSpec.Raw)
		if err := stack.Update(ctx, machines, machine.Name, func(m *machinev1alpha1.Machine) {
			m.Spec.ProviderID, m.Labels[machinev1alpha1.NodeLabelKey] = providerID, node
		}); err != nil {
			return err
		}
		running := machine.DeepCopy()
		running.Status.CurrentStatus = machinev1alpha1.CurrentStatus{Phase: machinev1alpha1.MachineRunning, LastUpdateTime: metav1.Now()}
		if err := p.landscape.Client.Status().Patch(ctx, running, client.MergeFrom(machine)); err != nil {
			return err
		}
	}
	return nil
}
