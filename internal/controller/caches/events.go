// Package caches adds to informers what all controllers need: the names of changed objects, and a view that includes our
// own recent writes.
package caches

import "k8s.io/client-go/tools/cache"

// OnChange calls handle with the name of each object that an informer sees added, changed or deleted.
func OnChange(informer cache.SharedInformer, handle func(name string)) error {
	named := func(obj any) {
		if name, err := cache.DeletionHandlingObjectToName(obj); err == nil {
			handle(name.Name)
		}
	}
	_, err := informer.AddEventHandler(cache.ResourceEventHandlerFuncs{
		AddFunc:    named,
		UpdateFunc: func(_, obj any) { named(obj) },
		DeleteFunc: named,
	})
	return err
}
