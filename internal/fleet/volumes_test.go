package fleet_test

import (
	"context"
	"fmt"
	"strings"
	"testing"

	"github.com/gardener/machine-controller-manager/pkg/apis/machine/v1alpha1"
	corev1 "k8s.io/api/core/v1"

	"github.com/mcm-driver/mcm-driver/internal/fleet"
	"github.com/mcm-driver/mcm-driver/pkg/driver"
	"github.com/mcm-driver/mcm-driver/pkg/driver/rpc"
	"github.com/mcm-driver/mcm-driver/pkg/tags"
	"github.com/mcm-driver/mcm-driver/pkg/tags/policyfile"
)

const volumePolicy = "enforced: {volume: {cost: '1'}}\nclaimKeys: [team]\n"

func boundVolume(name string, annotations map[string]string) (*corev1.PersistentVolume, *corev1.PersistentVolumeClaim) {
	pv, claim := &corev1.PersistentVolume{}, &corev1.PersistentVolumeClaim{}
	claim.Namespace, claim.Name, claim.UID, claim.Annotations, claim.Spec.VolumeName = "shop", name, "claim-uid", annotations, name
	pv.Name, pv.UID, pv.Spec.ClaimRef = name, "volume-uid", &corev1.ObjectReference{Namespace: "shop", Name: name, UID: claim.UID}
	pv.Spec.CSI = &corev1.CSIPersistentVolumeSource{Driver: "csi.example.com", VolumeHandle: name}
	return pv, claim
}

func TestAVolumesStatusIsCurrentOnlyForItsClaimPolicyLedgerAndObject(t *testing.T) {
	type input struct {
		pv                *corev1.PersistentVolume
		claim             *corev1.PersistentVolumeClaim
		namespace, policy string
	}
	const team, ledger = "volume.tag.provider.gardener.cloud/team", `{"version":2,"revision":3}`
	for name, c := range map[string]struct {
		change  func(*input)
		current bool
	}{
		"nothing":              {func(*input) {}, true},
		"another annotation":   {func(in *input) { in.claim.Annotations["note"] = "x" }, true},
		"the machines' tags":   {func(in *input) { in.policy += "defaults: {vm: {a: b}}" }, true},
		"a pause":              {func(in *input) { in.policy += "paused: true" }, true},
		"the claim's tag":      {func(in *input) { in.claim.Annotations[team] = "red" }, false},
		"the volumes' tags":    {func(in *input) { in.policy += "defaults: {volume: {a: b}}" }, false},
		"ignored":              {func(in *input) { in.policy += "ignored: [team]" }, false},
		"a variable":           {func(in *input) { in.policy += "variables: {a: b}" }, false},
		"claimKeys":            {func(in *input) { in.policy = strings.Replace(in.policy, "team", "app", 1) }, false},
		"an unreadable policy": {func(in *input) { in.policy += "oops" }, false},
		"the ledger":           {func(in *input) { in.pv.Annotations[tags.LedgerAnnotation] = `{"version":2,"revision":5}` }, false},
		"the object":           {func(in *input) { in.pv.UID = "restored" }, false},
		"the namespace":        {func(in *input) { in.namespace = "other" }, false},
		"a bare reason":        {func(in *input) { in.pv.Annotations[tags.StatusAnnotation] = "Synced" }, false},
	} {
		in := input{namespace: "machines", policy: volumePolicy}
		in.pv, in.claim = boundVolume("pv", map[string]string{team: "blue"})
		volume := func() fleet.Volume {
			v, _ := fleet.NewVolumeScope(in.namespace, policyfile.Read(in.policy)).Volume(in.pv, in.claim)
			return v
		}
		// A claim's author chooses parts of the message.
		message := "a\nb (namespace x, uid y) (revision 9) (tags 00000000-00000000)" + strings.Repeat("c", 5000)
		stored := volume().NewStatus(driver.Synced, message, ledger).String()
		in.pv.Annotations = map[string]string{tags.LedgerAnnotation: ledger, tags.StatusAnnotation: stored}
		c.change(&in)
		status, current := volume().Status()
		if current != c.current || current && (status.Reason != driver.Synced || !strings.HasPrefix(stored, "Synced: "+status.Message) || len(stored) > 2200) {
			t.Errorf("after a change of %s, %.100v is current: %t", name, status, current)
		}
	}
}

