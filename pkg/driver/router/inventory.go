package router

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"strings"

	"github.com/gardener/machine-controller-manager/pkg/apis/machine/v1alpha1"
	"github.com/gardener/machine-controller-manager/pkg/util/provider/machinecodes/codes"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/mcm-driver/mcm-driver/pkg/driver"
	"github.com/mcm-driver/mcm-driver/pkg/driver/retag"
	"github.com/mcm-driver/mcm-driver/pkg/tags"
)

// inventoryPlace is a volumePlace with all the classes that share it.
type inventoryPlace struct {
	volumePlace
	inventory driver.Inventory
	classes   []*v1alpha1.MachineClass
}

func (r *Router) openInventory(class *v1alpha1.MachineClass, secret *corev1.Secret) (*inventoryPlace, error) {
	provider, err := r.providerOf(class, secret)
	if err != nil {
		return nil, err
	}
	var account driver.Account
	if volumes, ok := provider.(driver.VolumeProvider); ok {
		if account, err = volumes.VolumeAccount(class, secret, passPatience); err != nil {
			return nil, err
		}
	}
	inventory, ok := account.(driver.Inventory)
	if !ok {
		return nil, driver.Errorf(codes.Unimplemented, "the provider %s cannot list a cluster's resources", class.Provider)
	}
	return &inventoryPlace{volumePlace{class, provider, account}, inventory, []*v1alpha1.MachineClass{class}}, nil
}

// TakeInventory lists each of the classes' places once. A class that cannot be used may have a place of its own, so it is
// an error.
func (r *Router) TakeInventory(ctx context.Context, req *driver.InventoryRequest, report func(driver.InventoryItem)) error {
	var places []*inventoryPlace
	var failure error
	for _, class := range req.Classes {
		place, err := r.openInventory(class, req.Secret)
		if err != nil {
			failure = cmp.Or(failure, errors.New(driver.Unusable(class, err).Message))
			continue
		}
		if i := slices.IndexFunc(places, func(p *inventoryPlace) bool {
			return p.provider == place.provider && p.account.Place() == place.account.Place()
		}); i >= 0 {
			places[i].classes = append(places[i].classes, class)
		} else {
			places = append(places, place)
		}
	}
	for _, place := range places {
		failure = cmp.Or(failure, r.list(ctx, place, req, report))
	}
	if failure != nil {
		return redacted(failure, req.Secret)
	}
	return nil
}

func (r *Router) list(ctx context.Context, place *inventoryPlace, req *driver.InventoryRequest, report func(driver.InventoryItem)) error {
	var volumes []driver.Subject
	tagged, answered := map[string]int{}, sets.New[string]()
	for i, volume := range slices.Concat(req.Tagged, req.Untagged) {
		if place.provider.(driver.VolumeProvider).IsBlockVolume(volume.Source) {
			volumes = append(volumes, volume.Subject())
		}
		if i < len(req.Tagged) {
			tagged[volume.Name] = i
		}
	}
	rules, operator := place.provider.Rules(), r.operator(req.Policy, place.class)
	forMachines, forVolumes := tags.NewPlan(rules, tags.Request{}, tags.Class{}, operator), tags.NewVolumePlan(rules, tags.VolumeClaim{}, operator)
	visit := func(listed driver.ListedResource) {
		item := driver.InventoryItem{ListedResource: listed, Plan: forMachines}
		if listed.Kind == driver.Volume {
			item.Plan = forVolumes
		}
		if listed.Err != nil {
			failure := *driver.AsError(listed.Err)
			failure.Message, item.Err = driver.Redact(failure.Message, req.Secret.Data), &failure
		}
		if i, ok := tagged[listed.PersistentVolume]; ok && listed.Name != "" {
			item.Compared = r.compareVolume(ctx, place.volumePlace, req.Policy, req.Tagged[i], listed)
		}
		answered.Insert(listed.PersistentVolume)
		report(item)
	}
	err := place.inventory.List(ctx, place.classes, volumes, req.InventoryScope, visit)
	missing := cmp.Or(err, error(driver.Refusal(driver.VolumeNotFound, "the cloud does not show its disk; if that is gone, delete the PersistentVolume")))
	for _, volume := range volumes {
		if !answered.Has(volume.Name) {
			visit(driver.ListedResource{Kind: driver.Volume, PersistentVolume: volume.Name, Err: missing})
		}
	}
	return err
}

// compareVolume runs a dry pass over a disk that the inventory has read, so that the disk is judged as the sidecar would
// judge it, without a second read.
func (r *Router) compareVolume(ctx context.Context, place volumePlace, policy *tags.Policy, volume driver.PersistentVolume, disk driver.ListedResource) *driver.Result {
	place.account = alreadyRead{place.account, driver.Resource{Kind: driver.Volume, Name: disk.Name, TagSet: driver.TagSet{Tags: disk.Tags}}}
	search := driver.VolumeSearch{}
	search.Add(volume.Name)
	pool := r.volumePool(place, &driver.UpdateVolumesRequest{Policy: policy, Volumes: []driver.PersistentVolume{volume}}, search)
	// A pass fails only if it panics, and this result then stays.
	compared := driver.Result{Subject: volume.Name, UpdateMachineResponse: driver.Unusable(nil, driver.ErrPanic)}
	_ = r.reconciler.Run(ctx, retag.Job{Pools: []*retag.Pool{pool}, DryRun: true, Inspect: true}, func(result driver.Result) { compared = result })
	return &compared
}

// alreadyRead is an Account with one subject, whose one resource is known.
type alreadyRead struct {
	driver.Account
	resource driver.Resource
}

func (a alreadyRead) Observe(context.Context, []driver.Subject) []driver.Observation {
	return []driver.Observation{{Resources: []driver.Resource{a.resource}}}
}

// Locate asks for the account once, since the classes share their credentials.
func (r *Router) Locate(ctx context.Context, secret *corev1.Secret, classes []*v1alpha1.MachineClass) (map[string]driver.Location, error) {
	locations, account := map[string]driver.Location{}, ""
	for _, class := range classes {
		place, unusable := r.openInventory(class, secret)
		if unusable != nil {
			continue
		}
		if account == "" {
			var err error
			if account, err = place.inventory.AccountID(ctx); err != nil {
				return nil, redacted(err, secret)
			}
		}
		locations[class.Name] = driver.Location{Account: account, Region: place.inventory.Region()}
	}
	return locations, nil
}

// ClassRefusal also names the unknown fields, since one of them is often the cause.
func (r *Router) ClassRefusal(class *v1alpha1.MachineClass) string {
	provider, ok := r.providers[class.Provider]
	if !ok {
		return ""
	}
	err := driver.ForeseeLaunch(provider, class.ProviderSpec.Raw)
	if err == nil {
		return ""
	}
	return strings.Join(append([]string{driver.AsError(err).Message}, r.factsOf(provider, class).warnings...), "; ")
}
