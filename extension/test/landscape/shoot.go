package landscape

import (
	"cmp"
	"context"
	"os"
	"strings"

	gardencorev1beta1 "github.com/gardener/gardener/pkg/apis/core/v1beta1"
	v1beta1constants "github.com/gardener/gardener/pkg/apis/core/v1beta1/constants"
	extensionsv1alpha1 "github.com/gardener/gardener/pkg/apis/extensions/v1alpha1"
	gardenerutils "github.com/gardener/gardener/pkg/utils/gardener"
	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/mcm-driver/mcm-driver/extension/pkg/apis/v1alpha1"
	"github.com/mcm-driver/mcm-driver/extension/pkg/sidecar"
	"github.com/mcm-driver/mcm-driver/internal/shootpolicy"
	"github.com/mcm-driver/mcm-driver/test/stack"
)

// Manifest returns a Shoot without extensions. Its worker "web" has no machines until Minimum is raised.
func Manifest(name, cloud string) *gardencorev1beta1.Shoot {
	return &gardencorev1beta1.Shoot{
		ObjectMeta: metav1.ObjectMeta{Namespace: projectPrefix + Project, Name: name},
		Spec: gardencorev1beta1.ShootSpec{
			SeedName: new("seed-1"), Region: "region", CredentialsBindingName: new(cloud),
			CloudProfile: &gardencorev1beta1.CloudProfileReference{Kind: "CloudProfile", Name: cloud},
			Kubernetes:   gardencorev1beta1.Kubernetes{Version: "1.34.3"},
			Networking:   &gardencorev1beta1.Networking{Type: new("calico"), Nodes: new("10.250.0.0/16"), Pods: new("100.96.0.0/11"), Services: new("100.64.0.0/13")},
			Provider:     gardencorev1beta1.Provider{Type: cloud, Workers: []gardencorev1beta1.Worker{Worker("web")}},
		},
	}
}

// Worker returns a worker without machines.
func Worker(name string) gardencorev1beta1.Worker {
	return gardencorev1beta1.Worker{
		Name: name, Maximum: 4, Volume: &gardencorev1beta1.Volume{VolumeSize: "50Gi"},
		Machine: gardencorev1beta1.Machine{Type: "large", Image: &gardencorev1beta1.ShootMachineImage{Name: "gardenlinux", Version: new("1877.0.0")}},
	}
}

// Config returns a providerConfig with these JSON fields.
func Config(fields string) string {
	return `{"apiVersion": "` + shootpolicy.APIVersion + `", "kind": "` + shootpolicy.Kind + `", ` + fields + `}`
}

// OptIn lists the extension in a Shoot, with a providerConfig in JSON unless that is empty.
func OptIn(shoot *gardencorev1beta1.Shoot, providerConfig string) {
	shoot.Spec.Extensions = []gardencorev1beta1.Extension{{Type: v1alpha1.ExtensionType}}
	if providerConfig != "" {
		shoot.Spec.Extensions[0].ProviderConfig = &runtime.RawExtension{Raw: []byte(providerConfig)}
	}
}

// Shoot is a control plane in the seed.
type Shoot struct {
	*stack.Shoot
	// Object is what gardenlet reconciles. An edit of it skips the garden's admission; Edit does not.
	Object *gardencorev1beta1.Shoot
	Pods   *Pods

	landscape *Landscape
	// registrations are those that the last Reconcile found in the garden.
	registrations gardencorev1beta1.ControllerRegistrationList
}

// NewShoot creates a Shoot in the garden and its namespace in the seed. It does not reconcile it.
func (l *Landscape) NewShoot(ctx context.Context, object *gardencorev1beta1.Shoot) (*Shoot, error) {
	// The status is gardenlet's, and a creation does not store it.
	status := *object.Status.DeepCopy()
	if err := l.Client.Create(ctx, object); err != nil {
		return nil, err
	}
	object.Status.IsHibernated = status.IsHibernated
	object.Status.TechnicalID = gardenerutils.ComputeTechnicalID(strings.TrimPrefix(object.Namespace, projectPrefix), object)
	if err := l.Client.Status().Update(ctx, object); err != nil {
		return nil, err
	}
	// A Shoot on a cloud without a simulator gets no machines, so any account will do.
	base, err := l.Cluster.NewShoot(ctx, object.Status.TechnicalID, cmp.Or(l.Clouds[object.Spec.Provider.Type], l.Clouds["aws"]))
	if err != nil {
		return nil, err
	}
	s := &Shoot{Shoot: base, Object: object, landscape: l, Pods: startPods(l, base, object.Spec.Provider.Type)}
	l.mu.Lock()
	l.shoots = append(l.shoots, s)
	l.mu.Unlock()

	kubeconfig, err := os.ReadFile(l.Kubeconfig)
	if err != nil {
		return nil, err
	}
	for _, name := range []string{v1beta1constants.SecretNameGenericTokenKubeconfig, v1beta1constants.SecretNameGardenerInternal} {
		if err := l.Client.Create(ctx, &corev1.Secret{
			ObjectMeta: metav1.ObjectMeta{Namespace: s.Namespace, Name: name}, Data: map[string][]byte{"kubeconfig": kubeconfig},
		}); err != nil {
			return nil, err
		}
	}
	return s, nil
}

// Edit changes the Shoot in the garden, and reconciles it if the garden admits the change.
func (s *Shoot) Edit(ctx context.Context, edit func(*gardencorev1beta1.Shoot)) error {
	edited := s.Object.DeepCopy()
	edit(edited)
	// The status is gardenlet's, and an update does not store it.
	status := *edited.Status.DeepCopy()
	if err := s.landscape.Client.Update(ctx, edited); err != nil {
		return err
	}
	edited.Status = status
	s.Object = edited
	return s.Reconcile(ctx)
}

// Deployment reads MCM's Deployment.
func (s *Shoot) Deployment(ctx context.Context) (*appsv1.Deployment, error) {
	deployment := sidecar.Deployment(s.Namespace)
	return deployment, s.landscape.Client.Get(ctx, client.ObjectKeyFromObject(deployment), deployment)
}

// Extension reads the Extension.
func (s *Shoot) Extension(ctx context.Context) (*extensionsv1alpha1.Extension, error) {
	ex := &extensionsv1alpha1.Extension{}
	return ex, s.landscape.Client.Get(ctx, client.ObjectKey{Namespace: s.Namespace, Name: v1alpha1.ExtensionType}, ex)
}

// Stop ends the Shoot's processes. Its objects stay.
func (s *Shoot) Stop() {
	s.Pods.stop()
	s.Shoot.Stop()
}
