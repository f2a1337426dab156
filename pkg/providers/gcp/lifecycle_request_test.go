package gcp_test

import (
	"fmt"
	"maps"
	"net/http"
	"os"
	"regexp"
	"slices"
	"strings"
	"testing"
)

// differences are the fields in which a launch differs from the upstream provider's on purpose. A star stands for an
// index or a key. docs/reference/gcp.md has the same table.
var differences = [][2]string{
	{"query.requestId", "Added, so that Google ignores a request that is sent again"},
	{"body.disks.*.initializeParams.labels.*", "The class's `labels` are added to each persistent disk"},
	{"body.shieldedInstanceConfig.*", "A `false` is sent and takes effect; upstream drops it. `vtpm: false` also turns off integrity monitoring unless that is set"},
}

// flatten returns the leaves of a JSON value by their paths. An empty object or list is a leaf.
func flatten(path string, value any) labels {
	children := object{}
	switch value := value.(type) {
	case object:
		children = value
	case []any:
		for i, item := range value {
			children[fmt.Sprint(i)] = item
		}
	}
	if len(children) == 0 {
		return labels{path: fmt.Sprintf("%#v", value)}
	}
	leaves := labels{}
	for key, child := range children {
		maps.Copy(leaves, flatten(strings.TrimPrefix(path+"."+key, "."), child))
	}
	return leaves
}

// sentWrites returns the requests that changed something, in the form of the recordings.
func (f *fixture) sentWrites() (writes []object) {
	for _, req := range f.wire.sent {
		if req.Method == http.MethodGet || !strings.HasPrefix(req.URL.Path, "/compute/") || strings.HasSuffix(req.URL.Path, "/wait") {
			continue
		}
		query := req.URL.Query()
		write := object{"method": req.Method, "path": req.URL.Path, "apiVersion": query.Get("$apiVersion") + req.Header.Get("X-Goog-Api-Version"),
			"body": decode[object](f, string(f.cloud.InsertRequest("machine-0")))}
		for name := range query {
			write["query."+name] = query.Get(name)
		}
		writes = append(writes, write)
	}
	return writes
}

func TestExampleClassesAreLaunchedAsUpstreamDoes(t *testing.T) {
	t.Parallel()
	used := map[string]bool{}
	for _, c := range []struct {
		example, patch string
		// dropped are the fields that upstream leaves out after the patch.
		dropped []string
	}{
		{"gardener", `{}`, nil},
		{"all-fields", `{}`, nil},
		{"all-fields", `{"shieldedInstanceConfiguration":{"vtpm":false,"integrityMonitoring":null}}`,
			[]string{"body.shieldedInstanceConfig.enableVtpm", "body.shieldedInstanceConfig.enableIntegrityMonitoring"}},
	} {
		f := newFixture(t)
		f.loadExample(c.example)
		f.patchSpec(c.patch)
		created, err := f.create(machine("machine-0", nil))
		f.must(err)
		text, err := os.ReadFile("testdata/" + c.example + ".requests.json")
		f.must(err)
		// Only the project of the Secret differs here. The class names the example's.
		ours := strings.NewReplacer(f.cloud.Project(), "example-project").Replace
		recorded := decode[struct {
			NodeName, ProviderID string
			Requests             []object
		}](f, string(text))
		equal(f, "node name and providerID", []string{created.NodeName, ours(created.ProviderID)}, []string{recorded.NodeName, recorded.ProviderID})
		sent := f.sentWrites()
		if len(sent) != len(recorded.Requests) {
			t.Fatalf("%s: %d writes were sent, and upstream sends %d", c.example, len(sent), len(recorded.Requests))
		}
		for i, request := range recorded.Requests {
			got, want := flatten("", sent[i]), flatten("", request)
			maps.DeleteFunc(want, func(path, _ string) bool { return slices.Contains(c.dropped, path) })
			for path, value := range got {
				got[path] = ours(value)
				// A difference only ever adds a field, so it hides no change to one that upstream sends.
				if _, upstreamSends := want[path]; !upstreamSends {
					if field := differenceOf(path); field != "" {
						used[field] = true
						delete(got, path)
					}
				}
			}
			equal(f, c.example, got, want)
		}
	}
	for _, difference := range differences {
		if !used[difference[0]] {
			t.Errorf("no request differs in %s", difference[0])
		}
	}
}

func TestUserDataThatIsNotUTF8IsSentAsUpstreamDoes(t *testing.T) {
	f := parallel(t)
	f.secret.Data["userData"] = []byte("caf\xe9\xff <ü>")
	f.launch("node-a", nil)
	sent := flatten("", decode[object](f, string(f.cloud.InsertRequest("node-a"))))
	equal(f, "user data", sent["metadata.items.0.value"], fmt.Sprintf("%q", "caf\uFFFD\uFFFD <ü>"))
}

func differenceOf(path string) string {
	for _, difference := range differences {
		if regexp.MustCompile("^" + strings.ReplaceAll(regexp.QuoteMeta(difference[0]), `\*`, `[^.]+`) + "$").MatchString(path) {
			return difference[0]
		}
	}
	return ""
}

func TestDocsListTheSameDifferences(t *testing.T) {
	t.Parallel()
	docs, err := os.ReadFile("../../../docs/reference/gcp.md")
	if err != nil {
		t.Fatal(err)
	}
	table := "| Field of `instances.insert` | Here |\n|---|---|\n"
	for _, difference := range differences {
		table += "| `" + difference[0] + "` | " + difference[1] + " |\n"
	}
	if !strings.Contains(string(docs), table+"\n") {
		t.Errorf("docs/reference/gcp.md lacks this table:\n%s", table)
	}
}
