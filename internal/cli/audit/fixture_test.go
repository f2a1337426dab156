package audit

import (
	"encoding/json"
	"fmt"
	"maps"
	"net/http"
	"net/http/httptest"
	"path"
	"slices"
	"strings"
	"testing"

	"github.com/gardener/machine-controller-manager/pkg/apis/machine/v1alpha1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/rest"

	"github.com/mcm-driver/mcm-driver/internal/cluster"
	"github.com/mcm-driver/mcm-driver/internal/require"
	"github.com/mcm-driver/mcm-driver/pkg/driver"
	"github.com/mcm-driver/mcm-driver/pkg/driver/router"
	"github.com/mcm-driver/mcm-driver/pkg/providers/aws"
	"github.com/mcm-driver/mcm-driver/pkg/providers/azure"
	"github.com/mcm-driver/mcm-driver/pkg/providers/gcp"
	"github.com/mcm-driver/mcm-driver/pkg/tags"
	"github.com/mcm-driver/mcm-driver/test/sim"
	"github.com/mcm-driver/mcm-driver/test/sim/gcpsim"
	"github.com/mcm-driver/mcm-driver/test/sim/simulators"
)

// The other cluster's name starts with this one's.
const ours, theirs = "shoot--it--a", "shoot--it--a-2"

const volumePolicy = "enforced: {volume: {cost-center: '4711'}}"

// shoot is one namespace of a control cluster that is also its target, and its cloud account. The API server is a stand-in
// that lists what the fields hold.
type shoot struct {
	*testing.T
	cloudName string
	cloud     sim.Cloud
	world     *sim.World
	client    *cluster.Client
	target    cluster.Target

	// pool is part of the names of new VMs.
	pool     string
	policy   string
	classes  []v1alpha1.MachineClass
	machines []v1alpha1.Machine
	volumes  []corev1.PersistentVolume
	claims   []corev1.PersistentVolumeClaim
	serial   int
}

func onEveryCloud(t *testing.T, test func(*shoot)) {
	for _, name := range simulators.Names {
		t.Run(name, func(t *testing.T) { test(newShoot(t, name, 1)) })
	}
}

func newShoot(t *testing.T, cloudName string, seed uint64) *shoot {
	s := &shoot{T: t, cloudName: cloudName, pool: "web", world: sim.NewSeededWorld(seed)}
	s.world.ScaleQuotas(1e6)
	s.cloud = simulators.NewIn(cloudName, s.world)
	t.Cleanup(s.cloud.Close)
	server := httptest.NewServer(s)
	t.Cleanup(server.Close)
	s.client = s.clientOf(server.URL)
	s.target.Client = s.client
	s.addClass("web", s.cloud.Provider(), s.cloud.Spec(ours, nil))
	return s
}

func (s *shoot) must(err error) {
	s.Helper()
	if err != nil {
		s.Fatal(err)
	}
}

func (s *shoot) clientOf(url string) *cluster.Client {
	client, err := cluster.New(&rest.Config{Host: url, QPS: -1})
	s.must(err)
	return client
}

func (s *shoot) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	secret := func(data map[string][]byte) corev1.Secret {
		return corev1.Secret{ObjectMeta: metav1.ObjectMeta{Namespace: ours, Name: path.Base(r.URL.Path)}, Data: data}
	}
	list := func(items any) any { return map[string]any{"items": items} }
	bodies := map[string]any{
		"machines": list(s.machines), "machineclasses": list(s.classes), "credentials": secret(s.cloud.Secret()),
		"persistentvolumes": list(s.volumes), "persistentvolumeclaims": list(s.claims),
	}
	if s.policy != "" {
		bodies[tags.PolicySecret] = secret(map[string][]byte{tags.PolicyKey: []byte(s.policy)})
	}
	body, ok := bodies[path.Base(r.URL.Path)]
	if !ok {
		http.NotFound(w, r)
		return
	}
	w.Header().Set("Content-Type", "application/json")
	if err := json.NewEncoder(w).Encode(body); err != nil {
		s.Error(err)
	}
}

func (s *shoot) addClass(name, provider string, spec []byte) {
	class := v1alpha1.MachineClass{ObjectMeta: metav1.ObjectMeta{Namespace: ours, Name: name}, Provider: provider}
	class.ProviderSpec.Raw, class.SecretRef = spec, &corev1.SecretReference{Namespace: ours, Name: "credentials"}
	s.classes = append(s.classes, class)
}

// addVM makes a VM without a Machine, and returns its name.
func (s *shoot) addVM(cluster string) (name, providerID string) {
	s.serial++
	name = fmt.Sprintf("%s-%s-%04d", cluster, s.pool, s.serial)
	providerID, _ = s.cloud.AddUpstreamVM(name, s.cloud.Spec(cluster, nil))
	return name, providerID
}

// addMachine returns the Machine, which may be changed until the next one is added.
func (s *shoot) addMachine() *v1alpha1.Machine {
	m := v1alpha1.Machine{}
	m.Name, m.Spec.ProviderID = s.addVM(ours)
	m.Namespace, m.Spec.Class.Name, m.Spec.NodeTemplateSpec.Labels = ours, "web", map[string]string{tags.PoolLabel: "web"}
	s.machines = append(s.machines, m)
	return &s.machines[len(s.machines)-1]
}

// leaveDisk makes a machine's disk that has outlived its VM.
func (s *shoot) leaveDisk(cluster string) (id string) {
	name, _ := s.addVM(cluster)
	id = s.world.Resources(name)[2].ID
	if google, ok := s.cloud.(*gcpsim.Server); ok {
		google.DetachDisk(name, path.Base(id))
	} else {
		s.cloud.AttachExistingVolume(id, "")
	}
	s.cloud.RemoveVM(name)
	return id
}

