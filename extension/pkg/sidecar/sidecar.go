// Package sidecar finds the provider's container in MCM's Deployment, and tells the driver from the upstream one.
package sidecar

import (
	"slices"
	"strings"

	extensionswebhook "github.com/gardener/gardener/extensions/pkg/webhook"
	v1beta1constants "github.com/gardener/gardener/pkg/apis/core/v1beta1/constants"
	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/mcm-driver/mcm-driver/internal/chartvalues"
)

// containerPrefix is followed by the cloud's name.
const containerPrefix = v1beta1constants.DeploymentNameMachineControllerManager + "-provider-"

// Deployment names MCM's Deployment in a control plane's namespace.
func Deployment(namespace string) *appsv1.Deployment {
	return &appsv1.Deployment{ObjectMeta: metav1.ObjectMeta{Namespace: namespace, Name: v1beta1constants.DeploymentNameMachineControllerManager}}
}

// Container returns the provider's container, or nil if the provider's webhook has not added it.
func Container(deployment *appsv1.Deployment) *corev1.Container {
	containers := deployment.Spec.Template.Spec.Containers
	if i := slices.IndexFunc(containers, func(c corev1.Container) bool { return strings.HasPrefix(c.Name, containerPrefix) }); i >= 0 {
		return &containers[i]
	}
	return nil
}

// Swap makes the provider's container run the driver. Everything but the image and the environment stays, since
// Gardener's VPA, Service and mounts depend on it.
func Swap(container *corev1.Container, image string, variables []corev1.EnvVar) {
	container.Image = image
	for _, variable := range variables {
		container.Env = extensionswebhook.EnsureEnvVarWithName(container.Env, variable)
	}
	container.Env = extensionswebhook.EnsureEnvVarWithName(container.Env, corev1.EnvVar{Name: chartvalues.ImageVariable, Value: image})
}

// Keep makes the provider's container run the driver that the previous container ran. Which of that one's variables
// were the driver's is not known, so it gets all that it lacks.
func Keep(container, previous *corev1.Container) {
	container.Image = previous.Image
	for _, variable := range previous.Env {
		if !slices.ContainsFunc(container.Env, func(v corev1.EnvVar) bool { return v.Name == variable.Name }) {
			container.Env = append(container.Env, variable)
		}
	}
}

// IsDriver reports whether the Deployment asks for the image that Swap put there.
func IsDriver(deployment *appsv1.Deployment) bool {
	container := Container(deployment)
	return container != nil && slices.Contains(container.Env, corev1.EnvVar{Name: chartvalues.ImageVariable, Value: container.Image})
}
