package fleet

import (
	corev1 "k8s.io/api/core/v1"
	corelisters "k8s.io/client-go/listers/core/v1"

	"github.com/mcm-driver/mcm-driver/pkg/tags"
	"github.com/mcm-driver/mcm-driver/pkg/tags/policyfile"
)

// PolicyIn reads the policy in its Secret. A Secret without the key holds an unreadable policy, not an empty one.
func PolicyIn(secret *corev1.Secret) *tags.Policy {
	return policyfile.Read(string(secret.Data[tags.PolicyKey]))
}

// CachedPolicy reads a namespace's policy from a lister, and is nil if the Secret is missing.
func CachedPolicy(secrets corelisters.SecretLister, namespace string) *tags.Policy {
	secret, err := secrets.Secrets(namespace).Get(tags.PolicySecret)
	if err != nil {
		return nil
	}
	return PolicyIn(secret)
}

// CachedNotice returns the notice beside a namespace's policy, or "".
func CachedNotice(secrets corelisters.SecretLister, namespace string) string {
	secret, err := secrets.Secrets(namespace).Get(tags.PolicySecret)
	if err != nil {
		return ""
	}
	return string(secret.Data[tags.NoticeKey])
}