// volumeName returns a new name of Gardener's form.
func (s *shoot) volumeName(cluster string) string {
	s.serial++
	return fmt.Sprintf("pv-%s-%08x-0000-4000-8000-000000000000", cluster, s.serial)
}

// bind adds a PersistentVolume and its claim, which has the same name.
func (s *shoot) bind(name string, source corev1.PersistentVolumeSource) *corev1.PersistentVolume {
	s.claims = append(s.claims, corev1.PersistentVolumeClaim{
		ObjectMeta: metav1.ObjectMeta{Namespace: "shop", Name: name}, Spec: corev1.PersistentVolumeClaimSpec{VolumeName: name},
	})
	s.volumes = append(s.volumes, corev1.PersistentVolume{
		ObjectMeta: metav1.ObjectMeta{Name: name, UID: types.UID(fmt.Sprintf("uid-%d", len(s.volumes)))},
		Spec: corev1.PersistentVolumeSpec{
			PersistentVolumeSource: source, PersistentVolumeReclaimPolicy: corev1.PersistentVolumeReclaimRetain,
			ClaimRef: &corev1.ObjectReference{Namespace: "shop", Name: name},
		},
	})
	return &s.volumes[len(s.volumes)-1]
}

// addVolume makes a bound volume of the cluster.
func (s *shoot) addVolume() (id, name string) {
	name = s.volumeName(ours)
	id, source := s.cloud.AddVolume(sim.Volume{Name: name, Cluster: ours})
	s.bind(name, source)
	return id, name
}

func (s *shoot) setTag(id, key, value string) {
	s.world.EditTags(id, func(tags map[string]string) { tags[key] = value })
}

func (s *shoot) tagAll(key, value string) {
	for _, r := range s.world.All() {
		s.setTag(r.ID, key, value)
	}
}

// newRouter returns a driver that remembers nothing, as a command's does.
func (s *shoot) newRouter() (*router.Router, *tags.Rules) {
	options := s.cloud.Options()
	options.QuotaShare = 1e6
	provider := map[string]driver.Provider{"aws": aws.New(options), "azure": azure.New(options), "gcp": gcp.New(options)}[s.cloudName]
	return router.New(nil, provider), provider.Rules()
}

func (s *shoot) readFleet() *cluster.Fleet {
	f, err := s.client.ReadFleet(s.Context(), ours, nil)
	s.must(err)
	return f
}

// outcome is one audit.
type outcome struct {
	*Namespace
	Summary
	options Options
}

// audit holds the audit to writing nothing.
func (s *shoot) audit(o Options, required ...string) outcome {
	s.Helper()
	var err error
	o.Require, err = require.Parse(required)
	s.must(err)
	inspector, rules := s.newRouter()
	auditor := Auditor{
		Options: o, Inspector: inspector, Clouds: []*tags.Rules{rules}, ReadShoot: s.client.ReadShoot,
		Target: func(string) (cluster.Target, error) { return s.target, nil },
	}
	s.world.ResetCounts()
	result := outcome{Namespace: auditor.Run(s.Context(), s.readFleet()), options: o}
	if counts := s.world.Counts(); counts.Of() != counts.Of(sim.Read, sim.Login) {
		s.Errorf("the audit did more than read: %v", counts.Calls)
	}
	_, result.Summary = result.print(s, "table")
	return result
}

func (o outcome) print(s *shoot, format string) (string, Summary) {
	var out strings.Builder
	report := NewReport(format, o.options, &out, &strings.Builder{})
	report.Add(o.Namespace)
	summary, err := report.Close()
	s.must(err)
	return out.String(), summary
}

// want checks the exit code that the command would give, and the table's words.
func (s *shoot) want(o outcome, code int, mentions ...string) {
	s.Helper()
	got := 0
	if !o.Summary.Complete {
		got = 2
	} else if o.HasFindings() {
		got = 1
	}
	table, _ := o.print(s, "table")
	lacks := func(mention string) bool { return !strings.Contains(strings.Join(strings.Fields(table), " "), mention) }
	if got != code || slices.ContainsFunc(mentions, lacks) {
		s.Fatalf("the exit code is %d, want %d and %q:\n%s", got, code, mentions, table)
	}
}

// verdicts returns, by label, whether each listed resource complies. No resource may have two rows.
func (s *shoot) verdicts(o outcome) map[string]bool {
	s.Helper()
	verdicts := map[string]bool{}
	for row := range o.resourceRows(nil) {
		if row.Resource == "" {
			continue
		}
		name := label(row.Kind == string(tags.Instance), row.Resource)
		if _, twice := verdicts[name]; twice {
			s.Errorf("%s is listed twice", name)
		}
		verdicts[name] = row.Complies
	}
	return verdicts
}

// label is the same for a row and for the simulator's resource. On GCP a VM and its boot disk share their name.
func label(isVM bool, id string) string {
	if isVM {
		return "VM " + path.Base(id)
	}
	return path.Base(id)
}

// wantVerdicts takes the labels of the resources that must be listed.
func (s *shoot) wantVerdicts(o outcome, want map[string]bool) {
	s.Helper()
	got := s.verdicts(o)
	if maps.Equal(got, want) {
		return
	}
	for name, complies := range want {
		if verdict, listed := got[name]; !listed || verdict != complies {
			s.Errorf("%s: listed: %t, complies: %t, want it listed with %t", name, listed, verdict, complies)
		}
		delete(got, name)
	}
	table, _ := o.print(s, "table")
	s.Fatalf("wrongly listed: %v\n%s", got, table)
}
