package azure

import (
	"context"
	"errors"
	"net/http"
	"sync"
	"time"

	"github.com/Azure/azure-sdk-for-go/sdk/azcore/policy"
	"github.com/Azure/azure-sdk-for-go/sdk/azcore/runtime"
	"github.com/Azure/azure-sdk-for-go/sdk/resourcemanager/resources/armresources/v3"
	"golang.org/x/sync/semaphore"

	"github.com/mcm-driver/mcm-driver/pkg/driver"
	"github.com/mcm-driver/mcm-driver/pkg/providers/azure/azuretags"
)

// refusalMemory is how long the Tags API is left alone after it refused the credentials.
const refusalMemory = 30 * time.Minute

var errNoTagsRight = errors.New("the credentials lack " + tagsWrite)

func (r *resources) updateTags(ctx context.Context, change driver.Change) error {
	if len(change.Set) > 0 {
		_, err := r.sendTags(ctx, change.Resource, armresources.TagsPatchOperationMerge, change.Set)
		return err
	}
	// A delete may match on the value too, so it must send the present one.
	found, err := r.current(ctx, change.Resource)
	if err != nil {
		return err
	}
	doomed := map[string]string{}
	for _, key := range change.Remove {
		if spelling, text, ok := azuretags.Rules.Lookup(found.tags, key); ok {
			doomed[spelling] = text
		}
	}
	if len(doomed) == 0 {
		return nil
	}
	after, err := r.sendTags(ctx, change.Resource, armresources.TagsPatchOperationDelete, doomed)
	for key, sent := range doomed {
		// A reply can lag and show the value that was sent. Another value means that the delete missed.
		if _, text, ok := azuretags.Rules.Lookup(after, key); ok && text != sent {
			return errors.New("another writer changed a tag while it was being removed")
		}
	}
	return err
}

// sendTags returns the tags that the reply shows, if it shows any.
func (r *resources) sendTags(ctx context.Context, resource driver.Resource, operation armresources.TagsPatchOperation, tags map[string]string) (map[string]string, error) {
	write := tagsUpdate(resource.Kind)
	var poller *runtime.Poller[armresources.TagsClientUpdateAtScopeResponse]
	var reply *http.Response
	f := call(write.service, func() (err error) {
		poller, err = r.tags.BeginUpdateAtScope(policy.WithCaptureResponse(ctx, &reply), r.path(r.group, resource.Kind, resource.Name),
			armresources.TagsPatchResource{Operation: &operation, Properties: &armresources.Tags{Tags: toSDK(tags)}}, nil)
		return err
	})
	switch {
	case f != nil && f.unauthorized():
		return nil, errNoTagsRight
	case f != nil:
		return nil, r.explainWrite(resource, write, f)
	}
	r.tagsRight.note(granted)
	if !poller.Done() {
		return nil, settle(ctx, r.tagScope, write, poller, reply)
	}
	result, err := poller.Result(ctx)
	if err != nil {
		return nil, r.explain(write, asFailure(err))
	}
	return fromSDK(value(result.Properties).Tags), nil
}

// tagsRight is what is known about one set of credentials and the Tags API.
type tagsRight struct {
	// trial lets one call find out while the others wait, so that a fleet costs one refused write.
	trial *semaphore.Weighted

	mu      sync.Mutex
	verdict verdict
	since   time.Time
}

type verdict int

const (
	untried verdict = iota
	granted
	refused
)

func newTagsRight() *tagsRight {
	return &tagsRight{trial: semaphore.NewWeighted(1)}
}

func (t *tagsRight) note(v verdict) {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.verdict, t.since = v, time.Now()
}

func (t *tagsRight) known() verdict {
	t.mu.Lock()
	defer t.mu.Unlock()
	if t.verdict == refused && time.Since(t.since) > refusalMemory {
		return untried
	}
	return t.verdict
}

func (t *tagsRight) missing() bool {
	return t.known() == refused
}

// use runs a write through the Tags API, or returns errNoTagsRight.
func (t *tagsRight) use(ctx context.Context, write func() error) error {
	if t.known() == untried {
		if err := t.trial.Acquire(ctx, 1); err != nil {
			return err
		}
		if t.known() == untried {
			defer t.trial.Release(1)
		} else {
			t.trial.Release(1)
		}
	}
	if t.missing() {
		return errNoTagsRight
	}
	err := write()
	if errors.Is(err, errNoTagsRight) {
		t.note(refused)
	} else if fault := driver.AsFault(err); fault != nil && fault.MayBeAboutKeys() {
		// Azure checks the right before it looks at the tags.
		t.note(granted)
	}
	return err
}
