package conformance

import (
	"context"
	"errors"
	"fmt"

	"github.com/mcm-driver/mcm-driver/pkg/driver"
	"github.com/mcm-driver/mcm-driver/pkg/tags"
	"github.com/mcm-driver/mcm-driver/pkg/tags/policyfile"
)

// optionalChecks are about features that a driver may lack. It then passes if its answer says so.
var optionalChecks = []check{
	{"a tag for the VM alone is on no other resource", instanceKind},
	{"an enforced tag wins over a paused pool", enforcedTag},
}

func instanceKind(ctx context.Context, m *machine) error {
	if err := m.launchWith(ctx, kv{keyA: "1"}); err != nil {
		return err
	}
	m.object.Spec.NodeTemplateSpec.Annotations = kv{tags.Instance.DomainPrefix() + keyA: "1"}
	return m.eventually(ctx, func() error {
		resp, err := m.try(ctx, request{})
		if err != nil {
			return err
		}
		m.store(resp)
		// A driver that knows no kinds must refuse the entry, and a refused entry holds back removals.
		if resp.Reason == driver.InvalidTag {
			return m.carries(ctx, kv{keyA: "1"})
		}
		if resp.Reason != driver.Synced {
			return fmt.Errorf("the driver answered %s (%q), want Synced, or InvalidTag if it knows no kinds", resp.Reason, resp.Message)
		}
		return m.hasOnOneResource(ctx, keyA)
	})
}

// hasOnOneResource counts resources, because their names do not show which of them is the VM.
func (m *machine) hasOnOneResource(ctx context.Context, key string) error {
	probing := m.withProviderID(m.object.Spec.ProviderID)
	probing.ask(kv{key: probe})
	resp, err := probing.call(ctx, request{DryRun: true})
	if err != nil {
		return err
	}
	var holders []string
	for _, c := range resp.Changes {
		if c.Key == key && c.Old != nil {
			holders = append(holders, c.Resource)
		}
	}
	if len(holders) != 1 {
		return fmt.Errorf("by a dry run, %s is on %q, want it on the VM alone", key, holders)
	}
	return nil
}

func enforcedTag(ctx context.Context, m *machine) error {
	if err := m.launchWith(ctx, kv{keyA: "1"}); err != nil {
		return err
	}
	empty, enforced := policyfile.Read("{}"), kv{keyA: "2"}
	m.policy = empty
	if refuses, err := m.refusesPolicies(ctx); refuses || err != nil {
		return err
	}
	for _, step := range []struct {
		what   string
		policy *tags.Policy
		pool   kv
		reason driver.Reason
		want   kv
	}{
		{"enforces another value", policyfile.Read(tags.PolicySpec{Enforced: tags.KindTags{VM: enforced}}.Marshal()), kv{keyA: "1"}, driver.PolicyDenied, enforced},
		{"cannot be read", policyfile.Read("no-such-field: {}"), nil, driver.PolicyInvalid, enforced},
		{"is missing", nil, nil, driver.Synced, enforced},
		{"is empty", empty, nil, driver.Synced, nil},
	} {
		m.ask(step.pool)
		m.policy, m.object.Spec.NodeTemplateSpec.Annotations[tags.SyncAnnotation] = step.policy, tags.PausedValue
		_, err := m.settle(ctx, request{}, step.reason)
		// Under any other policy, the dry run that reads the tags would leave the enforced key out.
		m.policy = empty
		if err = errors.Join(err, m.carries(ctx, step.want)); err != nil {
			return fmt.Errorf("while the policy %s: %w", step.what, err)
		}
	}
	return nil
}

// refusesPolicies reports whether the driver answers a request that has a policy with a lasting CloudError, as one
// must that cannot follow policies.
func (m *machine) refusesPolicies(ctx context.Context) (refuses bool, err error) {
	err = m.eventually(ctx, func() error {
		resp, err := m.try(ctx, request{})
		if err != nil {
			return err
		}
		m.store(resp)
		if refuses = resp.Reason == driver.CloudError; resp.Transient {
			return fmt.Errorf("the driver answered %s (%q), want a lasting answer", resp.Reason, resp.Message)
		}
		return nil
	})
	return refuses, err
}
