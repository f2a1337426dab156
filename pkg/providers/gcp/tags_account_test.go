package gcp_test

import (
	"errors"
	"time"

	"github.com/mcm-driver/mcm-driver/pkg/driver"
	"github.com/mcm-driver/mcm-driver/test/sim"
)

// Stand-ins for the reason of an error that has none.
const (
	succeeded driver.Reason = "no error"
	stale     driver.Reason = "ErrStale"
	unknown   driver.Reason = ""
)

func reasonOf(err error) driver.Reason {
	switch {
	case err == nil:
		return succeeded
	case errors.Is(err, driver.ErrStale):
		return stale
	}
	return driver.AsError(err).Reason
}

func (f *fixture) ends(err error, reason driver.Reason, words ...string) {
	f.Helper()
	if reasonOf(err) != reason {
		f.Fatalf("got %v, which counts as %q; want %q", err, reasonOf(err), reason)
	}
	if len(words) > 0 {
		f.contains(driver.AsError(err).Message, words...)
	}
}

func (f *fixture) account() driver.Account {
	f.Helper()
	account, err := f.provider.Account(f.class, f.secret, time.Minute)
	f.must(err)
	return account
}

func (f *fixture) subjects(names ...string) (subjects []driver.Subject) {
	for _, name := range names {
		subjects = append(subjects, driver.Subject{Name: name, Class: f.class})
	}
	return subjects
}

// observe reads node-a.
func (f *fixture) observe(known ...string) driver.Observation {
	return f.account().Observe(f.Context(), []driver.Subject{{Name: "node-a", Class: f.class, Known: known}})[0]
}

// observed is a resource of node-a as a pass has read it.
type observed struct {
	*fixture
	driver.Resource
	account driver.Account
}

// kinds has a case for each kind of resource that GCP has.
var kinds = map[string]driver.Kind{"VM": driver.Instance, "disk": driver.Disk, "network tags": driver.NetworkTags}

// read observes node-a, and returns its first resource of a kind. It resets the counts of calls.
func (f *fixture) read(kind driver.Kind) *observed {
	f.Helper()
	account := f.account()
	observation := account.Observe(f.Context(), f.subjects("node-a"))[0]
	f.must(observation.Err)
	f.calls()
	for _, r := range observation.Resources {
		if r.Kind == kind {
			return &observed{f, r, account}
		}
	}
	f.Fatalf("node-a has no %s", kind)
	return nil
}

func (o *observed) change(set, remove labels) driver.Change {
	return driver.Change{Resources: []driver.Resource{o.Resource}, Set: set, Remove: remove}
}

func (o *observed) write(set, remove labels) (*driver.TagSet, error) {
	return o.account.Write(o.Context(), o.change(set, remove))
}

// add writes a key with an empty value, which every kind can carry.
func (o *observed) add(key string) error {
	_, err := o.write(labels{key: ""}, nil)
	return err
}

func (o *observed) id() string {
	if o.Kind == driver.Disk {
		return "disks/" + o.Name
	}
	return "instances/" + o.Name
}

func (o *observed) writeAction() string {
	return map[driver.Kind]string{driver.Instance: "instances.setLabels", driver.Disk: "disks.setLabels", driver.NetworkTags: "instances.setTags"}[o.Kind]
}

func (o *observed) getAction() string {
	if o.Kind == driver.Disk {
		return "disks.get"
	}
	return "instances.get"
}

// plant adds a key as another writer would.
func (o *observed) plant(key string) {
	if o.Kind == driver.NetworkTags {
		o.setNetworkTags(append(o.networkTags(), key)...)
		return
	}
	o.world.EditTags(o.id(), func(have labels) { have[key] = "" })
}

// has returns those of these keys that the resource has in the cloud.
func (o *observed) has(keys ...string) (found []string) {
	o.world.Do(func(s *sim.State) {
		r := s.Get(o.id())
		have := r.Tags
		if o.Kind == driver.NetworkTags {
			have = labels{}
			for _, name := range r.NetworkTags {
				have[name] = ""
			}
		}
		for _, key := range keys {
			if _, ok := have[key]; ok {
				found = append(found, key)
			}
		}
	})
	return found
}
