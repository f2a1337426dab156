package azure

import (
	"context"
	"maps"
	"slices"
	"strings"
	"time"

	"golang.org/x/sync/errgroup"
)

const (
	concurrentGets = 16
	// machinesPerPage limits the reads spent on a list of unknown length to one page for this many machines or volumes.
	machinesPerPage = 4
	// listSizeLifetime lets a group that has shrunk be listed again.
	listSizeLifetime = time.Hour
)

// lookup is the search for one resource. If it ends with neither a record nor an error, there is no such resource.
type lookup struct {
	name   string
	record *record
	err    error
	// page is where the list showed the resource, or nil.
	page *page
}

// lookups holds the wanted resources of one kind by their lower-case names.
type lookups map[string]*lookup

func (l lookups) add(name string) *lookup {
	key := strings.ToLower(name)
	if l[key] == nil {
		l[key] = &lookup{name: name}
	}
	return l[key]
}

// inOrder makes the order of requests the same in every run.
func (l lookups) inOrder() []*lookup {
	return slices.SortedFunc(maps.Values(l), func(a, b *lookup) int { return strings.Compare(a.name, b.name) })
}

// fetch reads resources of one kind, from the group's list if that takes fewer requests. A list can lag, so what
// it lacks is read directly.
func (g *resourceGroup) fetch(ctx context.Context, api *api, wanted lookups, machines int) {
	listErr := g.list(ctx, api, wanted, g.affordablePages(api, len(wanted), machines))
	var gets errgroup.Group
	gets.SetLimit(concurrentGets)
	for _, l := range wanted.inOrder() {
		switch {
		case l.record != nil:
		case listErr != nil:
			// Direct reads need the same permission and quota as the list, so they would all fail too.
			l.err = listErr
		default:
			gets.Go(func() error {
				l.record, l.err = g.get(ctx, api, l.name)
				return nil
			})
		}
	}
	_ = gets.Wait()
	if api == diskAPI {
		for _, l := range wanted {
			g.disks.noteRead(g.diskNamed(l.name), l.page)
		}
	}
}

// examineFailed reads the instance view of each VM whose last operation failed, to tell the dead from the healthy.
func (g *resourceGroup) examineFailed(ctx context.Context, vms lookups) {
	var gets errgroup.Group
	gets.SetLimit(concurrentGets)
	for _, l := range vms.inOrder() {
		if l.record != nil && l.record.failed {
			gets.Go(func() error {
				l.record, l.err = g.getAt(ctx, vmAPI, g.statusLink(l.name))
				return nil
			})
		}
	}
	_ = gets.Wait()
}

// listSize is how many pages a list last had. Azure tells neither that nor the size of a page beforehand.
type listSize struct {
	pages int
	// partial says that the list was not read to its end, and may be longer.
	partial bool
}

func (g *resourceGroup) listName(api *api) string {
	return strings.ToLower(g.group) + "/" + string(api.kind)
}

// affordablePages returns how far a list is worth reading, or zero if gets are cheaper.
func (g *resourceGroup) affordablePages(api *api, wanted, machines int) int {
	size := listSize{pages: 1, partial: true}
	if known, ok := g.listSizes.Get(g.listName(api)); ok {
		size = known.(listSize)
	}
	affordable := wanted - 1
	if size.partial {
		affordable = min(affordable, machines/machinesPerPage)
	}
	if machines == 1 || affordable < size.pages {
		return 0
	}
	return affordable
}

// list fills in what the first pages of the group's list show.
func (g *resourceGroup) list(ctx context.Context, api *api, wanted lookups, maxPages int) error {
	if maxPages == 0 {
		return nil
	}
	link, size := g.listLink(api), listSize{}
	for ; link != "" && size.pages < maxPages; size.pages++ {
		next, found, err := g.readPage(ctx, api, newPage(link), wanted)
		if !found {
			return err
		}
		link = next
	}
	if link != "" {
		size = listSize{pages: size.pages + 1, partial: true}
	}
	g.listSizes.Set(g.listName(api), size, listSizeLifetime)
	return nil
}

// readPage fills in what one page shows, and returns the link to the next.
func (g *resourceGroup) readPage(ctx context.Context, api *api, p *page, wanted lookups) (next string, found bool, _ error) {
	var reply struct {
		Value    []resourceBody
		NextLink string
	}
	if found, err := g.read(ctx, api.list, p.link, &reply); !found {
		return "", false, err
	}
	var last map[string]string
	for i, body := range reply.Value {
		l := wanted[strings.ToLower(body.Name)]
		if l == nil {
			continue
		}
		// Consecutive resources often belong to one pool and have equal tags. Sharing the map saves memory.
		if l.record, l.page = g.record(&reply.Value[i]), p; maps.Equal(body.Tags, last) {
			l.record.tags = last
		}
		last = l.record.tags
	}
	return reply.NextLink, true, nil
}
