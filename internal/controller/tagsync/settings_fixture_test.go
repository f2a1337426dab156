package tagsync_test

import (
	"context"
	"maps"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/gardener/machine-controller-manager/pkg/apis/machine/v1alpha1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/mcm-driver/mcm-driver/internal/condition"
	"github.com/mcm-driver/mcm-driver/internal/controller/tagsync"
	"github.com/mcm-driver/mcm-driver/pkg/driver"
	"github.com/mcm-driver/mcm-driver/pkg/driver/router"
	"github.com/mcm-driver/mcm-driver/pkg/providers/aws/awstags"
	"github.com/mcm-driver/mcm-driver/pkg/settings"
	"github.com/mcm-driver/mcm-driver/pkg/tags"
	"github.com/mcm-driver/mcm-driver/test/fakecluster"
)

const (
	iops, hopLimit = "root-disk-iops", "http-hop-limit"
	trialPeriod    = 2 * time.Minute
)

// plainCloud is a provider on which each setting is a field and a request of its own.
type plainCloud struct {
	driver.Provider

	mu sync.Mutex
	// values is indexed by a machine's name, a space and a setting's.
	values         map[string]string
	reads, changes int
	// refuse, if set, gives the error for a change.
	refuse func(machine, setting string) error
}

func (*plainCloud) Rules() *tags.Rules     { return awstags.Rules }
func (*plainCloud) CheckSpec([]byte) error { return nil }
func (*plainCloud) Place() string          { return "here" }

func (*plainCloud) EffectiveSpec(raw []byte, values map[string]string) (*settings.Spec, error) {
	spec := &settings.Spec{Raw: raw}
	for _, name := range slices.Sorted(maps.Keys(values)) {
		spec.Wants = append(spec.Wants, settings.Want{Field: settings.Field{Path: name}, Value: values[name], Setting: name, Way: settings.InPlace})
	}
	return spec, nil
}

func (c *plainCloud) SettingsAccount(*v1alpha1.MachineClass, *corev1.Secret, time.Duration) (driver.SettingsAccount, error) {
	return c, nil
}

func (c *plainCloud) ReadSettings(_ context.Context, subjects []driver.SettingsSubject) (readings []driver.SettingsReading) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.reads++
	for _, s := range subjects {
		var reading driver.SettingsReading
		for _, want := range s.Wants {
			reading.Haves = append(reading.Haves, settings.Have{Value: c.values[s.Name+" "+want.Path], Call: settings.Call{API: want.Path, Resource: "VM " + s.Name}})
		}
		readings = append(readings, reading)
	}
	return readings
}

func (c *plainCloud) ChangeSettings(_ context.Context, change driver.SettingsChange) (bool, error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.changes++; c.refuse != nil && c.refuse(change.Name, change.API) != nil {
		return false, c.refuse(change.Name, change.API)
	}
	c.values[change.Name+" "+change.API] = change.Writes[0].Value
	return true, nil
}

// having names the machines that have a value.
func (c *plainCloud) having(setting, value string) (machines []string) {
	c.mu.Lock()
	defer c.mu.Unlock()
	for key, has := range c.values {
		if machine, ok := strings.CutSuffix(key, " "+setting); ok && has == value {
			machines = append(machines, machine)
		}
	}
	slices.Sort(machines)
	return machines
}

func (c *plainCloud) refusing(refuse func(machine, setting string) error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.refuse = refuse
}

// takeCalls returns the reads and the changes since the last time.
func (c *plainCloud) takeCalls() [2]int {
	c.mu.Lock()
	defer c.mu.Unlock()
	calls := [2]int{c.reads, c.changes}
	c.reads, c.changes = 0, 0
	return calls
}

// splitDriver leaves tags to the script, and settings to the real router.
type splitDriver struct {
	*scriptedDriver
	router *router.Router
}

