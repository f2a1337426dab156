package router

import (
	"cmp"
	"context"
	"time"

	"github.com/gardener/machine-controller-manager/pkg/apis/machine/v1alpha1"
	"github.com/gardener/machine-controller-manager/pkg/util/provider/machinecodes/codes"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/mcm-driver/mcm-driver/pkg/driver"
	"github.com/mcm-driver/mcm-driver/pkg/driver/retag"
	"github.com/mcm-driver/mcm-driver/pkg/tags"
)

// These are how long one cloud request may wait for a rate limit. UpdateMachines waits long, because starting again
// would list all resources again. The caller of UpdateMachine gets no progress reports, so it is soon told to retry.
const passPatience, machinePatience = 2 * time.Minute, 5 * time.Second

// UpdateMachine runs a pass for one machine.
func (r *Router) UpdateMachine(ctx context.Context, req *driver.UpdateMachineRequest) (*driver.UpdateMachineResponse, error) {
	return routeMachine(r, "update_machine", req.Machine, req.MachineClass, req.Secret, func(p driver.Provider) (resp *driver.UpdateMachineResponse, _ error) {
		m := req.Machine
		job := retag.Job{Secret: req.Secret.Data, DryRun: req.DryRun, LedgerOnly: req.LedgerOnly, Contended: req.Contended}
		err := r.addTo(&job, p, &driver.UpdateMachinesRequest{Secret: req.Secret, Policy: req.Policy, Settings: req.Settings}, driver.Pool{
			MachineClass: req.MachineClass, Labels: m.Spec.NodeTemplateSpec.Labels, Annotations: m.Spec.NodeTemplateSpec.Annotations,
			Machines: []driver.Member{{
				Name: m.Name, UID: string(m.UID), ProviderID: m.Spec.ProviderID, Paused: m.Annotations[tags.SyncAnnotation] != "",
				Ledger: m.Annotations[tags.LedgerAnnotation], SettingsLedger: m.Annotations[tags.SettingsLedgerAnnotation], Cleared: req.Cleared,
			}},
		}, machinePatience)
		if err != nil {
			return nil, err
		}
		if err := r.reconciler.Run(ctx, job, func(result driver.Result) { resp = result.UpdateMachineResponse }); err != nil {
			return nil, err
		}
		return resp, nil
	})
}

// UpdateMachines reconciles the tags, or the settings, of machines that share a Secret.
func (r *Router) UpdateMachines(ctx context.Context, req *driver.UpdateMachinesRequest, report func(driver.Result)) error {
	return r.passOverMachines(ctx, req, retag.Job{DryRun: req.DryRun}, report)
}

// InspectMachines reports the tags on each resource, or the fields that differ. It makes the same reads as UpdateMachines, and no writes.
func (r *Router) InspectMachines(ctx context.Context, req *driver.UpdateMachinesRequest, report func(driver.Result)) error {
	return r.passOverMachines(ctx, req, retag.Job{DryRun: true, Inspect: true}, report)
}

func (r *Router) passOverMachines(ctx context.Context, req *driver.UpdateMachinesRequest, job retag.Job, report func(driver.Result)) error {
	if err := checkPass(req); err != nil {
		return err
	}
	job.Secret = req.Secret.Data
	start, providers := time.Now(), sets.New[string]()
	for _, requested := range req.Pools {
		p, err := r.providerOf(requested.MachineClass, req.Secret)
		if err == nil {
			err = r.addTo(&job, p, req, requested, passPatience)
		}
		if err != nil {
			rejected := driver.Unusable(requested.MachineClass, redacted(err, req.Secret))
			rejected.AboutSettings = req.Settings
			for _, member := range requested.Machines {
				report(driver.Result{Subject: member.Name, UpdateMachineResponse: rejected})
			}
			continue
		}
		providers.Insert(requested.MachineClass.Provider)
	}
	err := r.reconciler.Run(ctx, job, report)
	for provider := range providers {
		countCall(provider, "update_machine", start, err)
	}
	return err
}

func checkPass(req *driver.UpdateMachinesRequest) error {
	if req.Secret == nil {
		return driver.Errorf(codes.InvalidArgument, "the request lacks its Secret")
	}
	names := sets.New[string]()
	for _, pool := range req.Pools {
		for _, member := range pool.Machines {
			if member.Name == "" || names.Has(member.Name) {
				return driver.Errorf(codes.InvalidArgument, "the machine name %s is empty or repeated", tags.Quote(member.Name))
			}
			names.Insert(member.Name)
		}
	}
	return nil
}

// addTo adds one of a request's pools to a job.
func (r *Router) addTo(job *retag.Job, p driver.Provider, req *driver.UpdateMachinesRequest, pool driver.Pool, patience time.Duration) error {
	if req.Settings {
		compiled, err := compileSettings(p, pool, req.Secret, req.Policy, patience, job.Inspect)
		if err == nil {
			job.SettingsPools = append(job.SettingsPools, compiled)
		}
		return err
	}
	compiled, err := r.compile(p, pool, req.Secret, req.Policy, patience)
	if err == nil {
		job.Pools = append(job.Pools, compiled)
	}
	return err
}

// compile turns a class, a template and the policy into a plan, and opens the account. It does not call the cloud.
func (r *Router) compile(p driver.Provider, pool driver.Pool, secret *corev1.Secret, policy *tags.Policy, patience time.Duration) (*retag.Pool, error) {
	facts := r.factsOf(p, pool.MachineClass)
	account, err := p.Account(pool.MachineClass, secret, patience)
	if err := cmp.Or(facts.err, err); err != nil {
		return nil, err
	}
	request := tags.Read(pool.Labels, pool.Annotations)
	plan := tags.NewPlan(p.Rules(), request, facts.tags, r.operator(policy, pool.MachineClass))
	return &retag.Pool{
		Class: pool.MachineClass, Plan: func(string) *tags.Plan { return plan }, Account: account,
		Paused: request.Paused, Warnings: facts.warnings, Members: pool.Machines,
	}, nil
}

func (r *Router) operator(policy *tags.Policy, class *v1alpha1.MachineClass) tags.Operator {
	return tags.Operator{Policy: policy, Namespace: class.Namespace, AllowNetwork: r.allowNetwork}
}

// classFacts is what a providerSpec says about tags.
type classFacts struct {
	tags     tags.Class
	warnings []string
	// err says that the tags cannot be read.
	err error
}

func (r *Router) factsOf(p driver.Provider, class *v1alpha1.MachineClass) *classFacts {
	spec := class.ProviderSpec.Raw
	key := [2]string{class.Provider, string(spec)}
	if known, ok := r.classes.Get(key); ok {
		return known.(*classFacts)
	}
	facts, refusal := &classFacts{}, p.CheckSpec(spec)
	var err error
	if facts.tags, err = p.Rules().ReadClass(spec); err != nil {
		// Each provider has its own error code for a spec that does not decode, so its error is preferred.
		facts.err = cmp.Or(refusal, driver.Errorf(codes.InvalidArgument, "providerSpec: %v", err))
	}
	if refusal != nil {
		facts.tags.Refusal = driver.AsError(refusal).Message
	}
	for _, field := range p.UnknownFields(spec) {
		facts.warnings = append(facts.warnings, "the unknown field "+tags.Quote(field)+" is ignored")
	}
	r.classes.Add(key, facts)
	return facts
}
