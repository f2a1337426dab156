package tagsync

import (
	"context"
	"fmt"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/klog/v2"

	"github.com/mcm-driver/mcm-driver/internal/controller/trial"
)

// storeRetry is the wait after the trials could not be stored.
const storeRetry = 10 * time.Second

func (c *Controller) cachedTrials() string {
	secret, err := c.Secrets.Lister().Secrets(c.Namespace).Get(trial.Secret)
	if err != nil {
		return ""
	}
	return string(secret.Data[trial.Key])
}

// readTrials reads the Secret once. From then on this process is its only writer. One that cannot be read is not overwritten,
// since it may hold a halt.
func (c *Controller) readTrials() {
	if c.trials.pools != nil {
		return
	}
	var err error
	c.trials.stored = c.cachedTrials()
	if c.trials.pools, err = trial.Decode(c.trials.stored); err != nil {
		err = fmt.Errorf("the Secret %s cannot be read: %w; remove its key %s", trial.Secret, err, trial.Key)
	}
	c.noteTrialsProblem(err)
}

// trialsSecretChanged has a Secret that has lost its content written again, and one that could not be read tried again.
func (c *Controller) trialsSecretChanged() {
	if c.cachedTrials() == "" {
		c.trials.stored = ""
	}
	c.trials.notBefore = time.Time{}
	c.trials.nudge()
}

// storeTrials gives up the lock for its request. If that has failed, again is when to retry.
func (c *Controller) storeTrials(ctx context.Context) (again time.Duration) {
	t := &c.trials
	text := trial.Encode(t.pools)
	var onStored []func()
	for _, p := range t.pools {
		onStored = append(onStored, p.Storing())
	}
	// After a failure it is not known what the Secret holds.
	if text != t.stored || t.problem != "" {
		if wait := time.Until(t.notBefore); wait > 0 {
			return wait
		}
		// It is set first, since the Secret may be emptied again before the reply comes.
		t.stored = text
		c.mu.Unlock()
		err := c.writeTrials(ctx, text)
		c.mu.Lock()
		if c.noteTrialsProblem(err); err != nil {
			t.notBefore = time.Now().Add(storeRetry)
			return storeRetry
		}
	}
	for _, stored := range onStored {
		stored()
	}
	return 0
}

// writeTrials creates the Secret only if it is missing. The manifests of tags-only bring an empty one, so that its role need not allow that.
func (c *Controller) writeTrials(ctx context.Context, text string) error {
	ctx, cancel := context.WithTimeout(ctx, time.Minute)
	defer cancel()
	secret := &corev1.Secret{ObjectMeta: metav1.ObjectMeta{Name: trial.Secret}}
	if cached, err := c.Secrets.Lister().Secrets(c.Namespace).Get(trial.Secret); err == nil {
		secret = cached.DeepCopy()
	}
	secret.ResourceVersion, secret.Data = "", map[string][]byte{trial.Key: []byte(text)}
	_, err := c.SecretClient.Update(ctx, secret, metav1.UpdateOptions{})
	// With nothing to store, a missing permission is no reason to keep trying.
	if text == "" && (apierrors.IsNotFound(err) || apierrors.IsForbidden(err)) {
		return nil
	}
	if apierrors.IsNotFound(err) {
		secret.UID = ""
		_, err = c.SecretClient.Create(ctx, secret, metav1.CreateOptions{})
	}
	if err != nil {
		return fmt.Errorf("the Secret %s cannot be written: %w", trial.Secret, err)
	}
	return nil
}

// noteTrialsProblem keeps the first of several errors, so that the conditions are not rewritten with each.
func (c *Controller) noteTrialsProblem(err error) {
	if (err != nil) == (c.trials.problem != "") {
		return
	}
	if c.trials.problem = ""; err != nil {
		c.trials.problem = err.Error()
		klog.ErrorS(err, "No trial of settings can start")
	}
	for s := range c.settings.Subjects() {
		c.report(s.Name)
	}
}
