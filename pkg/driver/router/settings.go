package router

import (
	"context"
	"time"

	"github.com/gardener/machine-controller-manager/pkg/apis/machine/v1alpha1"
	mcm "github.com/gardener/machine-controller-manager/pkg/util/provider/driver"
	"github.com/gardener/machine-controller-manager/pkg/util/provider/machinecodes/codes"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/klog/v2"

	"github.com/mcm-driver/mcm-driver/pkg/driver"
	"github.com/mcm-driver/mcm-driver/pkg/driver/retag"
	"github.com/mcm-driver/mcm-driver/pkg/settings"
	"github.com/mcm-driver/mcm-driver/pkg/tags"
)

// compileSettings is compile for settings. An inspection compares all fields, whether or not the pool follows its class.
func compileSettings(p driver.Provider, pool driver.Pool, secret *corev1.Secret, policy *tags.Policy, patience time.Duration, inspect bool) (*retag.SettingsPool, error) {
	changer, ok := p.(driver.SettingsProvider)
	if !ok {
		return nil, driver.Errorf(codes.InvalidArgument, "the provider %s has no settings", p.Rules().Provider)
	}
	request := settings.Read(pool.MachineClass.Provider, pool.Labels, pool.Annotations, policy)
	request.FollowClass = request.FollowClass || inspect
	class, plan, err := planSettings(changer, pool.MachineClass, request)
	if err != nil {
		return nil, err
	}
	// A class that has lost a field by a slip of the pen must not take it off running VMs.
	if err := p.CheckSpec(pool.MachineClass.ProviderSpec.Raw); err != nil && request.FollowClass {
		return nil, err
	}
	account, err := changer.SettingsAccount(class, secret, patience)
	if err != nil {
		return nil, err
	}
	return &retag.SettingsPool{Class: class, Plan: plan, Account: account, Paused: pool.Annotations[tags.SyncAnnotation] != "", Members: pool.Machines}, nil
}

// planSettings returns a class with its effective spec, and the plan.
func planSettings(p driver.SettingsProvider, class *v1alpha1.MachineClass, request settings.Request) (*v1alpha1.MachineClass, *settings.Plan, error) {
	plan, raw, err := request.Plan(func(values map[string]string) (*settings.Spec, error) {
		return p.EffectiveSpec(class.ProviderSpec.Raw, values)
	})
	if err != nil {
		return nil, nil, err
	}
	effective := *class
	effective.ProviderSpec.Raw = raw
	return &effective, plan, nil
}

// launchWithSettings launches with the effective spec. A setting that the cloud refuses must not stop the pool from scaling,
// so the launch is then repeated with fewer. The machine's first pass meets the refusal again, and reports it.
func launchWithSettings(ctx context.Context, p driver.Provider, req *mcm.CreateMachineRequest,
	launch func(*mcm.CreateMachineRequest) (*mcm.CreateMachineResponse, error)) (resp *mcm.CreateMachineResponse, err error) {
	template, provider := req.Machine.Spec.NodeTemplateSpec, req.MachineClass.Provider
	request := settings.Read(provider, template.Labels, template.Annotations, driver.PolicyOf(ctx))
	changer, ok := p.(driver.SettingsProvider)
	if !ok || len(request.Values) == 0 {
		return launch(req)
	}
	for _, values := range request.LaunchValues(provider, driver.WithheldIn(ctx)) {
		if err != nil {
			klog.InfoS("Launching with fewer settings, because the cloud may refuse one", "machine", req.Machine.Name, "settings", values, "refusal", redacted(err, req.Secret))
		}
		request.Values = values
		class, _, invalid := planSettings(changer, req.MachineClass, request)
		if invalid != nil {
			return nil, invalid
		}
		resp, err = launch(&mcm.CreateMachineRequest{Machine: req.Machine, MachineClass: class, Secret: req.Secret})
		if err == nil || !driver.AsError(err).SettingRefusal || ctx.Err() != nil {
			break
		}
	}
	return resp, err
}
