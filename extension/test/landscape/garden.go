package landscape

import (
	"context"
	"errors"
	"fmt"
	"io"
	"strings"
	"time"

	gardencorev1beta1 "github.com/gardener/gardener/pkg/apis/core/v1beta1"
	v1beta1constants "github.com/gardener/gardener/pkg/apis/core/v1beta1/constants"
	operatorv1alpha1 "github.com/gardener/gardener/pkg/apis/operator/v1alpha1"
	gardenerenvtest "github.com/gardener/gardener/test/envtest"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/controller/controllerutil"
	"sigs.k8s.io/controller-runtime/pkg/envtest"

	"github.com/mcm-driver/mcm-driver/extension/pkg/apis/v1alpha1"
	"github.com/mcm-driver/mcm-driver/test/stack"
)

// CostObject is the annotation in which Gardener's dashboard keeps a Project's cost center.
const CostObject = "billing.gardener.cloud/costObject"

// pluginsOff are the admission plugins that look for Seeds, CloudProfiles, credentials, DNS and other extensions.
var pluginsOff = []string{
	"ExtensionValidator", "ResourceReferenceManager", "ShootDNS", "ShootMutator", "ShootQuotaValidator", "ShootValidator",
}

// withGardenerAPIServer puts gardener-apiserver behind the stack's kube-apiserver.
func withGardenerAPIServer(program string, log io.Writer) func(*envtest.Environment) stack.Servers {
	return func(env *envtest.Environment) stack.Servers {
		return &gardenerenvtest.GardenerTestEnvironment{
			Environment: env,
			// Never a developer's own garden, whatever the environment says.
			UseExistingGardener: new(false),
			GardenerAPIServer: &gardenerenvtest.GardenerAPIServer{
				Path: program, Err: log, StopTimeout: time.Minute,
				// The watch cache needs a newer etcd than conda-forge has.
				Args: []string{"--watch-cache=false", "--disable-admission-plugins=" + strings.Join(pluginsOff, ",")},
			},
		}
	}
}

// NewProject creates a Project and its namespace.
func (l *Landscape) NewProject(ctx context.Context, name, costCenter string) error {
	project := &gardencorev1beta1.Project{
		ObjectMeta: metav1.ObjectMeta{Name: name, Annotations: map[string]string{CostObject: costCenter}},
		Spec:       gardencorev1beta1.ProjectSpec{Namespace: new(projectPrefix + name)},
	}
	return errors.Join(l.createNamespace(ctx, *project.Spec.Namespace), l.Client.Create(ctx, project))
}

// Register writes the ControllerRegistration that gardener-operator makes of the example, with or without autoEnable.
// It returns once the garden labels Shoots accordingly.
func (l *Landscape) Register(ctx context.Context, autoEnable bool) error {
	example, err := l.Example("extension.yaml")
	if err != nil {
		return err
	}
	var extension operatorv1alpha1.Extension
	if err := runtime.DefaultUnstructuredConverter.FromUnstructured(example.Object, &extension); err != nil {
		return err
	}
	if autoEnable {
		extension.Spec.Resources[0].AutoEnable = []gardencorev1beta1.ClusterType{gardencorev1beta1.ClusterTypeShoot}
	}
	registration := &gardencorev1beta1.ControllerRegistration{ObjectMeta: metav1.ObjectMeta{Name: extension.Name}}
	if _, err := controllerutil.CreateOrUpdate(ctx, l.Client, registration, func() error {
		registration.Spec.Resources = extension.Spec.Resources
		return nil
	}); err != nil {
		return fmt.Errorf("register the extension: %w", err)
	}
	return stack.Wait(ctx, func() error {
		// No policy applies to this cloud, so the admission lets the Shoot through.
		probe := Manifest("probe", "openstack")
		if err := l.Client.Create(ctx, probe, client.DryRunAll); err != nil {
			return err
		}
		if labeled := probe.Labels[v1beta1constants.LabelExtensionExtensionTypePrefix+v1alpha1.ExtensionType] != ""; labeled != autoEnable {
			return errors.New("the garden has not seen the ControllerRegistration")
		}
		return nil
	})
}