// volumeEcho answers for each volume with the number of its claim's annotations.
type volumeEcho struct {
	driver.Driver
}

func (volumeEcho) UpdateVolumes(_ context.Context, req *driver.UpdateVolumesRequest, report func(driver.Result)) error {
	for _, v := range req.Volumes {
		report(driver.Result{Subject: v.Name, UpdateMachineResponse: &driver.UpdateMachineResponse{
			Reason: driver.Synced, Message: fmt.Sprint(v.Source.CSI.VolumeHandle, " ", v.Claim.Namespace, " ", len(v.Claim.Annotations)),
		}})
	}
	return nil
}

func passOver(t *testing.T, d driver.Driver, volumes []fleet.Volume, accounts ...string) map[string]driver.Result {
	client, err := rpc.InMemory(d)
	if err != nil {
		t.Fatal(err)
	}
	defer client.Close()
	pass := fleet.VolumePass{Call: client.UpdateVolumes, Policy: policyfile.Read(volumePolicy)}
	for _, name := range accounts {
		pass.Accounts = append(pass.Accounts, fleet.VolumeAccount{
			Secret: &corev1.Secret{Data: map[string][]byte{name: []byte("key")}}, Classes: []*v1alpha1.MachineClass{{}},
		})
	}
	results := map[string]driver.Result{}
	pass.Run(t.Context(), volumes, func(result driver.Result, _ fleet.Account) { results[result.Subject] = result })
	return results
}

func TestClaimsWithHugeAnnotationsStayWithinTheMessageLimit(t *testing.T) {
	// Kubernetes allows an object 256 KiB of annotations.
	annotations := map[string]string{tags.Volume.DomainPrefix() + "team": strings.Repeat("x", 255<<10), "note": "not sent"}
	scope := fleet.NewVolumeScope("machines", policyfile.Read(volumePolicy))
	var volumes []fleet.Volume
	for i := range rpc.MaxMessageBytes>>18 + 5 {
		v, _ := scope.Volume(boundVolume(fmt.Sprint("pv-", i), annotations))
		volumes = append(volumes, v)
	}
	results := passOver(t, volumeEcho{}, volumes, "own")
	for _, v := range volumes {
		if got := results[v.Object.Name]; got.UpdateMachineResponse == nil || got.Message != v.Object.Name+" shop 1" {
			t.Fatalf("%s got %+v", v.Object.Name, got.UpdateMachineResponse)
		}
	}
}

func TestADriverWithoutVolumesIsALastingFault(t *testing.T) {
	v, _ := fleet.NewVolumeScope("machines", policyfile.Read(volumePolicy)).Volume(boundVolume("pv", nil))
	got := passOver(t, struct{ driver.Driver }{}, []fleet.Volume{v}, "own")["pv"]
	if got.Reason != driver.CloudError || got.Transient || !strings.Contains(got.Message, "cannot tag volumes") {
		t.Errorf("got %+v", got.UpdateMachineResponse)
	}
}

// twoClouds has no block storage like the volume's with the credentials "other", and lacks the volume with any others.
type twoClouds struct {
	driver.Driver
}

func (twoClouds) UpdateVolumes(_ context.Context, req *driver.UpdateVolumesRequest, report func(driver.Result)) error {
	answer := &driver.UpdateMachineResponse{Reason: driver.VolumeNotFound}
	if req.Secret.Data["other"] != nil {
		answer = &driver.UpdateMachineResponse{Reason: driver.NotOurs, OtherStorage: true, Message: "in words of its own"}
	}
	report(driver.Result{Subject: req.Volumes[0].Name, UpdateMachineResponse: answer})
	return nil
}

func TestAnotherCloudsAnswerDoesNotHideThatAVolumeIsMissing(t *testing.T) {
	v, _ := fleet.NewVolumeScope("machines", policyfile.Read(volumePolicy)).Volume(boundVolume("pv", nil))
	for _, accounts := range [][]string{{"own", "other"}, {"other", "own"}} {
		if got := passOver(t, twoClouds{}, []fleet.Volume{v}, accounts...)["pv"]; got.Reason != driver.VolumeNotFound {
			t.Errorf("with the accounts %v: got %+v", accounts, got.UpdateMachineResponse)
		}
	}
}
