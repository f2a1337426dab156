package fleet

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"slices"
	"strings"

	"github.com/gardener/machine-controller-manager/pkg/apis/machine/v1alpha1"
	"github.com/gardener/machine-controller-manager/pkg/util/provider/machinecodes/codes"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/mcm-driver/mcm-driver/pkg/driver"
	"github.com/mcm-driver/mcm-driver/pkg/tags"
)

// VolumeAccount is one set of credentials, with the classes that use it.
type VolumeAccount struct {
	Account
	Secret  *corev1.Secret
	Classes []*v1alpha1.MachineClass
}

// VolumeAccounts returns the accounts of all the namespace's classes, in the order of the classes' names.
func (r *Resolver) VolumeAccounts() (accounts []VolumeAccount) {
	objects, _ := r.classes.List(labels.Everything())
	slices.SortFunc(objects, func(a, b *v1alpha1.MachineClass) int { return strings.Compare(a.Name, b.Name) })
	for _, object := range objects {
		class := r.Class(object.Name)
		if class.Object == nil {
			continue
		}
		i := slices.IndexFunc(accounts, func(a VolumeAccount) bool { return a.Account == class.Account })
		if i < 0 {
			i, accounts = len(accounts), append(accounts, VolumeAccount{Account: class.Account, Secret: class.Secret})
		}
		accounts[i].Classes = append(accounts[i].Classes, class.Object)
	}
	return accounts
}

// VolumePass takes volumes to the driver.
type VolumePass struct {
	// Call is the driver's UpdateVolumes.
	Call     func(context.Context, *driver.UpdateVolumesRequest, func(driver.Result)) error
	Accounts []VolumeAccount
	// Policy must not be nil.
	Policy *tags.Policy
	DryRun bool
}

// Run looks for the volumes in one account after another. It reports exactly one result for each volume, besides
// the notices that are InProgress, even if a call fails or the context ends. foundIn is the zero Account for a
// volume that was found in none.
func (p VolumePass) Run(ctx context.Context, volumes []Volume, report func(result driver.Result, foundIn Account)) {
	search, left := make(driver.VolumeSearch, len(volumes)), make([]driver.PersistentVolume, len(volumes))
	for i, v := range volumes {
		left[i] = v.ForDriver()
		search.Add(v.Object.Name)
		if len(p.Accounts) == 0 {
			search.Found(driver.Result{Subject: v.Object.Name, UpdateMachineResponse: &driver.UpdateMachineResponse{
				Reason: driver.CloudError, Message: "the namespace has no MachineClass, so there are no credentials to reach the volume with",
			}})
		}
	}
	for i, account := range p.Accounts {
		unsent := slices.DeleteFunc(left, func(v driver.PersistentVolume) bool { return !search.Lacks(v.Name) })
		// A pass can take minutes, so what has been sent is kept only if another account may need it.
		if left = nil; i < len(p.Accounts)-1 {
			left = unsent
		}
		for len(unsent) > 0 {
			req := &driver.UpdateVolumesRequest{Secret: account.Secret, Classes: account.Classes, Policy: p.Policy, DryRun: p.DryRun}
			req.Volumes, unsent = cutRequest(unsent)
			p.call(ctx, req, func(result driver.Result) {
				if search.Found(result) {
					report(result, account.Account)
				}
			})
		}
	}
	search.End(func(result driver.Result) { report(result, Account{}) })
}

// call makes a result of the error for each volume that the driver did not answer for.
func (p VolumePass) call(ctx context.Context, req *driver.UpdateVolumesRequest, report func(driver.Result)) {
	unanswered := make(sets.Set[string], len(req.Volumes))
	for _, volume := range req.Volumes {
		unanswered.Insert(volume.Name)
	}
	err := p.Call(ctx, req, func(result driver.Result) {
		if !result.InProgress {
			unanswered.Delete(result.Subject)
		}
		report(result)
	})
	failure := driver.AsError(cmp.Or(err, errors.New("the driver left this volume out of its answer")))
	resp := &driver.UpdateMachineResponse{Reason: driver.CloudError, Message: failure.Message, Transient: failure.Code != codes.Unimplemented}
	for name := range unanswered {
		report(driver.Result{Subject: name, UpdateMachineResponse: resp})
	}
}

// cutRequest returns as many volumes as fit in one request, which is at least one, and the rest.
func cutRequest(volumes []driver.PersistentVolume) (fitting, rest []driver.PersistentVolume) {
	bytes := 0
	for i, volume := range volumes {
		if bytes += sizeOf(volume); bytes > maxRequestBytes && i > 0 {
			return volumes[:i], volumes[i:]
		}
	}
	return volumes, nil
}

// ForDriver returns the volume as a request holds it.
func (v Volume) ForDriver() driver.PersistentVolume {
	return driver.PersistentVolume{Name: v.Object.Name, UID: string(v.Object.UID), Source: sourceOf(v.Object), Ledger: v.Ledger, Claim: v.Claim}
}

// sourceOf leaves out a CSI volume's attributes and Secrets, which do not say where the volume is, and would be a
// large part of a pass's memory.
func sourceOf(pv *corev1.PersistentVolume) *corev1.PersistentVolumeSource {
	if csi := pv.Spec.CSI; csi != nil {
		return &corev1.PersistentVolumeSource{CSI: &corev1.CSIPersistentVolumeSource{Driver: csi.Driver, VolumeHandle: csi.VolumeHandle}}
	}
	return &pv.Spec.PersistentVolumeSource
}

// sizeOf is no less than a volume takes in a gRPC message.
func sizeOf(v driver.PersistentVolume) int {
	const framing = 32
	// A source is a plain struct, which always encodes.
	source, _ := json.Marshal(v.Source)
	size := framing + len(v.Name) + len(v.UID) + len(source) + len(v.Ledger) + len(v.Claim.Namespace) + len(v.Claim.Name)
	for key, value := range v.Claim.Annotations {
		size += framing + len(key) + len(value)
	}
	return size
}
