package plan

import (
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/mcm-driver/mcm-driver/internal/manifest"
	"github.com/mcm-driver/mcm-driver/pkg/driver"
	"github.com/mcm-driver/mcm-driver/pkg/providers/providerspec"
	"github.com/mcm-driver/mcm-driver/pkg/tags"
)

// maxDisks is the most that GCP attaches to a VM. Each disk with labels is planned on its own.
const maxDisks = 128

// class is a MachineClass in the input.
type class struct {
	manifest.Object
	// rules is nil for a cloud that the driver does not serve.
	rules    *tags.Rules
	tags     tags.Class
	problems []Problem
	notes    []string
	used     bool
	// provider is nil unless it is among Options.Providers.
	provider driver.Provider
	spec     []byte
}

func (b *builder) addClass(object manifest.Object) error {
	var body struct {
		Provider     string          `json:"provider"`
		ProviderSpec json.RawMessage `json:"providerSpec"`

		SecretRef            *struct{} `json:"secretRef"`
		CredentialsSecretRef *struct{} `json:"credentialsSecretRef"`
	}
	if err := object.Decode(&body); err != nil {
		return err
	}
	rules, err := b.cloudAt(object, "provider", body.Provider)
	if errors.Is(err, errOtherCloud) {
		b.classIndex.add(object, &class{Object: object})
	}
	if err != nil {
		return err
	}
	if len(body.ProviderSpec) == 0 {
		return object.Errorf("providerSpec is missing")
	}
	c := &class{Object: object, rules: rules}
	if body.Provider != rules.Provider {
		c.problems = append(c.problems, Problem{
			code: misspeltProvider, prefix: object.String(), subject: body.Provider,
			why: fmt.Sprintf("provider is %s, and the sidecar knows only the spelling %q", tags.Quote(body.Provider), rules.Provider),
		})
	}
	if c.tags, err = rules.ReadClass(body.ProviderSpec); err != nil {
		return object.Errorf("%s", explainSpec(body.ProviderSpec, err))
	}
	if len(c.tags.Disks) > maxDisks {
		return object.Errorf("providerSpec.disks has more than the limit of %d disks", maxDisks)
	}
	for _, problem := range misplaced(object, readInClass, "a pool's nodeTemplate.metadata, or give it without its prefix among the class's tags", "a pool's nodeTemplate.metadata.annotations") {
		problem.prefix = object.String()
		c.problems = append(c.problems, problem)
	}
	b.judgeLaunch(c, body.ProviderSpec, body.SecretRef != nil || body.CredentialsSecretRef != nil)
	b.classes = append(b.classes, c)
	b.classIndex.add(object, c)
	return nil
}

// judgeLaunch refuses a class from which no VM can be created.
func (b *builder) judgeLaunch(c *class, spec []byte, hasSecret bool) {
	i := slices.IndexFunc(b.Providers, func(p driver.Provider) bool { return p.Rules().Provider == c.rules.Provider })
	if i < 0 {
		return
	}
	provider := b.Providers[i]
	c.provider, c.spec = provider, spec
	refuse := func(why string) {
		c.problems = append(c.problems, Problem{code: noLaunch, prefix: c.String(), subject: why, why: "no VM can be created from it: " + why})
	}
	if err := driver.ForeseeLaunch(provider, spec); err != nil {
		refuse(driver.AsError(err).Message)
	}
	if !hasSecret {
		refuse("secretRef is missing")
	}
	// The sidecar removes no tag while it refuses a class.
	if err := provider.CheckSpec(spec); err != nil {
		c.tags.Refusal = driver.AsError(err).Message
	}
	unknown := slices.DeleteFunc(provider.UnknownFields(spec), func(field string) bool { return c.tags.Misspelt[strings.TrimPrefix(field, "providerSpec.")] != "" })
	if len(unknown) > 0 {
		c.notes = append(c.notes, c.String()+" has fields that the driver does not know, and ignores: "+tags.SomeOf(unknown))
	}
}

// explainSpec names the tag at fault, which encoding/json leaves out of its error.
func explainSpec(spec []byte, err error) string {
	var inSpec members
	_ = json.Unmarshal(spec, &inSpec)
	for _, name := range []string{"tags", "labels"} {
		var values textMap
		_ = json.Unmarshal(inSpec[name], &values)
		if _, problems := values.read(fieldAt("providerSpec").field(name)); len(problems) > 0 {
			return problems[0].String()
		}
	}
	return driver.AsError(providerspec.Explain(err)).Message
}

// addIfUnused plans a class that no pool in the input names as a pool of its own.
func (b *builder) addIfUnused(c *class) error {
	if c.used {
		return nil
	}
	pool := newPool(c.Object, c.rules)
	pool.Problems, pool.Notes = slices.Clone(c.problems), append(slices.Clone(c.notes), "no pool in the input uses this class")
	operator, err := b.operatorFor(&pool)
	if err != nil {
		return err
	}
	if operator.Policy != nil {
		noteStandIn(&pool, operator.Policy.Spec, "pool", c.Name)
	}
	template{}.planSettings(&pool, operator.Policy, c.unfit)
	if err := b.plan(&pool, c.rules, tags.Request{Pool: c.Name}, c.tags, operator); err != nil {
		return err
	}
	return b.keep(&b.Pools, pool)
}
