package main

import (
	"fmt"
	"maps"
	"os"
	"slices"

	"github.com/gardener/machine-controller-manager/pkg/apis/machine/v1alpha1"
	corev1 "k8s.io/api/core/v1"

	"github.com/mcm-driver/mcm-driver/internal/manifest"
	"github.com/mcm-driver/mcm-driver/pkg/driver"
)

// readClass returns a file's MachineClass, and its Secrets merged as MCM merges them.
func readClass(path string) (*v1alpha1.MachineClass, *corev1.Secret, error) {
	file, err := os.Open(path)
	if err != nil {
		return nil, nil, err
	}
	defer file.Close()
	objects, err := manifest.Read(path, file)
	if err != nil {
		return nil, nil, err
	}
	classes := slices.DeleteFunc(slices.Clone(objects), func(o manifest.Object) bool { return o.Kind != "MachineClass" })
	if len(classes) != 1 {
		return nil, nil, fmt.Errorf("%s must hold one MachineClass, and holds %d", path, len(classes))
	}
	class, merged := &v1alpha1.MachineClass{}, &corev1.Secret{Data: map[string][]byte{}}
	if err := classes[0].Decode(class); err != nil {
		return nil, nil, err
	}
	for _, ref := range []*corev1.SecretReference{class.SecretRef, class.CredentialsSecretRef} {
		if ref == nil {
			continue
		}
		i := slices.IndexFunc(objects, func(o manifest.Object) bool { return o.Kind == "Secret" && o.Name == ref.Name })
		if i < 0 {
			return nil, nil, fmt.Errorf("%s lacks the Secret %q, which its MachineClass names", path, ref.Name)
		}
		var secret corev1.Secret
		// The decoder's own words could quote a credential.
		if objects[i].Decode(&secret) != nil {
			return nil, nil, fmt.Errorf("%s: the Secret %q cannot be read; the values in data must be base64, and those in stringData must be quoted", path, ref.Name)
		}
		maps.Copy(merged.Data, secret.Data)
		for key, value := range secret.StringData {
			merged.Data[key] = []byte(value)
		}
	}
	if len(merged.Data[driver.UserDataKey]) == 0 {
		return nil, nil, fmt.Errorf("%s: no Secret of the MachineClass has the key %s, without which no VM can be created", path, driver.UserDataKey)
	}
	return class, merged, nil
}
