package plan

import (
	"cmp"
	"maps"
	"slices"
	"strconv"

	"github.com/mcm-driver/mcm-driver/pkg/tags"
)

// classBase is what one of Gardener's provider extensions adds to a class.
type classBase struct {
	tags.Class
	// cutKeys says that it cuts keys to the cloud's limit.
	cutKeys bool
}

func classBaseOf(provider, shoot, technicalID string) classBase {
	switch provider {
	case "AWS":
		return classBase{Class: tags.Class{Tags: map[string]string{"kubernetes.io/cluster/" + technicalID: "1", "kubernetes.io/role/node": "1"}}}
	case "Azure":
		return classBase{Class: tags.Class{Tags: map[string]string{"Name": technicalID, "kubernetes.io-cluster-" + technicalID: "1", "kubernetes.io-role-node": "1"}}}
	case "GCP":
		return classBase{cutKeys: true, Class: tags.Class{
			Tags:    map[string]string{"name": shoot, "k8s-cluster-name": technicalID},
			Network: []string{technicalID, "kubernetes-io-cluster-" + technicalID, "kubernetes-io-role-node"},
		}}
	}
	return classBase{Class: tags.Class{Tags: map[string]string{}}}
}

const containerRuntimeLabel = "containerruntime.worker.gardener.cloud/"

// gardenerLabels returns the labels that gardenlet v1.150 adds to a worker pool.
func gardenerLabels(w worker, nodeLocalDNS bool) map[string]string {
	labels := map[string]string{
		"kubernetes.io/arch": cmp.Or(w.Machine.Architecture, "amd64"),
		"networking.gardener.cloud/node-local-dns-enabled": strconv.FormatBool(nodeLocalDNS),
		"node.kubernetes.io/role":                          "node",
		"worker.garden.sapcloud.io/group":                  w.Name,
		"worker.gardener.cloud/cri-name":                   cmp.Or(w.CRI.Name, "containerd"),
		"worker.gardener.cloud/pool":                       w.Name,
		// The real value ends in a hash of the pool's settings.
		"worker.gardener.cloud/gardener-node-agent-secret-name": "gardener-node-agent-" + w.Name + "-hash",
	}
	if allow := w.SystemComponents.Allow; allow == nil || *allow {
		labels["worker.gardener.cloud/system-components"] = "true"
	}
	for _, runtime := range w.CRI.ContainerRuntimes {
		labels[containerRuntimeLabel+runtime.Type] = "true"
	}
	return labels
}

// generatedClass is the class that Gardener would write for a worker, which holds all its labels as tags.
type generatedClass struct {
	tags.Class
	// from holds, by class key, the user's label that it was made from.
	from map[string]Entry
	// lost lists the user's labels that do not get into the class.
	lost []Entry
}

func generateClass(rules *tags.Rules, shoot, technicalID string, gardeners, users map[string]string) generatedClass {
	base := classBaseOf(rules.Provider, shoot, technicalID)
	g := generatedClass{Class: base.Class, from: map[string]Entry{}}
	echo := func(key, value string) (string, string) {
		if rules.EchoKey != nil {
			key = rules.EchoKey(key)
		}
		if rules.MapValue != nil {
			value = rules.MapValue(value)
		}
		if base.cutKeys {
			key = key[:min(len(key), rules.MaxKey)]
		}
		return key, value
	}
	madeFrom := map[string]string{}
	for _, label := range slices.Sorted(maps.Keys(gardeners)) {
		key, value := echo(label, gardeners[label])
		g.Tags[key], madeFrom[key] = value, label
	}

	for _, label := range slices.Sorted(maps.Keys(users)) {
		// The sidecar drops the copy of a tag label, and the label has an entry of its own.
		if tags.IsTagKey(label) {
			continue
		}
		e := Entry{Source: tags.FromLabel.String(), Kind: tags.VM.String(), Key: label, Value: users[label]}
		key, value := echo(label, e.Value)
		switch rival, taken := madeFrom[key]; {
		case key == "":
			e.Outcome, e.Why = Dropped, "Gardener makes no tag of a key without a letter"
		case rival == label:
			e.Outcome, e.Why = tags.Overridden, "Gardener sets this label itself"
		case identifiesVM(rules, key):
			e.Outcome, e.Why = g.identityClash(rules, key, value)
		case taken && g.Tags[key] == value:
			e.Outcome, e.Why = tags.Overridden, "label "+tags.Quote(rival)+" gives the same tag"
		case taken:
			e.Outcome, e.Why = tags.Refused, "Gardener gives it and label "+tags.Quote(rival)+" the key "+tags.Quote(key)+", and either may win; remove one"
		default:
			g.Tags[key], madeFrom[key], g.from[key] = value, label, e
			continue
		}
		g.lost = append(g.lost, e)
	}
	return g
}

// identifiesVM reports a key by which a VM is found. The driver itself overrides the one that carries the machine's name.
func identifiesVM(rules *tags.Rules, key string) bool {
	return rules.FindsVM != nil && rules.FindsVM(key) && key != rules.NameKey
}

// identityClash judges a label that Gardener would turn into an identity tag. Running VMs never get such a tag, and would
// report it as changed. New ones would be born with it, perhaps as members of another cluster.
func (g generatedClass) identityClash(rules *tags.Rules, key, value string) (tags.Outcome, string) {
	if own, ok := g.Tags[key]; ok && own == value {
		return tags.Overridden, "Gardener sets the same tag itself"
	}
	return tags.Refused, "Gardener makes it the tag " + tags.Quote(key) + ", by which a cluster's VMs are identified on " + rules.Provider + "; rename the label"
}

// attribute shows each class entry as the label that the user wrote, or as Gardener's own.
func (g generatedClass) attribute(entries []Entry) []Entry {
	for i := range entries {
		e := &entries[i]
		if e.Source != tags.FromClass.String() {
			continue
		}
		label, ok := g.from[e.Key]
		if !ok {
			e.Source = FromGardener
			continue
		}
		e.Source, e.Key, e.Value = label.Source, label.Key, label.Value
		if e.Outcome == tags.Applied && *e.Tag != (Tag{Key: e.Key, Value: e.Value}) {
			e.Outcome, e.Why = Renamed, "Gardener respells the "+changedParts(e.Key, e.Value, e.Tag)+" when it copies the label to the class"
		}
	}
	entries = append(entries, g.lost...)
	unasked := map[string]int{FromGardener: 1, FromDriver: 2}
	slices.SortStableFunc(entries, func(a, b Entry) int { return cmp.Compare(unasked[a.Source], unasked[b.Source]) })
	return entries
}
