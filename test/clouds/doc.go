// Package clouds holds the tests that run on every cloud's simulator, through the real SDKs and without Kubernetes.
package clouds
