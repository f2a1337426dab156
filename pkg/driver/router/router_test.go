package router_test

import (
	"context"
	"errors"
	"maps"
	"slices"
	"strings"
	"testing"

	"github.com/gardener/machine-controller-manager/pkg/apis/machine/v1alpha1"
	mcm "github.com/gardener/machine-controller-manager/pkg/util/provider/driver"
	"github.com/gardener/machine-controller-manager/pkg/util/provider/machinecodes/codes"
	"github.com/gardener/machine-controller-manager/pkg/util/provider/metrics"
	"github.com/google/go-cmp/cmp"
	corev1 "k8s.io/api/core/v1"

	"github.com/mcm-driver/mcm-driver/pkg/driver"
	"github.com/mcm-driver/mcm-driver/pkg/driver/router"
	"github.com/mcm-driver/mcm-driver/pkg/providers/aws/awstags"
	"github.com/mcm-driver/mcm-driver/pkg/providers/gcp/gcptags"
	"github.com/mcm-driver/mcm-driver/pkg/tags"
)

type kv = map[string]string

// provider has one untagged VM, and answers each call with the next of errs.
type provider struct {
	rules    *tags.Rules
	errs     []error
	calls    int
	launches []kv
	writeErr error
	written  []driver.Change
}

func (p *provider) next() (err error) {
	if p.calls++; len(p.errs) > 0 {
		err, p.errs = p.errs[0], p.errs[1:]
	}
	return err
}

func (p *provider) Rules() *tags.Rules { return p.rules }

func (p *provider) CreateMachine(_ context.Context, _ *mcm.CreateMachineRequest, launch tags.Launch) (*mcm.CreateMachineResponse, error) {
	p.launches = append(p.launches, launch.Tags(nil))
	return &mcm.CreateMachineResponse{LastKnownState: "state"}, p.next()
}

func (p *provider) InitializeMachine(context.Context, *mcm.InitializeMachineRequest) (*mcm.InitializeMachineResponse, error) {
	return nil, p.next()
}

func (p *provider) DeleteMachine(context.Context, *mcm.DeleteMachineRequest) (*mcm.DeleteMachineResponse, error) {
	return nil, p.next()
}

func (p *provider) GetMachineStatus(context.Context, *mcm.GetMachineStatusRequest) (*mcm.GetMachineStatusResponse, error) {
	return nil, p.next()
}

func (p *provider) ListMachines(context.Context, *mcm.ListMachinesRequest) (*mcm.ListMachinesResponse, error) {
	return nil, p.next()
}

func (p *provider) VolumeID(spec *corev1.PersistentVolumeSpec) (string, bool) {
	return spec.CSI.VolumeHandle, spec.CSI.Driver == p.rules.Provider
}

func (p *provider) UnknownFields([]byte) []string { return []string{"providerSpec.novel"} }

func (p *provider) Resources(*v1alpha1.Machine, *v1alpha1.MachineClass, *corev1.Secret) (driver.Resources, error) {
	return p, p.next()
}

func (p *provider) Read(context.Context) (*driver.Inventory, error) {
	return &driver.Inventory{Resources: []driver.Resource{{Kind: driver.VM, Name: "vm"}}}, nil
}

func (p *provider) Write(_ context.Context, changes []driver.Change) []error {
	p.written = append(p.written, changes...)
	return slices.Repeat([]error{p.writeErr}, len(changes))
}

type request = driver.UpdateMachineRequest

const credential = "hush-0123456789"

func newRequest(pool kv) *request {
	r := &request{
		Machine:      &v1alpha1.Machine{},
		MachineClass: &v1alpha1.MachineClass{Provider: "AWS"},
		Secret:       &corev1.Secret{Data: map[string][]byte{"secretAccessKey": []byte(credential)}},
	}
	r.Machine.Name, r.Machine.Spec.ProviderID, r.Machine.Spec.NodeTemplateSpec.Labels = "m", "id", pool
	r.Machine.Annotations = kv{tags.RecordAnnotation: `{"vm":["tier"]}`}
	r.MachineClass.ProviderSpec.Raw = []byte(`{"tags": {"tier": "a"}}`)
	return r
}

func create(ctx context.Context, d driver.Driver, r *request) (*mcm.CreateMachineResponse, error) {
	return d.CreateMachine(ctx, &mcm.CreateMachineRequest{Machine: r.Machine, MachineClass: r.MachineClass, Secret: r.Secret})
}

func errorOf[Response any](_ Response, err error) error { return err }

