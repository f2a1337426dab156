// Package plan works out from manifests what each pool's tags and settings become on its cloud. It needs no cluster, and
// decides with the code that the sidecar runs.
package plan

import (
	"cmp"
	"crypto/sha256"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/gardener/machine-controller-manager/pkg/apis/machine/v1alpha1"

	"github.com/mcm-driver/mcm-driver/internal/manifest"
	"github.com/mcm-driver/mcm-driver/internal/require"
	"github.com/mcm-driver/mcm-driver/pkg/driver"
	"github.com/mcm-driver/mcm-driver/pkg/tags"
)

// The limits of a report. Package manifest has those of the files.
const (
	MaxPools   = 20_000
	MaxEntries = 500_000
)

const (
	groupShoot = "core.gardener.cloud"

	kindShoot      = "Shoot"
	kindWorker     = "Worker"
	kindDeployment = "MachineDeployment"
	kindSet        = "MachineSet"
	kindMachine    = "Machine"
	kindClass      = "MachineClass"
	kindSecret     = "Secret"
)

// kinds lists what is planned, by API group. Cluster API has kinds of the same names.
var kinds = map[string][]string{
	groupShoot:                  {kindShoot},
	"extensions.gardener.cloud": {kindWorker},
	v1alpha1.GroupName:          {kindDeployment, kindSet, kindMachine, kindClass},
}

// Options are the settings of Build.
type Options struct {
	Clouds Clouds
	// Providers judge whether a VM can be created from a class. The classes of a cloud that has none are not judged.
	Providers []driver.Provider
	// Cloud names the cloud of pools whose class is not in the input.
	Cloud string
	// AllowNetworkTags is as for tags.NewPlan. If it is empty, an Extension that is given as the policy decides.
	AllowNetworkTags []string
	Require          []require.Requirement
	// SkipOtherClouds lets a gate pass although objects for other clouds were skipped.
	SkipOtherClouds bool
	// Policy, if set, applies to every pool, in place of the policy Secrets in the input.
	Policy *PolicyFile
	// Base, if set, holds the manifests as they were before an edit.
	Base *manifest.Input
	// BasePolicy, if set, is the policy before an edit. It applies to every pool of the base or, without one, of the input.
	BasePolicy *PolicyFile
}

type builder struct {
	Options
	Report
	classes     []*class
	classIndex  index[*class]
	secrets     []*PolicyFile
	secretIndex index[*PolicyFile]
	// secretsFirst makes a policy Secret in the input win over Options.Policy.
	secretsFirst bool
	// webhook says that JudgeShoot is at work, and finished is the policy that it was given.
	webhook  bool
	finished *tags.Policy
	// planned finds among Pools the first one that asks for given things.
	planned map[[sha256.Size]byte]int
	// volumesPlanned holds the clouds and namespaces that are among Volumes, and volumesInBase those of the base.
	volumesPlanned, volumesInBase map[[2]string]bool
	entries                       int
}

// Build plans every pool in the input, and ignores the other kinds. An error means that the input cannot be
// understood; what would be refused is in the Report.
func Build(input manifest.Input, o Options) (*Report, error) {
	b := &builder{Options: o}
	base, baseErr := buildBase(input, o)
	if base != nil {
		b.volumesInBase = base.volumesPlanned
	}
	// A mistake in the input comes first, since the base may be the same input.
	if err := cmp.Or(b.add(input), baseErr); err != nil {
		return nil, err
	}
	if o.BasePolicy != nil && o.Policy == nil && len(b.secrets) == 0 {
		return nil, errors.New("--base-policy needs a policy to compare with; pass the new one with --policy")
	}
	// A gate that checked nothing must not pass.
	if len(b.Pools) == 0 {
		return nil, b.nothingToPlan()
	}
	report := &b.Report
	if base != nil {
		report.compare(&base.Report)
		if len(base.Pools) == 0 {
			b.note("the base has no pool, so every pool counts as new and no removal shows; unless that is so, check the command that gave --base")
		}
	}
	if o.BasePolicy != nil {
		report.Reach = report.reach()
	}
	if o.Policy != nil && o.Policy.registration != nil {
		for _, note := range o.Policy.registration.Notes {
			b.note(o.Policy.origin + ": " + note)
		}
	}
	report.Refusals = len(report.Problems)
	for pool := range report.All {
		report.Refusals += len(pool.findings())
	}
	report.Passed = report.Refusals == 0 && (!b.isGate() || len(report.Unchecked) == 0)
	return report, nil
}

