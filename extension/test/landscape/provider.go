package landscape

import (
	"context"
	"regexp"
	"strconv"
	"strings"

	extensionscontroller "github.com/gardener/gardener/extensions/pkg/controller"
	"github.com/gardener/gardener/extensions/pkg/controller/worker"
	"github.com/gardener/gardener/extensions/pkg/controller/worker/genericactuator"
	extensionsv1alpha1 "github.com/gardener/gardener/pkg/apis/extensions/v1alpha1"
	machinev1alpha1 "github.com/gardener/machine-controller-manager/pkg/apis/machine/v1alpha1"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/controller/controllerutil"

	"github.com/mcm-driver/mcm-driver/test/stack"
)

// zoneSuffix ends the name of a pool's MachineDeployment. Every pool here has one zone.
const zoneSuffix = "-z1"

// providers stands in for the part of the provider extensions that Gardener's Worker actuator calls.
type providers struct {
	landscape *Landscape
}

func (p providers) WorkerDelegate(_ context.Context, w *extensionsv1alpha1.Worker, cluster *extensionscontroller.Cluster) (genericactuator.WorkerDelegate, error) {
	d := &delegate{client: p.landscape.Client}
	shoot := &stack.Shoot{Namespace: w.Namespace, Account: p.landscape.Clouds[w.Spec.Type]}
	for _, pool := range w.Spec.Pools {
		hash, err := worker.WorkerPoolHash(pool, cluster, nil, nil)
		if err != nil {
			return nil, err
		}
		size, err := worker.DiskSize(pool.Volume.Size)
		if err != nil {
			return nil, err
		}
		zone := shoot.Pool(pool.Name + zoneSuffix)
		class := zone.Class(classTags(w.Spec.Type, pool.Labels))
		class.Name += "-" + hash
		class.ProviderSpec.Raw = rootDiskSize.ReplaceAll(class.ProviderSpec.Raw, []byte("${1}"+strconv.Itoa(size)))
		d.classes = append(d.classes, class)
		d.deployments = append(d.deployments, worker.MachineDeployment{
			Name: zone.Name, PoolName: pool.Name, ClassName: class.Name, SecretName: class.SecretRef.Name,
			Minimum: pool.Minimum, Maximum: pool.Maximum, Labels: pool.Labels, Annotations: pool.Annotations, Taints: pool.Taints,
			MachineConfiguration: genericactuator.ReadMachineConfiguration(pool),
			Strategy: machinev1alpha1.MachineDeploymentStrategy{
				Type: machinev1alpha1.RollingUpdateMachineDeploymentStrategyType,
				RollingUpdate: &machinev1alpha1.RollingUpdateMachineDeployment{
					UpdateConfiguration: machinev1alpha1.UpdateConfiguration{MaxSurge: &pool.MaxSurge, MaxUnavailable: &pool.MaxUnavailable},
				},
			},
		})
	}
	return d, nil
}

var (
	// rootDiskSize finds the 50 GB that each simulator's providerSpec gives the root disk.
	rootDiskSize = regexp.MustCompile(`("(?:volumeSize|diskSizeGB|sizeGb)":)50\b`)
	notOnAzure   = regexp.MustCompile(`[<>%\\&?/ ]`)
	notOnGCP     = regexp.MustCompile(`[^a-z0-9_-]`)
)

// classTags makes a tag of each label, spelt as the cloud's provider extension spells it. It does not use the driver's
// rules, so that a test can find them wrong.
func classTags(cloud string, labels map[string]string) map[string]string {
	forGCP := func(text string) string { return notOnGCP.ReplaceAllString(strings.ToLower(text), "_") }
	tags := map[string]string{}
	for key, value := range labels {
		switch cloud {
		case "azure":
			key = notOnAzure.ReplaceAllString(strings.ToLower(key), "_")
		case "gcp":
			key, value = strings.TrimLeft(forGCP(key), "0123456789_"), forGCP(value)
			key = key[:min(len(key), 63)]
		}
		tags[key] = value
	}
	return tags
}

// delegate holds what one Worker asks for.
type delegate struct {
	client      client.Client
	classes     []*machinev1alpha1.MachineClass
	deployments worker.MachineDeployments
}

// PreReconcileHook writes the classes before the actuator lists the existing ones. For a class that is new to it, the
// actuator waits until it has seen two MachineSets at once. A simulated roll can pass between two of its looks, and it
// would then wait for five minutes.
func (d *delegate) PreReconcileHook(ctx context.Context) error {
	return d.DeployMachineClasses(ctx)
}

func (d *delegate) DeployMachineClasses(ctx context.Context) error {
	for _, wanted := range d.classes {
		class := wanted.DeepCopy()
		if _, err := controllerutil.CreateOrUpdate(ctx, d.client, class, func() error {
			class.ProviderSpec = wanted.ProviderSpec
			return nil
		}); err != nil {
			return err
		}
	}
	return nil
}

func (d *delegate) GenerateMachineDeployments(context.Context) (worker.MachineDeployments, error) {
	return d.deployments, nil
}

func (*delegate) UpdateMachineImagesStatus(context.Context) error { return nil }
func (*delegate) PostReconcileHook(context.Context) error         { return nil }
func (*delegate) PreDeleteHook(context.Context) error             { return nil }
func (*delegate) PostDeleteHook(context.Context) error            { return nil }
