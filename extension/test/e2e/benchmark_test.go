package e2e

import (
	"bytes"
	"crypto/tls"
	"crypto/x509"
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"slices"
	"testing"
	"time"

	admissionv1 "k8s.io/api/admission/v1"
	admissionregistrationv1 "k8s.io/api/admissionregistration/v1"
	authorizationv1 "k8s.io/api/authorization/v1"
	rbacv1 "k8s.io/api/rbac/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/mcm-driver/mcm-driver/test/stack"
)

// caller posts AdmissionReviews to the seed's webhook, as the API server does.
type caller struct {
	http *http.Client
	url  string
}

func (e *env) newCaller() caller {
	var configuration admissionregistrationv1.MutatingWebhookConfiguration
	e.must(world.Client.Get(e.ctx, client.ObjectKey{Name: world.Controller.Deployment.Name}, &configuration))
	at, roots := configuration.Webhooks[0].ClientConfig, x509.NewCertPool()
	roots.AppendCertsFromPEM(at.CABundle)
	transport := &http.Transport{TLSClientConfig: &tls.Config{RootCAs: roots}}
	e.Cleanup(transport.CloseIdleConnections)
	return caller{http: &http.Client{Transport: transport}, url: *at.URL}
}

// optedInReview opts a new Shoot in, and returns the review of the write in which its sidecar must be swapped.
func (e *env) optedInReview() []byte {
	s := e.newShoot("aws")
	s.reconcile()
	deployment, err := json.Marshal(s.deployment())
	e.must(err)
	s.edit(optIn(teamBlue))
	s.Stop()
	review, err := json.Marshal(admissionv1.AdmissionReview{
		TypeMeta: metav1.TypeMeta{APIVersion: "admission.k8s.io/v1", Kind: "AdmissionReview"},
		Request: &admissionv1.AdmissionRequest{
			Kind: metav1.GroupVersionKind{Group: "apps", Version: "v1", Kind: "Deployment"}, Namespace: s.Namespace, Operation: admissionv1.Update,
			Object: runtime.RawExtension{Raw: deployment}, OldObject: runtime.RawExtension{Raw: deployment},
		},
	})
	e.must(err)
	return review
}

// swaps fails unless the webhook answers with the driver's image.
func (c caller) swaps(review []byte) error {
	response, err := c.http.Post(c.url, "application/json", bytes.NewReader(review))
	if err != nil {
		return err
	}
	defer response.Body.Close()
	var answer admissionv1.AdmissionReview
	if err := json.NewDecoder(response.Body).Decode(&answer); err != nil {
		return err
	}
	if !bytes.Contains(answer.Response.Patch, []byte(driverImage)) {
		return fmt.Errorf("the webhook did not swap the sidecar: %v", answer.Response.Result)
	}
	return nil
}

// forbidReadingExtensions leaves the webhook nothing but its cache, until the test ends.
func (e *env) forbidReadingExtensions() {
	roles, name := world.Core.RbacV1().ClusterRoles(), world.Controller.Deployment.Name
	setGet := func(e *env, allowed bool) {
		e.must(stack.Update(e.ctx, roles, name, func(role *rbacv1.ClusterRole) {
			rule := &role.Rules[slices.IndexFunc(role.Rules, func(r rbacv1.PolicyRule) bool { return slices.Contains(r.Resources, "extensions") })]
			if rule.Verbs = slices.DeleteFunc(rule.Verbs, func(verb string) bool { return verb == "get" }); allowed {
				rule.Verbs = append(rule.Verbs, "get")
			}
		}))
		e.eventually(func() error {
			review := &authorizationv1.SubjectAccessReview{Spec: authorizationv1.SubjectAccessReviewSpec{
				User: world.Controller.User, ResourceAttributes: &authorizationv1.ResourceAttributes{Verb: "get", Group: "extensions.gardener.cloud", Resource: "extensions"},
			}}
			if err := world.Client.Create(e.ctx, review); err != nil || review.Status.Allowed != allowed {
				return errors.Join(errors.New("the API server has not seen the role's change"), err)
			}
			return nil
		})
	}
	setGet(e, false)
	e.Cleanup(func() { setGet(newEnv(e.TB), true) })
}

func TestEachReplicaOfTheWebhookAnswersFromItsCache(t *testing.T) {
	e := newEnv(t)
	review, webhook := e.optedInReview(), e.newCaller()
	standby, port, err := world.StartStandby()
	e.must(err)
	defer standby.Stop()
	e.eventually(func() error {
		_, err := standby.Get("/readyz")
		return err
	})
	e.forbidReadingExtensions()
	e.eventually(func() error { return webhook.swaps(review) })
	// A replica that is ready must not need a second try.
	webhook.url = fmt.Sprintf("https://127.0.0.1:%d/sidecar", port)
	e.must(webhook.swaps(review))
}

// BenchmarkWebhook times calls over TLS to the extension's process, in turn for each of 250 opted-in Shoots, while
// their health checks run.
func BenchmarkWebhook(b *testing.B) {
	const shoots, limit = 250, 20 * time.Millisecond
	var reviews [][]byte
	for range shoots {
		reviews = append(reviews, newEnv(b).optedInReview())
	}
	e := newEnv(b)
	webhook := e.newCaller()
	e.forbidReadingExtensions()
	e.eventually(func() error { return webhook.swaps(reviews[shoots-1]) })

	var times []time.Duration
	for b.Loop() {
		for range 20 {
			for _, review := range reviews {
				start := time.Now()
				e.must(webhook.swaps(review))
				times = append(times, time.Since(start))
			}
		}
	}
	reportLatency(b, times, limit)
}

// reportLatency reports the percentiles of some calls, and fails if the 99th is above the limit.
func reportLatency(b *testing.B, times []time.Duration, limit time.Duration) {
	b.Helper()
	slices.Sort(times)
	percentile := func(p int) time.Duration { return times[(len(times)-1)*p/100] }
	b.ReportMetric(0, "ns/op")
	b.ReportMetric(float64(len(times)), "calls")
	b.ReportMetric(percentile(50).Seconds()*1000, "p50-ms")
	b.ReportMetric(percentile(99).Seconds()*1000, "p99-ms")
	b.ReportMetric(percentile(100).Seconds()*1000, "max-ms")
	if percentile(99) > limit {
		b.Errorf("the 99th percentile is %s, and the limit is %s", percentile(99), limit)
	}
}