// isGate reports whether some tags are demanded. The input's Secrets must have been added.
func (b *builder) isGate() bool {
	return len(b.Require) > 0 || b.Policy != nil || len(b.secrets) > 0
}

// buildBase plans the side before the edit. It returns nil if there is none.
func buildBase(input manifest.Input, o Options) (*builder, error) {
	// With the old Secret in the base, --policy previews an edit of the policy too.
	base := &builder{Options: o, secretsFirst: o.BasePolicy == nil}
	base.Policy = cmp.Or(o.BasePolicy, o.Policy)
	switch {
	case o.Base != nil:
		if err := base.add(*o.Base); err != nil {
			return nil, fmt.Errorf("--base: %w", err)
		}
	case o.BasePolicy != nil:
		if err := base.add(input); err != nil {
			return nil, fmt.Errorf("--base-policy: %w", err)
		}
		// The report names these already.
		base.Skipped, base.Unchecked = nil, nil
	default:
		return nil, nil
	}
	return base, nil
}

// nothingToPlan names all that may explain why the input has no pool.
func (b *builder) nothingToPlan() error {
	var why []string
	for _, problem := range b.Problems {
		why = append(why, problem.String())
	}
	why = append(why, "the input has no Shoot with workers, Worker, MachineDeployment, Machine or MachineClass to plan")
	for _, skipped := range b.Skipped {
		why = append(why, "skipped: "+skipped)
	}
	if len(b.Ignored) > 0 {
		why = append(why, "ignored: "+strings.Join(b.Ignored, ", "))
	}
	return errors.New(strings.Join(why, "; "))
}

func (b *builder) add(input manifest.Input) error {
	err := b.addObjects(input)
	// A patch is only a part of an object, so the error is probably not the author's.
	if err != nil && len(input.Kustomized) > 0 {
		return fmt.Errorf("%w; %s", err, renderFirst(input.Kustomized[0]))
	}
	return err
}

func renderFirst(folder string) string {
	return folder + ": Kustomize may change what its files say; render it first, as in: kubectl kustomize " + folder + " | driver plan -f -"
}

// skipUnread names what the input leaves out.
func (b *builder) skipUnread(input manifest.Input) {
	for _, folder := range input.SkippedFolders {
		b.skip(folder + ": it is a subfolder with manifests; pass -R to read it")
	}
	for _, folder := range input.Kustomized {
		b.skip(renderFirst(folder))
	}
	for _, file := range input.OtherFiles {
		if why := file.Name + ": it holds no Kubernetes object"; file.MentionsPools {
			b.skip(why + ", yet it seems to be about pools; give it apiVersion and kind, or render what it is for")
		} else {
			b.Skipped = append(b.Skipped, why)
		}
	}
}

func (b *builder) addObjects(input manifest.Input) error {
	b.AllowNetworkTags = b.Policy.AllowNetworkTags(b.AllowNetworkTags)
	b.planned, b.volumesPlanned = map[[sha256.Size]byte]int{}, map[[2]string]bool{}
	b.skipUnread(input)
	if b.Policy != nil {
		b.refuseSettings(b.Policy)
	}
	byKind, err := b.sortByKind(input.Objects)
	if err != nil {
		return err
	}
	for _, step := range []struct {
		kind string
		add  func(manifest.Object) error
	}{
		{kindSecret, b.addSecret}, {kindClass, b.addClass}, {kindShoot, b.addShoot}, {kindWorker, b.addWorker},
		{kindDeployment, b.addMachines}, {kindSet, b.addMachines}, {kindMachine, b.addMachines},
	} {
		for _, object := range byKind[step.kind] {
			err := step.add(object)
			if errors.Is(err, errOtherCloud) {
				b.skipOtherCloud(err.Error())
			} else if err != nil {
				return err
			}
		}
	}
	for _, c := range b.classes {
		if err := b.addIfUnused(c); err != nil {
			return err
		}
	}
	b.noteUnusedSecrets()
	return nil
}

