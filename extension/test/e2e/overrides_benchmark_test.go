package e2e

import (
	"bytes"
	"crypto/tls"
	"crypto/x509"
	"encoding/json"
	"fmt"
	"net/http"
	"slices"
	"strings"
	"testing"
	"time"

	gardencorev1beta1 "github.com/gardener/gardener/pkg/apis/core/v1beta1"
	admissionv1 "k8s.io/api/admission/v1"
	admissionregistrationv1 "k8s.io/api/admissionregistration/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/mcm-driver/mcm-driver/extension/test/landscape"
	"github.com/mcm-driver/mcm-driver/pkg/tags"
	"github.com/mcm-driver/mcm-driver/pkg/tags/policyfile"
)

// crowdedSeed is a seed under a policy with the most overrides, of which each Shoot matches one.
type crowdedSeed struct {
	shoots []shoot
	// costCenters holds what each Shoot's override says.
	costCenters []string
}

func (c *crowdedSeed) policy() string {
	var text strings.Builder
	text.WriteString("enforced:\n  vm:\n    cost-center: ${costCenter}\nvariables:\n  costCenter: unassigned\noverrides:\n")
	add := func(match, costCenter string) {
		fmt.Fprintf(&text, "  - match:\n      %s\n    variables:\n      costCenter: %q\n", match, costCenter)
	}
	for i := range policyfile.MaxOverrides - len(c.shoots) {
		add(fmt.Sprintf(`project: [project-%04d, "lab-%04d-*"]`, i, i), fmt.Sprint(100_000+i))
	}
	for i, s := range c.shoots {
		add("shoot: "+s.Object.Name, c.costCenters[i])
	}
	return text.String()
}

// secrets returns each Shoot's policy Secret.
func (c *crowdedSeed) secrets(e *env) []corev1.Secret {
	var all corev1.SecretList
	e.must(world.Client.List(e.ctx, &all, client.MatchingFields{"metadata.name": tags.PolicySecret}))
	byNamespace := map[string]corev1.Secret{}
	for _, secret := range all.Items {
		byNamespace[secret.Namespace] = secret
	}
	var secrets []corev1.Secret
	for _, s := range c.shoots {
		secrets = append(secrets, byNamespace[s.Namespace])
	}
	return secrets
}

// push gives every nth Shoot a new cost center, and returns how long it takes until all Secrets are right.
func (c *crowdedSeed) push(e *env, nth int, costCenter string) time.Duration {
	for i := len(c.shoots) - 1; i >= 0; i -= nth {
		c.costCenters[i] = fmt.Sprint(costCenter, "-", i)
	}
	start := time.Now()
	e.must(world.Push(e.ctx, landscape.Values{"policy": c.policy()}))
	e.eventually(func() error {
		for i, secret := range c.secrets(e) {
			if !bytes.Contains(secret.Data[tags.PolicyKey], []byte("costCenter: "+c.costCenters[i]+"\n")) {
				// Listing without a pause would take the processor from the extension.
				time.Sleep(200 * time.Millisecond)
				return fmt.Errorf("%s lacks the cost center %s", c.shoots[i].Namespace, c.costCenters[i])
			}
		}
		return nil
	})
	return time.Since(start)
}

// BenchmarkOverrides has 250 Shoots and 5,000 overrides. It times edits of the policy, from the rendering of the charts
// to the last Secret, and calls over TLS to the admission's process.
func BenchmarkOverrides(b *testing.B) {
	const shoots = 250
	seed := &crowdedSeed{costCenters: make([]string, shoots)}
	for range shoots {
		s := newEnv(b).newShoot("aws", optIn(teamBlue))
		s.reconcile()
		s.Stop()
		seed.shoots = append(seed.shoots, s)
	}
	b.Cleanup(func() { e := newEnv(b); e.must(world.Push(e.ctx, nil)) })
	seed.push(newEnv(b), 1, "first")

	b.Run("EditOfAllShoots", func(b *testing.B) { seed.benchmarkEdit(b, 1) })
	b.Run("EditOfEveryTenthShoot", func(b *testing.B) { seed.benchmarkEdit(b, 10) })
	b.Run("Admission", seed.benchmarkAdmission)
}

