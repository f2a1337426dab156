// Package imports tests that imports run one way, as docs/internals/architecture.md describes.
package imports

import (
	"go/parser"
	"go/token"
	"io/fs"
	"os"
	"path"
	"slices"
	"strings"
	"testing"
)

const (
	root   = "../.."
	module = "github.com/mcm-driver/mcm-driver/"
)

var (
	productFolders = []string{"cmd", "internal", "pkg", "extension/cmd", "extension/pkg"}
	clouds         = []string{"pkg/providers/aws", "pkg/providers/azure", "pkg/providers/gcp"}
	cloudRules     = []string{"pkg/providers/aws/awstags", "pkg/providers/azure/azuretags", "pkg/providers/gcp/gcptags"}
	cloudSDKs      = []string{"github.com/aws", "github.com/Azure", "google.golang.org/api", "cloud.google.com"}
)

// edge is one import. Packages of this module are named by their folder.
type edge struct{ from, to string }

func within(pkg string, folders ...string) bool {
	return slices.ContainsFunc(folders, func(folder string) bool { return pkg == folder || strings.HasPrefix(pkg, folder+"/") })
}

// productImports returns the imports of the driver's and the extension's code, without those of its tests. It parses the files itself, so
// that it sees those of every platform.
func productImports(t *testing.T) (edges []edge) {
	t.Helper()
	for _, folder := range productFolders {
		err := fs.WalkDir(os.DirFS(root), folder, func(name string, _ fs.DirEntry, err error) error {
			if err != nil || path.Ext(name) != ".go" || strings.HasSuffix(name, "_test.go") {
				return err
			}
			file, err := parser.ParseFile(token.NewFileSet(), path.Join(root, name), nil, parser.ImportsOnly)
			if err != nil {
				return err
			}
			for _, spec := range file.Imports {
				e := edge{path.Dir(name), strings.TrimPrefix(strings.Trim(spec.Path.Value, `"`), module)}
				if !slices.Contains(edges, e) {
					edges = append(edges, e)
				}
			}
			return nil
		})
		if err != nil {
			t.Fatal(err)
		}
	}
	if known := (edge{"cmd/driver", clouds[0]}); !slices.Contains(edges, known) {
		t.Fatalf("the import %v was not found, so the rules would check nothing", known)
	}
	return edges
}

func TestImportsFollowTheLayers(t *testing.T) {
	rules := map[string]func(edge) bool{
		"pkg imports nothing internal": func(e edge) bool {
			return within(e.from, "pkg") && within(e.to, "internal", "cmd")
		},
		"only cmd/driver imports a provider, and the extension just its rules": func(e edge) bool {
			return e.from != "cmd/driver" && (!within(e.from, "extension") || !within(e.to, cloudRules...)) && slices.ContainsFunc(clouds, func(cloud string) bool { return within(e.to, cloud) && !within(e.from, cloud) })
		},
		"only the providers import a cloud's SDK": func(e edge) bool {
			return within(e.to, cloudSDKs...) && !within(e.from, clouds...)
		},
		"only the commands import internal/cli": func(e edge) bool {
			return within(e.to, "internal/cli") && !within(e.from, "cmd/driver", "internal/cli")
		},
		"the rules that the extension imports need no SDK": func(e edge) bool {
			return within(e.from, cloudRules...) && within(e.to, cloudSDKs...)
		},
		"Compute Engine is called through cloud.google.com/go/compute, since the older SDK gets only critical fixes": func(e edge) bool {
			return within(e.to, "google.golang.org/api/compute")
		},
		"the controllers know no cloud": func(e edge) bool {
			return within(e.from, "internal/controller") && within(e.to, "pkg/providers")
		},
		"the driver imports no test code": func(e edge) bool {
			return within(e.to, "test")
		},
	}
	for _, e := range productImports(t) {
		for rule, breaks := range rules {
			if breaks(e) {
				t.Errorf("%s imports %s, against the rule that %s", e.from, e.to, rule)
			}
		}
	}
}

// The compiler refuses cycles between packages. This refuses them between folders with all their subfolders.
func TestNoTwoFoldersImportEachOther(t *testing.T) {
	examples := map[edge]edge{}
	for _, e := range productImports(t) {
		if !within(e.to, productFolders...) || within(e.from, e.to) || within(e.to, e.from) {
			continue
		}
		// These are the two neighbouring folders at which the paths part.
		folders := e
		for !within(e.to, path.Dir(folders.from)) && path.Dir(folders.from) != "." {
			folders.from = path.Dir(folders.from)
		}
		for path.Dir(folders.to) != path.Dir(folders.from) {
			folders.to = path.Dir(folders.to)
		}
		if back, ok := examples[edge{folders.to, folders.from}]; ok {
			t.Errorf("%s and %s import each other: %s imports %s, and %s imports %s", folders.from, folders.to, e.from, e.to, back.from, back.to)
		}
		examples[folders] = e
	}
}

// Gardener's module is large, and only the extension needs it.
func TestTheDriverDoesNotDependOnGardener(t *testing.T) {
	text, err := os.ReadFile(path.Join(root, "go.mod"))
	if err != nil {
		t.Fatal(err)
	}
	for _, word := range strings.Fields(string(text)) {
		if within(word, "github.com/gardener/gardener", module+"extension") {
			t.Errorf("go.mod names %s", word)
		}
	}
}
