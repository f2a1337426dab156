package docs

import (
	"fmt"
	"go/ast"
	"go/parser"
	"go/token"
	"path"
	"reflect"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"testing"

	"github.com/mcm-driver/mcm-driver/internal/condition"
	"github.com/mcm-driver/mcm-driver/pkg/driver"
	"github.com/mcm-driver/mcm-driver/pkg/providers/gcp/gcptags"
	"github.com/mcm-driver/mcm-driver/pkg/tags"
)

// inspect visits the syntax of the product's Go files below some folders.
func inspect(t *testing.T, visit func(ast.Node), folders ...string) {
	for _, folder := range folders {
		for _, file := range Files(t, folder, ".go") {
			if strings.HasSuffix(file, "_test.go") {
				continue
			}
			syntax, err := parser.ParseFile(token.NewFileSet(), path.Join(Root, file), nil, parser.SkipObjectResolution)
			must(t, err)
			for node := range ast.Preorder(syntax) {
				visit(node)
			}
		}
	}
}

// stringsIn returns the string literals within a piece of syntax.
func stringsIn(root ast.Node) (texts []string) {
	for node := range ast.Preorder(root) {
		if literal, ok := node.(*ast.BasicLit); ok && literal.Kind == token.STRING {
			text, _ := strconv.Unquote(literal.Value)
			texts = append(texts, text)
		}
	}
	return texts
}

// The source is read because a running sidecar does not show a metric with labels until it has a value.
func TestTheMetricsTableIsComplete(t *testing.T) {
	name, label := regexp.MustCompile(`^mcm_\w+$`), regexp.MustCompile(`^[a-z_]+$`)
	var actual, documented []string
	inspect(t, func(node ast.Node) {
		call, ok := node.(*ast.CallExpr)
		if !ok {
			return
		}
		// A constructor's arguments are the name, the help text and the labels.
		if function, ok := call.Fun.(*ast.SelectorExpr); ok && strings.HasPrefix(function.Sel.Name, "New") {
			if texts := stringsIn(call); slices.ContainsFunc(texts, name.MatchString) {
				actual = append(actual, fmt.Sprint(slices.DeleteFunc(texts, func(text string) bool { return !label.MatchString(text) })))
			}
		}
	}, "cmd", "internal", "pkg")
	table := TableIn(t, "docs/reference/sidecar.md#metrics", "Metric")
	for _, row := range table.Rows {
		documented = append(documented, fmt.Sprint(slices.Concat(row["Metric"].Spans, row["Labels"].Spans)))
	}
	WantSame(t, table.Section, documented, actual)
}

func TestTheTablesOfReasonsAreComplete(t *testing.T) {
	names := func(reasons []driver.Reason, more ...string) []string {
		for _, reason := range append([]driver.Reason{driver.Synced}, reasons...) {
			more = append(more, string(reason))
		}
		return more
	}
	// No condition has these two.
	shown := func(all []string) []string {
		return slices.DeleteFunc(all, func(name string) bool { return name == string(driver.LedgerNeeded) || name == string(driver.Waiting) })
	}
	machines, volumes := TableIn(t, "docs/reference/conditions.md#reasons", "Reason"), TableIn(t, "docs/reference/volumes.md#read-the-outcome", "Reason")
	WantSame(t, machines.Section, machines.Spans("Reason"), names(driver.Troubles, condition.ListedReason))
	WantSame(t, volumes.Section, volumes.Spans("Reason"), names(driver.VolumeTroubles))
	settings := TableIn(t, "docs/reference/settings.md#the-condition", "Reason")
	WantSame(t, settings.Section, settings.Spans("Reason"), shown(names(driver.SettingsTroubles)))
	WantSame(t, "one of these tables", slices.Concat(machines.Spans("Reason"), volumes.Spans("Reason"), settings.Spans("Reason")),
		shown(append(constantsOf(t, "Reason", "pkg/driver"), condition.ListedReason)))
}

func TestTheTableOfEventsIsComplete(t *testing.T) {
	isReason := regexp.MustCompile(`^([A-Z][a-z]+){2,}$`).MatchString
	// These two are also reasons of the condition, and are passed by name.
	actual := []string{string(driver.PolicyInvalid), condition.ListedReason}
	inspect(t, func(node ast.Node) {
		var isEvent bool
		switch node := node.(type) {
		case *ast.ValueSpec:
			isEvent = strings.HasPrefix(node.Names[0].Name, "event")
		case *ast.CompositeLit:
			isEvent = fmt.Sprint(node.Type) == "warning"
		case *ast.CallExpr:
			function, ok := node.Fun.(*ast.SelectorExpr)
			isEvent = ok && strings.HasPrefix(function.Sel.Name, "Event")
		}
		if isEvent {
			actual = append(actual, slices.DeleteFunc(stringsIn(node), func(text string) bool { return !isReason(text) })...)
		}
	}, "internal/controller", "internal/sidecar")
	table := TableIn(t, "docs/reference/conditions.md#events", "Reason")
	WantSame(t, table.Section, table.Spans("Reason"), actual)
}