func (c *crowdedSeed) benchmarkEdit(b *testing.B, nth int) {
	const limit = 30 * time.Second
	var slowest time.Duration
	var rewritten int
	for edits := 0; b.Loop(); edits++ {
		e := newEnv(b)
		before := c.secrets(e)
		slowest = max(slowest, c.push(e, nth, fmt.Sprintf("every%d-edit%d", nth, edits)))
		// The extension may not have come to all Shoots whose policy stays the same. A second edit queues up behind them.
		slowest = max(slowest, c.push(e, nth, fmt.Sprintf("every%d-again%d", nth, edits)))
		rewritten = 0
		for i, secret := range c.secrets(e) {
			if secret.ResourceVersion != before[i].ResourceVersion {
				rewritten++
			}
		}
		if want := len(c.shoots) / nth; rewritten != want {
			b.Errorf("%d Secrets were rewritten, and %d changed", rewritten, want)
		}
	}
	b.ReportMetric(0, "ns/op")
	b.ReportMetric(slowest.Seconds(), "seconds")
	b.ReportMetric(float64(rewritten), "rewritten")
	if slowest > limit {
		b.Errorf("an edit took %s, and the limit is %s", slowest, limit)
	}
}

func (c *crowdedSeed) benchmarkAdmission(b *testing.B) {
	const limit = 20 * time.Millisecond
	e := newEnv(b)
	garden := e.newAdmissionCaller()
	// The admission takes each of these edits only if it has found the Shoot's override.
	var reviews [][]byte
	for i, s := range c.shoots {
		reviews = append(reviews, e.reviewOfEdit(s.Object, annotate(tag+"cost-center", c.costCenters[i])))
	}
	e.eventually(func() error { return garden.admits(reviews[len(reviews)-1]) })
	if garden.admits(e.reviewOfEdit(c.shoots[0].Object, annotate(tag+"cost-center", "other"))) == nil {
		b.Fatal("the admission takes another cost center than the override's")
	}

	var times []time.Duration
	for b.Loop() {
		for range 8 {
			for _, review := range reviews {
				start := time.Now()
				e.must(garden.admits(review))
				times = append(times, time.Since(start))
			}
		}
	}
	reportLatency(b, times, limit)
}

func (e *env) newAdmissionCaller() caller {
	var all admissionregistrationv1.ValidatingWebhookConfigurationList
	e.must(world.Client.List(e.ctx, &all))
	i := slices.IndexFunc(all.Items, func(c admissionregistrationv1.ValidatingWebhookConfiguration) bool {
		return strings.HasSuffix(c.Name, "admission-shoot-mcm-driver")
	})
	if i < 0 {
		e.Fatal("the admission has not registered its webhook")
	}
	at, roots := all.Items[i].Webhooks[0].ClientConfig, x509.NewCertPool()
	roots.AppendCertsFromPEM(at.CABundle)
	transport := &http.Transport{TLSClientConfig: &tls.Config{RootCAs: roots}}
	e.Cleanup(transport.CloseIdleConnections)
	return caller{http: &http.Client{Transport: transport}, url: *at.URL}
}

func (e *env) reviewOfEdit(old *gardencorev1beta1.Shoot, edit shootEdit) []byte {
	edited := old.DeepCopy()
	edit(edited)
	review, err := json.Marshal(admissionv1.AdmissionReview{
		TypeMeta: metav1.TypeMeta{APIVersion: "admission.k8s.io/v1", Kind: "AdmissionReview"},
		Request: &admissionv1.AdmissionRequest{
			Operation: admissionv1.Update, Object: runtime.RawExtension{Object: edited}, OldObject: runtime.RawExtension{Object: old},
		},
	})
	e.must(err)
	return review
}

// admits fails unless the admission takes an edit without a warning.
func (c caller) admits(review []byte) error {
	response, err := c.http.Post(c.url, "application/json", bytes.NewReader(review))
	if err != nil {
		return err
	}
	defer response.Body.Close()
	var answer admissionv1.AdmissionReview
	if err := json.NewDecoder(response.Body).Decode(&answer); err != nil {
		return err
	}
	if !answer.Response.Allowed || len(answer.Response.Warnings) > 0 {
		return fmt.Errorf("the admission answered %v, with the warnings %q", answer.Response.Result, answer.Response.Warnings)
	}
	return nil
}