// calls are keyed by their metric label.
var calls = map[string]func(context.Context, driver.Driver, *request) error{
	"create_machine": func(ctx context.Context, d driver.Driver, r *request) error { return errorOf(create(ctx, d, r)) },
	"update_machine": func(ctx context.Context, d driver.Driver, r *request) error { return errorOf(d.UpdateMachine(ctx, r)) },
	"initialize_machine": func(ctx context.Context, d driver.Driver, r *request) error {
		return errorOf(d.InitializeMachine(ctx, &mcm.InitializeMachineRequest{Machine: r.Machine, MachineClass: r.MachineClass, Secret: r.Secret}))
	},
	"delete_machine": func(ctx context.Context, d driver.Driver, r *request) error {
		return errorOf(d.DeleteMachine(ctx, &mcm.DeleteMachineRequest{Machine: r.Machine, MachineClass: r.MachineClass, Secret: r.Secret}))
	},
	"get_machine_status": func(ctx context.Context, d driver.Driver, r *request) error {
		return errorOf(d.GetMachineStatus(ctx, &mcm.GetMachineStatusRequest{Machine: r.Machine, MachineClass: r.MachineClass, Secret: r.Secret}))
	},
	"list_machine": func(ctx context.Context, d driver.Driver, r *request) error {
		return errorOf(d.ListMachines(ctx, &mcm.ListMachinesRequest{MachineClass: r.MachineClass, Secret: r.Secret}))
	},
}

func TestEachCallReachesItsProviderAndComesBackRedactedAndCounted(t *testing.T) {
	for name, call := range calls {
		t.Run(name, func(t *testing.T) {
			aws := &provider{rules: awstags.Rules, errs: []error{
				nil, driver.Errorf(codes.NotFound, "bad %s", credential), errors.New("bad " + credential), driver.Errorf(codes.Unimplemented, "bad %s", credential),
			}}
			gcp := &provider{rules: gcptags.Rules}
			r := router.New(nil, gcp, aws)
			if err := call(t.Context(), r, newRequest(nil)); err != nil || !metrics.DriverAPIRequestDuration.DeleteLabelValues("aws", name) {
				t.Errorf("the call was not timed, or failed: %v", err)
			}
			for _, want := range []codes.Code{codes.NotFound, codes.Internal, codes.Unimplemented} {
				if got := driver.AsError(call(t.Context(), r, newRequest(nil))); got.Code != want || got.Message != "bad <secretAccessKey>" {
					t.Errorf("got %v, want %v", got, want)
				}
			}
			for code, want := range map[string]bool{"5": true, "13": true, "12": false} {
				if metrics.DriverFailedAPIRequests.DeleteLabelValues("aws", name, code) != want {
					t.Errorf("code %s: counted should be %v", code, want)
				}
			}
			if gcp.calls > 0 {
				t.Error("the other provider was called")
			}
		})
	}
}

func TestIncompleteRequestsReachNoProvider(t *testing.T) {
	for _, c := range []struct {
		spoil func(*request)
		words string
	}{
		{func(r *request) { r.Machine = nil }, "no machine"},
		{func(r *request) { r.Machine.Name = "" }, "no machine"},
		{func(r *request) { r.MachineClass = nil }, "MachineClass"},
		{func(r *request) { r.Secret = nil }, "Secret"},
		{func(r *request) { r.MachineClass.Provider = "aws" }, `provider is "aws" and must be one of AWS, GCP`},
	} {
		for name, call := range calls {
			if name == "list_machine" && c.words == "no machine" {
				continue
			}
			p, req := &provider{rules: awstags.Rules}, newRequest(nil)
			c.spoil(req)
			err := call(t.Context(), router.New(nil, p, &provider{rules: gcptags.Rules}), req)
			if driver.CodeOf(err) != codes.InvalidArgument || !strings.Contains(err.Error(), c.words) || p.calls > 0 {
				t.Errorf("%s: got %v after %d calls, want %q", name, err, p.calls, c.words)
			}
		}
	}
}

func TestUnreadableClassTagsLaunchNothing(t *testing.T) {
	p, req := &provider{rules: awstags.Rules}, newRequest(nil)
	req.MachineClass.ProviderSpec.Raw = []byte(`{"tags": {"cost": 4711}}`)
	if _, err := create(t.Context(), router.New(nil, p), req); err == nil || !strings.Contains(err.Error(), "providerSpec.tags") || len(p.launches) > 0 {
		t.Errorf("got %v after the launches %v", err, p.launches)
	}
}