// constantsOf returns the values of the string constants of a type.
func constantsOf(t *testing.T, typeName string, folders ...string) (values []string) {
	inspect(t, func(node ast.Node) {
		if spec, ok := node.(*ast.ValueSpec); ok && spec.Type != nil {
			name := spec.Type
			if imported, ok := name.(*ast.SelectorExpr); ok {
				name = imported.Sel
			}
			if fmt.Sprint(name) == typeName {
				values = append(values, stringsIn(spec)...)
			}
		}
	}, folders...)
	return values
}

func TestTheTablesOfTheCommandsResultsAreComplete(t *testing.T) {
	for _, c := range []struct {
		section, column string
		folders         []string
	}{
		{"docs/reference/cli.md#outcomes", "Outcome", []string{"pkg/tags", "internal/plan"}},
		{"docs/internals/architecture.md#holds", "Hold", []string{"pkg/tags/ledger"}},
		{"docs/reference/cli.md#states", "State", []string{"internal/cli/status"}},
		{"docs/reference/audit.md#audit", "State", []string{"pkg/tags", "internal/cli/audit"}},
	} {
		WantSame(t, c.section, TableIn(t, c.section, c.column).Spans(c.column), constantsOf(t, c.column, c.folders...))
	}
}

func TestThePolicysFieldsAreAllDescribed(t *testing.T) {
	var fields []string
	for field := range reflect.TypeFor[tags.PolicySpec]().Fields() {
		name, _, _ := strings.Cut(field.Tag.Get("yaml"), ",")
		fields = append(fields, name)
	}
	table := TableIn(t, "docs/reference/policy.md#fields", "Field")
	WantSame(t, table.Section, table.Spans("Field"), fields)
}

func TestTheTableOfReservedKeysIsComplete(t *testing.T) {
	table := TableIn(t, "docs/reference/tagging.md#reserved-keys", "Cloud")
	all := map[string]*tags.Rules{"GCP network tags": gcptags.Rules.Network}
	for _, rules := range clouds {
		all[rules.Provider] = rules
	}
	for _, row := range table.Rows {
		cloud := row["Cloud"].Text
		rules := all[cloud]
		if rules == nil {
			t.Fatalf("%s has an unknown or repeated row %s", table.Section, cloud)
		}
		delete(all, cloud)
		// Each key is described by how the rules treat it with text after it, and with text before it.
		describe := func(key string) string {
			return fmt.Sprintf("%s (reserved: %t, as a prefix: %t, anywhere: %t)", rules.Fold(key), rules.ReservedKey(key), rules.ReservedKey(key+"x"), rules.ReservedKey("x"+key))
		}
		var documented, actual []string
		for i, column := range []string{"These keys", "Keys that start with", "Keys that contain"} {
			for _, key := range row[column].Spans {
				documented = append(documented, fmt.Sprintf("%s (reserved: true, as a prefix: %t, anywhere: %t)", rules.Fold(key), i > 0, i > 1))
			}
		}
		// The rules are functions, so the keys that they may reserve are taken from their source.
		folder := strings.ToLower(rules.Provider)
		inspect(t, func(node ast.Node) {
			if _, ok := node.(*ast.File); ok {
				for _, key := range slices.DeleteFunc(stringsIn(node), func(key string) bool { return !rules.ReservedKey(key) }) {
					actual = append(actual, describe(key))
				}
			}
		}, "pkg/providers/"+folder+"/"+folder+"tags")
		WantSame(t, table.Section+", for "+cloud+",", documented, actual)
	}
	for cloud := range all {
		t.Errorf("%s has no row for %s", table.Section, cloud)
	}
}

func TestTheCloudsLimitsAreAsDescribed(t *testing.T) {
	table := TableIn(t, "docs/reference/tagging.md#what-each-cloud-gets", "AWS")
	for _, rules := range clouds {
		key, value, why := rules.Sanitize("Example.org/Tier", "V2.4")
		if why != nil {
			t.Fatal(why)
		}
		for title, want := range map[string]string{
			"Tags per resource":             strconv.Itoa(rules.MaxTags),
			"Longest key, longest value":    fmt.Sprintf("%d, %d", rules.MaxKey, rules.MaxValue),
			"Example.org/Tier=V2.4 becomes": key + "=" + value,
		} {
			if !slices.ContainsFunc(table.Rows, func(row map[string]Cell) bool { return row[""].Text == title && row[rules.Provider].Text == want }) {
				t.Errorf("%s: %q must be %s for %s", table.Section, title, want, rules.Provider)
			}
		}
	}
}
