package router

import (
	"cmp"
	"context"
	"slices"

	"github.com/gardener/machine-controller-manager/pkg/util/provider/machinecodes/codes"

	"github.com/mcm-driver/mcm-driver/pkg/driver"
	"github.com/mcm-driver/mcm-driver/pkg/settings"
	"github.com/mcm-driver/mcm-driver/pkg/tags"
)

var _ driver.AccessChecker = (*Router)(nil)

// CheckAccess tests one set of credentials. All classes of the request must name the same provider. A class that cannot
// be used is reported as a read without an answer, and the others are tested all the same.
func (r *Router) CheckAccess(ctx context.Context, req driver.AccessRequest) (*driver.AccessReport, error) {
	if len(req.Pools) == 0 {
		return nil, driver.Errorf(codes.InvalidArgument, "the request has no pool")
	}
	provider, err := r.providerOf(req.Pools[0].MachineClass, req.Secret)
	if err != nil {
		return nil, err
	}
	checker, ok := provider.(driver.AccessProvider)
	if !ok {
		return nil, driver.Errorf(codes.Unimplemented, "the provider %s cannot test its permissions", provider.Rules().Provider)
	}
	check, added := checker.NewAccessCheck(req.Secret), false
	var unusable []driver.Read
	for _, pool := range req.Pools {
		err := r.addPool(check, provider, pool, req.Policy)
		name := "MachineClass " + tags.Quote(pool.MachineClass.Name)
		if err == nil {
			added = true
		} else if !slices.ContainsFunc(unusable, func(read driver.Read) bool { return read.Name == name }) {
			err = driver.Errorf(driver.CodeOf(err), "%s: %s", name, driver.AsError(err).Message)
			unusable = append(unusable, driver.Read{Name: name, Uses: []driver.Use{driver.ForLifecycle, driver.ForTagging}, Err: err})
		}
	}
	if !added {
		return nil, withoutCredentials(unusable[0].Err, req)
	}
	report, err := check.Run(ctx, r.accessVolumes(provider, req))
	if err != nil {
		return nil, withoutCredentials(err, req)
	}
	for i, p := range report.Permissions {
		report.Permissions[i].Detail, report.Permissions[i].Remedy = driver.Redact(p.Detail, req.Secret.Data), driver.Redact(p.Remedy, req.Secret.Data)
	}
	report.Reads = append(unusable, report.Reads...)
	for i, read := range report.Reads {
		report.Reads[i].Err = withoutCredentials(read.Err, req)
	}
	return report, nil
}

// addPool gives a check the plan by which a pool's machines are launched and tagged.
func (r *Router) addPool(check driver.AccessCheck, p driver.Provider, pool driver.Pool, policy *tags.Policy) error {
	class := pool.MachineClass
	facts := r.factsOf(p, class)
	if err := cmp.Or(facts.err, p.CheckSpec(class.ProviderSpec.Raw)); err != nil {
		return err
	}
	var inPlace []settings.Want
	if changer, ok := p.(driver.SettingsProvider); ok {
		effective, plan, err := planSettings(changer, class, settings.Read(class.Provider, pool.Labels, pool.Annotations, policy))
		if err != nil {
			return err
		}
		class, inPlace = effective, slices.DeleteFunc(plan.Wants, func(want settings.Want) bool { return want.Way != settings.InPlace })
	}
	planned := driver.AccessPool{
		Name: pool.Labels[tags.PoolLabel], Class: class, Settings: inPlace,
		Plan: tags.NewPlan(p.Rules(), tags.Read(pool.Labels, pool.Annotations), facts.tags, r.operator(policy, class)),
		// A role may limit the names of VMs, and a class's name usually starts as its machines' do.
		Next: pool.Machine(driver.Member{Name: class.Name + "-check"}),
	}
	for _, m := range pool.Machines {
		planned.Next.Name = m.Name + "-check"
		planned.Machines = append(planned.Machines, driver.Subject{Name: m.Name, ProviderID: m.ProviderID, Class: class})
	}
	return check.Add(planned)
}

func (r *Router) accessVolumes(p driver.Provider, req driver.AccessRequest) (volumes []driver.AccessVolume) {
	operator := r.operator(req.Policy, req.Pools[0].MachineClass)
	for _, v := range req.Volumes {
		volumes = append(volumes, driver.AccessVolume{
			Subject: v.Subject(),
			Tags: func() map[string]string {
				return tags.NewVolumePlan(p.Rules(), v.Claim, operator).Tags(tags.Volume, nil)
			},
		})
	}
	return volumes
}

// withoutCredentials keeps an error's reason, and takes out the credentials that the cloud's text may quote.
func withoutCredentials(err error, req driver.AccessRequest) error {
	if err == nil {
		return nil
	}
	failure := *driver.AsError(err)
	failure.Message = driver.Redact(failure.Message, req.Secret.Data)
	return &failure
}
