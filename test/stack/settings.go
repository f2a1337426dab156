package stack

import (
	"context"
	"fmt"
	"slices"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/mcm-driver/mcm-driver/internal/condition"
	"github.com/mcm-driver/mcm-driver/pkg/driver"
	"github.com/mcm-driver/mcm-driver/pkg/settings"
	"github.com/mcm-driver/mcm-driver/pkg/tags"
	"github.com/mcm-driver/mcm-driver/pkg/tags/ledger"
)

// WaitForSettings waits until the pool has its size and every Machine reports one of these reasons for the pool's current settings.
func (p *Pool) WaitForSettings(ctx context.Context, reasons ...driver.Reason) error {
	deployment, class, policy, err := p.request(ctx)
	if err != nil {
		return err
	}
	template := deployment.Spec.Template.Spec.NodeTemplateSpec
	digest := settings.Digest(class.Provider, template.Labels, template.Annotations, settings.ClassDigest(class.ProviderSpec.Raw), policy)
	return Wait(ctx, func() error {
		members := p.Members()
		if len(members) != int(deployment.Spec.Replicas) {
			return fmt.Errorf("the pool has %d machines, want %d", len(members), deployment.Spec.Replicas)
		}
		for _, machine := range members {
			want := condition.Request{Settings: true, Digest: digest, Revision: ledger.RevisionOf(machine.Annotations[tags.SettingsLedgerAnnotation])}
			c := condition.OfType(condition.SettingsType, machine.Status.Conditions)
			if machine.DeletionTimestamp != nil || !slices.Contains(reasons, driver.Reason(c.Reason)) || condition.RequestOf(c) != want {
				return fmt.Errorf("%s reports %q: %s; want one of %s %s", machine.Name, c.Reason, c.Message, reasons, want)
			}
		}
		return nil
	})
}

// SetSetting gives the pool a setting, or takes it away if the value is empty.
func (p *Pool) SetSetting(ctx context.Context, name, value string) error {
	return p.Edit(ctx, func(t *Template) {
		if metav1.SetMetaDataAnnotation(&t.ObjectMeta, tags.SettingPrefix+name, value); value == "" {
			delete(t.Annotations, tags.SettingPrefix+name)
		}
	})
}