func (d splitDriver) UpdateMachine(ctx context.Context, req *driver.UpdateMachineRequest) (*response, error) {
	if req.Settings {
		return d.router.UpdateMachine(ctx, req)
	}
	return d.scriptedDriver.UpdateMachine(ctx, req)
}

func (d splitDriver) UpdateMachines(ctx context.Context, req *driver.UpdateMachinesRequest, report func(driver.Result)) error {
	if req.Settings {
		return d.router.UpdateMachines(ctx, req, report)
	}
	return d.scriptedDriver.UpdateMachines(ctx, req, report)
}

// settingsFixture has a converged pool of three, which asks for no setting yet.
type settingsFixture struct {
	*fixture
	cloud *plainCloud
	pool  []string
}

func withSettings(t *testing.T, test func(*settingsFixture)) {
	scenario(t, func(plain *fixture) {
		f := &settingsFixture{fixture: plain, cloud: &plainCloud{values: map[string]string{}}, pool: []string{"web-0", "web-1", "web-2"}}
		f.addMachine("web-1")
		f.addMachine("web-2")
		f.converge(f.configure)
		test(f)
	})
}

func (f *settingsFixture) configure(c *tagsync.Config) {
	c.Driver, c.TrialPeriod = splitDriver{f.driver, router.New(nil, f.cloud)}, trialPeriod
	c.SecretClient = f.Core.CoreV1().Secrets(fakecluster.Namespace)
}

// ask gives the pool a setting, or takes it away, and lets a moment pass.
func (f *settingsFixture) ask(name, value string) {
	for _, machine := range f.pool {
		f.edit(machine, func(m *v1alpha1.Machine) {
			if m.Spec.NodeTemplateSpec.Annotations[tags.SettingPrefix+name] = value; value == "" {
				delete(m.Spec.NodeTemplateSpec.Annotations, tags.SettingPrefix+name)
			}
		})
	}
	advance(moment)
}

func (f *settingsFixture) setReady(node string, status corev1.ConditionStatus) {
	fakecluster.Edit(f.Cluster, node, func(n *corev1.Node) {
		i := slices.IndexFunc(n.Status.Conditions, func(c corev1.NodeCondition) bool { return c.Type == corev1.NodeReady })
		n.Status.Conditions[i].Status, n.Status.Conditions[i].LastTransitionTime = status, metav1.Now()
	})
	advance(moment)
}

func (f *settingsFixture) remove(machine string) {
	fakecluster.Delete[*v1alpha1.Machine](f.Cluster, machine)
	f.pool = slices.DeleteFunc(f.pool, func(name string) bool { return name == machine })
	advance(moment)
}

// wantReasons checks the condition of each of the pool's Machines and Nodes. "" stands for none.
func (f *settingsFixture) wantReasons(reasons ...driver.Reason) {
	f.t.Helper()
	var onMachines, onNodes []string
	for _, name := range f.pool {
		onMachines = append(onMachines, f.settingsOf(name).Reason)
		onNodes = append(onNodes, condition.OfType(condition.SettingsType, fakecluster.Get[*corev1.Node](f.Cluster, name).Status.Conditions).Reason)
	}
	f.equal("reasons on the Machines", onMachines, reasons)
	f.equal("reasons on the Nodes", onNodes, reasons)
}

func (f *settingsFixture) settingsOf(name string) corev1.NodeCondition {
	return condition.OfType(condition.SettingsType, f.machine(name).Status.Conditions)
}

func (f *settingsFixture) wantHaving(setting, value string, machines ...string) {
	f.t.Helper()
	f.equal("machines with "+setting+"="+value, f.cloud.having(setting, value), machines)
}

// wantWithheld checks what a launch would get in place of a value.
func (f *settingsFixture) wantWithheld(value string, instead map[string]string) {
	f.t.Helper()
	next := f.machine(f.pool[0]).DeepCopy()
	next.Name, next.Spec.ProviderID = "web-next", ""
	f.equal("withheld", f.controller.Withheld(next, map[string]string{iops: value}), instead)
}
