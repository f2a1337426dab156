package aws_test

import (
	"fmt"
	"slices"
	"strings"
	"testing"

	sdk "github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/credentials"
	"github.com/aws/aws-sdk-go-v2/service/ec2"
	"github.com/gardener/machine-controller-manager/pkg/apis/machine/v1alpha1"

	"github.com/mcm-driver/mcm-driver/pkg/driver"
	"github.com/mcm-driver/mcm-driver/pkg/settings"
	"github.com/mcm-driver/mcm-driver/pkg/tags"
	"github.com/mcm-driver/mcm-driver/test/sim/awssim"
)

// follow stands for the annotation follow-class in a list of settings.
const follow = "follow-class=true"

// newSettingsAccount has a class on which all settings fit, runs on the fake clock, and fails if a VM is disrupted.
func newSettingsAccount(t *testing.T, entries ...string) *account {
	a := newAccount(t)
	a.class.ProviderSpec.Raw = a.cloud.SettingsSpec(cluster, entries...)
	a.world.SetClock(a.clock.Now)
	t.Cleanup(func() { equal(t, "disruptions", a.world.Disruptions(), nil) })
	return a
}

// otherClient makes the calls that the provider never does.
func (c *caller) otherClient(endpoint string) *ec2.Client {
	return ec2.New(ec2.Options{
		Region: awssim.Region, BaseEndpoint: &endpoint, Retryer: sdk.NopRetryer{},
		Credentials: credentials.NewStaticCredentialsProvider(string(c.secret.Data["accessKeyID"]), string(c.secret.Data["secretAccessKey"]), ""),
	})
}

// edit replaces the first occurrence of some text in the providerSpec.
func (c *caller) edit(from, to string) {
	c.Helper()
	if !strings.Contains(string(c.class.ProviderSpec.Raw), from) {
		c.Fatalf("the providerSpec lacks %s", from)
	}
	c.class.ProviderSpec.Raw = []byte(strings.Replace(string(c.class.ProviderSpec.Raw), from, to, 1))
}

// valuesIn reads a list such as "root-disk-iops=4000 http-tokens=required".
func valuesIn(list string) map[string]string {
	values := map[string]string{}
	for entry := range strings.FieldsSeq(list) {
		name, value, _ := strings.Cut(entry, "=")
		values[name] = value
	}
	return values
}

func annotationsFor(list string) map[string]string {
	annotations := map[string]string{}
	for name, value := range valuesIn(list) {
		annotations[strings.Replace(tags.SettingPrefix+name, tags.SettingPrefix+"follow-class", tags.FollowClassAnnotation, 1)] = value
	}
	return annotations
}

func asking(name, list string) *v1alpha1.Machine {
	m := machine(name)
	m.Spec.NodeTemplateSpec.Annotations = annotationsFor(list)
	return m
}

// applyAll makes one pass over the machines' settings, as if all had passed their trial.
func (c *caller) applyAll(list string, machines ...*v1alpha1.Machine) map[string]*driver.UpdateMachineResponse {
	c.Helper()
	return c.applyOnly(settings.AllItems, list, machines...)
}

func (c *caller) applyOnly(cleared settings.Item, list string, machines ...*v1alpha1.Machine) map[string]*driver.UpdateMachineResponse {
	c.Helper()
	results := map[string]*driver.UpdateMachineResponse{}
	for again := true; again; {
		pool := driver.Pool{MachineClass: c.class, Annotations: annotationsFor(list)}
		for _, m := range machines {
			pool.Machines = append(pool.Machines, driver.Member{
				Name: m.Name, UID: string(m.UID), ProviderID: m.Spec.ProviderID,
				SettingsLedger: m.Annotations[tags.SettingsLedgerAnnotation], Cleared: []settings.Item{cleared},
			})
		}
		req := &driver.UpdateMachinesRequest{Secret: c.secret, Pools: []driver.Pool{pool}, Settings: true}
		c.must(c.driver.UpdateMachines(c.Context(), req, func(r driver.Result) { results[r.Subject] = r.UpdateMachineResponse }))
		again = false
		for _, m := range machines {
			if resp := results[m.Name]; resp.Ledger != "" {
				m.Annotations[tags.SettingsLedgerAnnotation], again = resp.Ledger, again || resp.Reason == driver.LedgerNeeded
			}
		}
	}
	return results
}

func (c *caller) apply(m *v1alpha1.Machine, list string) *driver.UpdateMachineResponse {
	c.Helper()
	return c.applyAll(list, m)[m.Name]
}

// settle makes the pass that writes, and the one that confirms.
func (c *caller) settle(m *v1alpha1.Machine, list string) *driver.UpdateMachineResponse {
	c.Helper()
	c.apply(m, list)
	return c.apply(m, list)
}

// view is one read of a machine by the provider alone, which remembers no earlier request.
type view struct {
	*caller
	account driver.SettingsAccount
	subject driver.SettingsSubject
	driver.SettingsReading
}

func (c *caller) view(m *v1alpha1.Machine, list string, unsettled bool) *view {
	c.Helper()
	request := settings.Read("AWS", nil, annotationsFor(list), nil)
	spec, err := c.provider.EffectiveSpec(c.class.ProviderSpec.Raw, request.Values)
	c.must(err)
	v := &view{caller: c, subject: driver.SettingsSubject{Subject: c.subject(m), Wants: settings.NewPlan(request, spec).Wants, Unsettled: unsettled}}
	v.subject.Class = c.class.DeepCopy()
	v.subject.Class.ProviderSpec.Raw = spec.Raw
	v.account, err = c.provider.SettingsAccount(v.subject.Class, c.secret, patience)
	c.must(err)
	v.SettingsReading = v.account.ReadSettings(c.Context(), []driver.SettingsSubject{v.subject})[0]
	return v
}

// differences lists the fields that are not known to be as wanted.
func (v *view) differences() (fields []string) {
	v.Helper()
	v.must(v.Err)
	for i, have := range v.Haves {
		if want := v.subject.Wants[i]; have.Value != want.Value || have.Changing || have.Err != nil {
			fields = append(fields, want.String())
		}
	}
	return fields
}

// send makes the request of the first field that differs, with any further writes.
func (v *view) send(also ...settings.Write) (done bool, err error) {
	v.Helper()
	change := driver.SettingsChange{Subject: v.subject.Subject}
	first := v.differences()[0]
	change.Call = v.Haves[slices.IndexFunc(v.subject.Wants, func(w settings.Want) bool { return w.String() == first })].Call
	for i, have := range v.Haves {
		if want := v.subject.Wants[i]; have.Call == change.Call {
			change.Writes = append(change.Writes, settings.Write{Want: want, Old: have.Value, Differs: have.Value != want.Value})
		}
	}
	change.Writes = append(change.Writes, also...)
	return v.account.ChangeSettings(v.Context(), change)
}

// accepted lists the changes that the cloud has taken.
func (a *account) accepted() (changes []string) {
	for _, change := range a.world.SettingChanges() {
		changes = append(changes, strings.TrimSpace(change.Action+" "+change.Values))
	}
	return changes
}

// calls returns how often each action was called since the last time.
func (a *account) calls() map[string]int {
	counts := map[string]int{}
	for call, n := range a.world.Counts().Calls {
		counts[call.Action] += n
	}
	a.world.ResetCounts()
	return counts
}

func (a *account) wantSettings(name, list string) {
	a.Helper()
	for setting, value := range valuesIn(list) {
		equal(a.T, fmt.Sprint(setting, " of ", name), a.cloud.Setting(name, setting), value)
	}
}
