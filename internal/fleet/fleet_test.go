package fleet_test

import (
	"fmt"
	"strings"
	"testing"

	"github.com/gardener/machine-controller-manager/pkg/apis/machine/v1alpha1"
	machinelisters "github.com/gardener/machine-controller-manager/pkg/client/listers/machine/v1alpha1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	corelisters "k8s.io/client-go/listers/core/v1"
	"k8s.io/client-go/tools/cache"

	"github.com/mcm-driver/mcm-driver/internal/fleet"
	"github.com/mcm-driver/mcm-driver/pkg/driver"
	"github.com/mcm-driver/mcm-driver/pkg/tags"
)

const namespace, teamKey = "machines", tags.VMDomainPrefix + "team"

type fixture struct {
	*fleet.Resolver
	t                *testing.T
	classes, secrets cache.Indexer
}

// newFixture has the classes a and b in one account, as Gardener makes them per zone, and far in another.
func newFixture(t *testing.T) *fixture {
	indexers := cache.Indexers{cache.NamespaceIndex: cache.MetaNamespaceIndexFunc}
	f := &fixture{t: t, classes: cache.NewIndexer(cache.MetaNamespaceKeyFunc, indexers), secrets: cache.NewIndexer(cache.MetaNamespaceKeyFunc, indexers)}
	f.Resolver = fleet.NewResolver(namespace, machinelisters.NewMachineClassLister(f.classes), corelisters.NewSecretLister(f.secrets))
	f.setSecret("main", "key", "1")
	f.setSecret("other", "key", "2")
	for class, account := range map[string]string{"a": "main", "b": "main", "far": "other"} {
		f.setSecret(class, driver.UserDataKey, "script of "+class)
		f.setClass(class, account, "{}")
	}
	return f
}

func (f *fixture) setSecret(name, key, value string) {
	secret := &corev1.Secret{ObjectMeta: metav1.ObjectMeta{Namespace: namespace, Name: name}, Data: map[string][]byte{key: []byte(value)}}
	if err := f.secrets.Add(secret); err != nil {
		f.t.Fatal(err)
	}
}

func (f *fixture) setClass(name, account, spec string) {
	class := &v1alpha1.MachineClass{
		ObjectMeta:           metav1.ObjectMeta{Namespace: namespace, Name: name},
		SecretRef:            &corev1.SecretReference{Namespace: namespace, Name: name},
		CredentialsSecretRef: &corev1.SecretReference{Namespace: namespace, Name: account},
	}
	class.ProviderSpec.Raw = []byte(spec)
	if err := f.classes.Add(class); err != nil {
		f.t.Fatal(err)
	}
}

func machine(name, class, team string) *v1alpha1.Machine {
	m := &v1alpha1.Machine{ObjectMeta: metav1.ObjectMeta{Name: name, Annotations: map[string]string{}}}
	m.Spec.Class.Name, m.Spec.ProviderID = class, "cloud:///"+name
	m.Spec.NodeTemplateSpec.Annotations = map[string]string{teamKey: team, "unrelated": name}
	return m
}

func (f *fixture) member(m *v1alpha1.Machine, ledger string) fleet.Member {
	return fleet.Member{Machine: m, Input: f.Input(m), Ledger: ledger}
}

func TestAnInputChangesOnlyWithWhatTagsDependOn(t *testing.T) {
	type M = *v1alpha1.Machine
	for name, c := range map[string]struct {
		change        func(*fixture, M)
		input, digest bool
	}{
		"another annotation": {func(_ *fixture, m M) { m.Spec.NodeTemplateSpec.Annotations["x"] = "1" }, false, false},
		"the ledger":         {func(_ *fixture, m M) { m.Annotations[tags.LedgerAnnotation] = "{}" }, false, false},
		"the user data":      {func(f *fixture, _ M) { f.setSecret("a", driver.UserDataKey, "new") }, false, false},
		"the providerID":     {func(_ *fixture, m M) { m.Spec.ProviderID = "new" }, true, false},
		"a pause":            {func(_ *fixture, m M) { m.Annotations[tags.SyncAnnotation] = tags.PausedValue }, true, false},
		"the credentials":    {func(f *fixture, _ M) { f.setSecret("main", "key", "new") }, true, false},
		"the class's region": {func(f *fixture, _ M) { f.setClass("a", "main", `{"region":"x"}`) }, true, false},
		"the class's tags":   {func(f *fixture, _ M) { f.setClass("a", "main", `{"tags":{"x":"1"}}`) }, true, true},
		"a tag":              {func(_ *fixture, m M) { m.Spec.NodeTemplateSpec.Annotations[teamKey] = "red" }, true, true},
	} {
		t.Run(name, func(t *testing.T) {
			f, m := newFixture(t), machine("m", "a", "blue")
			before := f.Input(m)
			c.change(f, m)
			if refreshed := f.Refresh("a"); refreshed == f.Current(before) {
				t.Errorf("Refresh and Current both say %v", refreshed)
			}
			if after := f.Input(m); (after != before) != c.input || (after.Digest != before.Digest) != c.digest {
				t.Errorf("the input changed: %v; the digest changed: %v", after != before, after.Digest != before.Digest)
			}
		})
	}
}