func TestARefusedLaunchIsRepeatedOnceWithTheClassesTags(t *testing.T) {
	refusal := &driver.Error{Code: codes.InvalidArgument, Message: "policy", TagRefusal: true}
	pool := kv{tags.VMDomainPrefix + "team": "blue", tags.VMDomainPrefix + "tier": "b"}
	full, bare := kv{"Name": "m", "team": "blue", "tier": "b"}, kv{"Name": "m", "tier": "a"}
	for name, c := range map[string]struct {
		pool     kv
		errs     []error
		launches []kv
		code     codes.Code
	}{
		"accepted":            {pool, nil, []kv{full}, codes.OK},
		"refused":             {pool, []error{refusal}, []kv{full, bare}, codes.OK},
		"refused twice":       {pool, []error{refusal, refusal}, []kv{full, bare}, codes.InvalidArgument},
		"nothing to take out": {nil, []error{refusal}, []kv{bare}, codes.InvalidArgument},
		"outcome unknown":     {pool, []error{driver.Errorf(codes.Unavailable, "timeout")}, []kv{full}, codes.Unavailable},
	} {
		t.Run(name, func(t *testing.T) {
			p := &provider{rules: awstags.Rules, errs: c.errs}
			resp, err := create(t.Context(), router.New(nil, p), newRequest(c.pool))
			if driver.CodeOf(err) != c.code || resp.LastKnownState != "state" || !cmp.Equal(p.launches, c.launches) {
				t.Errorf("got %+v, %v after the launches %v", resp, err, p.launches)
			}
		})
	}
}

func TestUpdateMachinePassesOnWhatTheRequestSays(t *testing.T) {
	for name, c := range map[string]struct {
		arrange func(*request)
		reason  driver.Reason
	}{
		"plain":            {func(*request) {}, driver.Synced},
		"no record":        {func(r *request) { r.Machine.Annotations = nil }, driver.RecordNeeded},
		"no VM":            {func(r *request) { r.Machine.Spec.ProviderID = "" }, driver.Pending},
		"dry run":          {func(r *request) { r.DryRun = true }, driver.Paused},
		"contended":        {func(r *request) { r.Contended = []string{"tier"} }, driver.Contended},
		"a paused pool":    {func(r *request) { r.Machine.Spec.NodeTemplateSpec.Annotations = kv{tags.SyncAnnotation: "paused"} }, driver.Paused},
		"a paused Machine": {func(r *request) { r.Machine.Annotations[tags.SyncAnnotation] = "paused" }, driver.Paused},
	} {
		t.Run(name, func(t *testing.T) {
			p, req := &provider{rules: awstags.Rules}, newRequest(nil)
			c.arrange(req)
			resp, err := router.New(nil, p).UpdateMachine(t.Context(), req)
			if err != nil || resp.Reason != c.reason || (len(p.written) > 0) != (c.reason == driver.Synced) {
				t.Fatalf("got %+v, %v after the writes %v", resp, err, p.written)
			}
			if want := []string{`the unknown field "providerSpec.novel" is ignored`}; !slices.Equal(resp.Warnings, want) {
				t.Errorf("warnings: %q", resp.Warnings)
			}
		})
	}
}

func TestOnlyAllowedNetworkTagsAreClaimed(t *testing.T) {
	req := newRequest(kv{tags.NetworkDomainPrefix + "web": "", tags.NetworkDomainPrefix + "ssh": ""})
	req.MachineClass.Provider, req.MachineClass.ProviderSpec.Raw, req.Machine.Annotations = "GCP", []byte("{}"), nil
	resp, err := router.New([]string{"w*"}, &provider{rules: gcptags.Rules}).UpdateMachine(t.Context(), req)
	if err != nil || resp.Record != `{"vm":[],"network":["web"]}` {
		t.Errorf("got %+v, %v", resp, err)
	}
}

func TestAConditionHoldsNoPartOfACredential(t *testing.T) {
	p, req := &provider{rules: awstags.Rules, writeErr: errors.New(strings.Repeat("x", 490) + credential)}, newRequest(nil)
	before := maps.Clone(req.Secret.Data)
	resp, err := router.New(nil, p).UpdateMachine(t.Context(), req)
	if err != nil || resp.Reason != driver.CloudError || strings.Contains(resp.Message, "hush") || !cmp.Equal(before, req.Secret.Data) {
		t.Errorf("got %+v, %v", resp, err)
	}
}

func TestGetVolumeIDsAsksEveryProvider(t *testing.T) {
	volume := func(cloud, id string) *corev1.PersistentVolumeSpec {
		spec := &corev1.PersistentVolumeSpec{}
		spec.CSI = &corev1.CSIPersistentVolumeSource{Driver: cloud, VolumeHandle: id}
		return spec
	}
	resp, err := router.New(nil, &provider{rules: awstags.Rules}, &provider{rules: gcptags.Rules}).GetVolumeIDs(t.Context(),
		&mcm.GetVolumeIDsRequest{PVSpecs: []*corev1.PersistentVolumeSpec{volume("GCP", "pd"), nil, volume("nfs", "share"), volume("AWS", "vol")}})
	if err != nil || !slices.Equal(resp.VolumeIDs, []string{"pd", "vol"}) {
		t.Errorf("got %+v, %v", resp, err)
	}
}
