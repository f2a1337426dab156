package router

import (
	"context"
	"slices"
	"time"

	"github.com/gardener/machine-controller-manager/pkg/apis/machine/v1alpha1"
	"github.com/gardener/machine-controller-manager/pkg/util/provider/machinecodes/codes"
	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/mcm-driver/mcm-driver/pkg/driver"
	"github.com/mcm-driver/mcm-driver/pkg/driver/retag"
	"github.com/mcm-driver/mcm-driver/pkg/tags"
)

// volumePlace is where some classes would look for volumes. Nearly always, all classes have the same one.
type volumePlace struct {
	class    *v1alpha1.MachineClass
	provider driver.Provider
	account  driver.Account
}

// UpdateVolumes reconciles the tags of persistent volumes. It looks in one place after another, since a PersistentVolume
// does not say which class it belongs to.
func (r *Router) UpdateVolumes(ctx context.Context, req *driver.UpdateVolumesRequest, report func(driver.Result)) error {
	if err := checkVolumes(req); err != nil {
		return err
	}
	job := retag.Job{DryRun: req.DryRun, Secret: req.Secret.Data}
	search := make(driver.VolumeSearch, len(req.Volumes))
	for _, volume := range req.Volumes {
		search.Add(volume.Name)
	}
	for _, place := range r.volumePlaces(req, search) {
		job.Pools = []*retag.Pool{r.volumePool(place, req, search)}
		start := time.Now()
		err := r.reconciler.Run(ctx, job, func(result driver.Result) {
			if search.Found(result) {
				report(result)
			}
		})
		if countCall(place.class.Provider, "update_volumes", start, err); err != nil {
			return err
		}
	}
	search.End(report)
	return nil
}

func checkVolumes(req *driver.UpdateVolumesRequest) error {
	if req.Secret == nil || req.Policy == nil || len(req.Classes) == 0 {
		return driver.Errorf(codes.InvalidArgument, "the request lacks its Secret, its policy or a MachineClass")
	}
	names := sets.New[string]()
	for _, volume := range req.Volumes {
		if volume.Name == "" || volume.Source == nil || names.Has(volume.Name) {
			return driver.Errorf(codes.InvalidArgument, "the volume %s has no name or no source, or is repeated", tags.Quote(volume.Name))
		}
		names.Insert(volume.Name)
	}
	return nil
}

// volumePlaces opens the classes' places. If a class cannot be used, that becomes the answer for those of its
// cloud's volumes that no other class finds.
func (r *Router) volumePlaces(req *driver.UpdateVolumesRequest, search driver.VolumeSearch) (places []volumePlace) {
	for _, class := range req.Classes {
		provider, _ := r.providerOf(class, req.Secret)
		volumes, ok := provider.(driver.VolumeProvider)
		if !ok {
			continue
		}
		account, err := volumes.VolumeAccount(class, req.Secret, passPatience)
		if err != nil {
			unusable := driver.Unusable(class, redacted(err, req.Secret))
			for _, volume := range req.Volumes {
				if volumes.IsBlockVolume(volume.Source) {
					search.Found(driver.Result{Subject: volume.Name, UpdateMachineResponse: unusable})
				}
			}
		} else if !slices.ContainsFunc(places, func(p volumePlace) bool { return p.provider == provider && p.account.Place() == account.Place() }) {
			places = append(places, volumePlace{class, provider, account})
		}
	}
	return places
}

// volumePool returns the volumes that have yet to be found. Those whose tags do not depend on their claim share one
// plan. The others' plans are compiled when they are needed, since thousands of them would take too much memory.
func (r *Router) volumePool(place volumePlace, req *driver.UpdateVolumesRequest, search driver.VolumeSearch) *retag.Pool {
	pool := &retag.Pool{Class: place.class, Account: place.account, Volumes: map[string]*driver.PersistentVolume{}}
	for i, volume := range req.Volumes {
		if !search.Lacks(volume.Name) || !place.provider.(driver.VolumeProvider).IsBlockVolume(volume.Source) {
			continue
		}
		pool.Volumes[volume.Name] = &req.Volumes[i]
		pool.Members = append(pool.Members, driver.Member{Name: volume.Name, Ledger: volume.Ledger})
	}
	rules, operator := place.provider.Rules(), r.operator(req.Policy, place.class)
	shared, named := tags.NewVolumePlan(rules, tags.VolumeClaim{}, operator), req.Policy.NamesClaims()
	pool.Plan = func(volume string) *tags.Plan {
		if claim := pool.Volumes[volume].Claim; named || len(claim.Annotations) > 0 {
			return tags.NewVolumePlan(rules, claim, operator)
		}
		return shared
	}
	return pool
}