// sortByKind names the kinds that it ignores, so that a mistyped one does not pass unseen.
func (b *builder) sortByKind(objects []manifest.Object) (map[string][]manifest.Object, error) {
	byKind := map[string][]manifest.Object{}
	for _, object := range objects {
		group := object.Group()
		switch {
		case slices.Contains(kinds[group], object.Kind) || isPolicySecret(object):
			byKind[object.Kind] = append(byKind[object.Kind], object)
			continue
		// MCM has no other kinds, and Gardener has many.
		case group == v1alpha1.GroupName || len(kinds[group]) > 0 && strings.EqualFold(object.Kind, kinds[group][0]):
			return nil, object.Errorf("kind: write %s", strings.Join(kinds[group], " or "))
		case looksMistyped(object):
			b.skip(object.Errorf("apiVersion %s with kind %s is not read, and looks like a mistake", tags.Quote(object.APIVersion), tags.Quote(object.Kind)).Error())
		}
		b.Ignored = append(b.Ignored, object.Kind+" ("+object.APIVersion+")")
	}
	slices.Sort(b.Ignored)
	b.Ignored = slices.Compact(b.Ignored)
	return byKind, nil
}

// looksMistyped reports an object of an unknown kind or group that is probably meant to be one of ours.
func looksMistyped(object manifest.Object) bool {
	var body struct {
		Spec struct {
			Provider struct {
				Workers []struct{} `json:"workers"`
			} `json:"provider"`
			Pools []struct {
				MachineType string `json:"machineType"`
			} `json:"pools"`
		} `json:"spec"`
	}
	// Other kinds may have fields of these names with any type.
	_ = object.Decode(&body)
	switch group := object.Group(); {
	case len(body.Spec.Provider.Workers) > 0, len(body.Spec.Pools) > 0 && body.Spec.Pools[0].MachineType != "":
		return true
	case object.Name == tags.PolicySecret:
		return object.Kind == "ConfigMap" || strings.EqualFold(object.Kind, kindSecret)
	default:
		return slices.Contains(kinds[v1alpha1.GroupName], object.Kind) && group != "cluster.x-k8s.io" && group != "machine.openshift.io"
	}
}

// skip names input that may hold pools and is not planned, which fails a gate.
func (r *Report) skip(why string) {
	r.Skipped, r.Unchecked = append(r.Skipped, why), append(r.Unchecked, why)
}

func (b *builder) skipOtherCloud(why string) {
	if b.Skipped = append(b.Skipped, why); !b.SkipOtherClouds {
		b.Unchecked = append(b.Unchecked, why+SkipOtherCloudsAdvice)
	}
}

// errOtherCloud ends the planning of one object, and lets the others go on.
var errOtherCloud = errors.New("the driver does not serve this cloud")

// cloudAt returns the rules of the cloud that an object's field names.
func (b *builder) cloudAt(object manifest.Object, field, name string) (*tags.Rules, error) {
	switch name = cmp.Or(name, b.Cloud); {
	case name == "":
		return nil, object.Errorf("%s is missing; set it, or pass --cloud", field)
	case b.Cloud != "" && !strings.EqualFold(name, b.Cloud):
		return nil, object.Errorf("%s is %s, but --cloud is %s", field, name, b.Cloud)
	case b.Clouds.Find(name) == nil:
		return nil, object.Errorf("%s is %s: %w, only %s", field, tags.Quote(name), errOtherCloud, strings.Join(b.Clouds.Names(), ", "))
	}
	return b.Clouds.Find(name), nil
}

func newPool(object manifest.Object, rules *tags.Rules) Pool {
	return Pool{File: object.File, Kind: object.Kind, Namespace: object.Namespace, Name: object.Name, Cloud: rules.Provider, Entries: []Entry{}, Rules: rules, object: object.String()}
}

// keep adds a finished pool to a list of the report.
func (b *builder) keep(list *[]Pool, pool Pool) error {
	*list = append(*list, pool)
	if b.entries += len(pool.Entries) + len(pool.Problems); len(b.Pools) > MaxPools || b.entries > MaxEntries {
		return fmt.Errorf("%s: the input has more than the limit of %d pools, or of %d tag entries over all pools; plan it in parts", pool.File, MaxPools, MaxEntries)
	}
	return nil
}