func TestAClassAndItsSecretMayComeLate(t *testing.T) {
	f, m := newFixture(t), machine("m", "late", "blue")
	if class := f.Input(m).Class; class.Object != nil || class.Name != "late" {
		t.Errorf("got %+v", class)
	}
	f.setClass("late", "later", "{}")
	if !f.Refresh("late") || f.Input(m).Class.Object == nil || len(f.Input(m).Class.Secret.Data) > 0 {
		t.Errorf("got %+v", f.Input(m).Class)
	}
	f.setSecret("late", "key", "loses")
	f.setSecret("later", "key", "wins")
	if got := fmt.Sprint(f.ClassesOf("later")); got != "[late]" {
		t.Errorf("the Secret is used by %s", got)
	}
	if !f.Refresh("late") || string(f.Input(m).Class.Secret.Data["key"]) != "wins" {
		t.Errorf("got %q", f.Input(m).Class.Secret.Data)
	}
}

func TestRequestsGoByAccountAndPoolsByClassAndTemplate(t *testing.T) {
	f := newFixture(t)
	var members []fleet.Member
	for i, classAndTeam := range [][2]string{{"a", "blue"}, {"far", "blue"}, {"b", "blue"}, {"a", "red"}, {"a", "blue"}} {
		members = append(members, f.member(machine(fmt.Sprint(i), classAndTeam[0], classAndTeam[1]), ""))
	}
	var got strings.Builder
	for _, req := range fleet.Requests(members) {
		fmt.Fprintf(&got, "\n%s:", req.Secret.Data)
		for _, pool := range req.Pools {
			fmt.Fprintf(&got, " %s/%s/%d=", pool.MachineClass.Name, pool.Annotations[teamKey], len(pool.Annotations))
			for _, member := range pool.Machines {
				got.WriteString(member.Name)
			}
		}
	}
	if want := "\nmap[key:1]: a/blue/1=04 b/blue/1=2 a/red/1=3\nmap[key:2]: far/blue/1=1"; got.String() != want {
		t.Errorf("got %s\nwant %s", &got, want)
	}
}

func TestLargeLedgersAreSplitOverRequests(t *testing.T) {
	f, record := newFixture(t), strings.Repeat("x", 200<<10)
	var members []fleet.Member
	for i := range 100 {
		members = append(members, f.member(machine(fmt.Sprint(i), "a", "blue"), record))
	}
	var sizes []int
	for _, req := range fleet.Requests(members) {
		sizes = append(sizes, len(req.Pools[0].Machines))
	}
	if fmt.Sprint(sizes) != "[41 41 18]" {
		t.Errorf("got requests of %v machines", sizes)
	}
}

func TestARequestCarriesTheGivenLedgerAndThePause(t *testing.T) {
	m := machine("m", "a", "blue")
	m.Annotations = map[string]string{tags.LedgerAnnotation: "stored", tags.SyncAnnotation: "yes"}
	req := newFixture(t).member(m, "newer").Request()
	if got := req.Machine; got.Annotations[tags.LedgerAnnotation] != "newer" || got.Annotations[tags.SyncAnnotation] != tags.PausedValue ||
		got.Spec.ProviderID != m.Spec.ProviderID || got.Spec.NodeTemplateSpec.Annotations[teamKey] != "blue" {
		t.Errorf("got %+v", got)
	}
}
