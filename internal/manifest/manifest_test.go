package manifest_test

import (
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
	"golang.org/x/text/encoding/unicode"

	"github.com/mcm-driver/mcm-driver/internal/manifest"
)

const (
	clean = `apiVersion: example.com/v1
kind: Pool
metadata:
  name: a
  namespace: ns
note: |
  Zürich
  007
---
apiVersion: example.com/v1
kind: Pool
metadata:
  name: b
`
	jsonA = `{"apiVersion": "example.com\/v1", "kind": "Pool", "metadata": {"name": "a", "namespace": "ns"}, "note": "Z\u00fcrich\n007\n"}`
	jsonB = "{\n\t\"apiVersion\": \"example.com/v1\",\n\t\"kind\": \"Pool\",\n\t\"metadata\": {\"name\": \"b\"}\n}"
)

func utf16(order unicode.Endianness, text string) string {
	encoded, _ := unicode.UTF16(order, unicode.UseBOM).NewEncoder().String(text)
	return encoded
}

var spellings = map[string]string{
	"clean":             clean,
	"CRLF":              strings.ReplaceAll(clean, "\n", "\r\n"),
	"CR":                strings.ReplaceAll(clean, "\n", "\r"),
	"BOM":               "\ufeff" + clean,
	"joined BOM files":  "\ufeff" + strings.ReplaceAll(clean, "---\n", "---\n\ufeff"),
	"UTF-16LE":          utf16(unicode.LittleEndian, strings.ReplaceAll(clean, "\n", "\r\n")),
	"UTF-16BE":          utf16(unicode.BigEndian, clean),
	"no final newline":  strings.TrimSpace(clean),
	"Helm's output":     "---\n# Source: empty.yaml\n---\n" + strings.ReplaceAll(clean, "---\n", "--- # next\n\n") + "---\n",
	"end markers":       strings.ReplaceAll(clean, "---\n", "...\n---\n") + "...\n",
	"JSON stream":       jsonA + "\n" + jsonB,
	"JSON with a BOM":   "\ufeff" + jsonA + jsonB,
	"JSON documents":    jsonA + "\n---\n" + jsonB,
	"JSON array":        "[" + strings.ReplaceAll(jsonA, `\/`, "/") + "," + jsonB + "]",
	"kubectl get, JSON": `{"apiVersion": "v1", "kind": "List", "items": [` + jsonA + "," + jsonB + "]}",
	"kubectl get, YAML": `apiVersion: v1
items:
- apiVersion: example.com/v1
  kind: Pool
  metadata: {name: a, namespace: ns}
  note: "Zürich\n007\n"
- {apiVersion: example.com/v1, kind: Pool, metadata: {generateName: b}}
kind: List
`,
	"typed list": `{"apiVersion": "example.com/v1", "kind": "PoolList", "items": [
		{"metadata": {"name": "a", "namespace": "ns"}, "note": "Zürich\n007\n"}, {"metadata": {"name": "b"}}]}`,
}

func TestEverySpellingReadsAlike(t *testing.T) {
	want := []string{"example.com Pool ns/a Zürich\n007\n", "example.com Pool b "}
	for name, text := range spellings {
		t.Run(name, func(t *testing.T) {
			objects, err := manifest.Read("f", strings.NewReader(text))
			if err != nil {
				t.Fatal(err)
			}
			var got []string
			for _, o := range objects {
				var body struct {
					Note string `json:"note"`
				}
				if err := o.Decode(&body); err != nil {
					t.Fatal(err)
				}
				got = append(got, o.Group()+" "+o.String()+" "+body.Note)
			}
			if diff := cmp.Diff(want, got); diff != "" {
				t.Error(diff)
			}
		})
	}
}

var broken = map[string]string{
	clean + "\tbad: indent\n":                          "f: not valid YAML or JSON: yaml: line 13:",
	jsonA[:40]:                                         "f: not valid YAML or JSON: yaml:",
	"just words":                                       "f: document 1: it is plain text",
	clean + "---\nmetadata: {name: c}\n":               "f: document 3: apiVersion or kind is missing",
	"[{apiVersion: v1, kind: A}, 7]":                   "f: document 1: items[1]: it is plain text",
	"{apiVersion: v1, kind: A, metadata: {name: 007}}": "f: document 1: metadata.name: found a number where quoted text belongs",
	"{apiVersion: v1, kind: List, items: {}}":          "f: document 1: items: found a map where a list belongs",
	strings.Replace(clean, "---\n", "", 1):             "f: document 1: kind appears twice",
	strings.Replace(clean, "---\n", "...\n", 1):        "f: not valid YAML or JSON:",
	clean + "--- {apiVersion: v1, kind: A}":            "line 14: a document must start with ---",
	"[[[[[[[]]]]]]]":                                   "nested too deeply",
	"note: Z\xfcrich":                                  "f: encoding: invalid UTF-8",
}

func TestErrorsSayWhere(t *testing.T) {
	for text, want := range broken {
		if _, err := manifest.Read("f", strings.NewReader(text)); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%q: got %v, want %q", text, err, want)
		}
	}
}

func tree(t *testing.T, files map[string]string) {
	t.Chdir(t.TempDir())
	for name, text := range files {
		if err := errors.Join(os.MkdirAll(filepath.Dir(name), 0o700), os.WriteFile(name, []byte(text), 0o600)); err != nil {
			t.Fatal(err)
		}
	}
}

func TestReadAllNamesTheFoldersThatItSkips(t *testing.T) {
	tree(t, map[string]string{
		"d/a.json": jsonA, "d/b.YML": jsonB, "d/README.md": "Not a manifest", "d/policy.yaml": "ignored: [a]",
		"d/docs/README.md": "Nor this", "d/eu/west/c.yaml": jsonA, "elsewhere/d.yaml": jsonB,
	})
	if err := errors.Join(os.Symlink("../elsewhere", "d/linked"), os.Symlink("../docs", "d/docs/loop")); err != nil {
		t.Fatal(err)
	}
	for _, test := range []struct {
		paths          string
		recursive      bool
		files, skipped string
	}{
		{"d -", false, "d/a.json d/b.YML stdin", "d/eu d/linked"},
		{"d", true, "d/a.json d/b.YML d/eu/west/c.yaml d/linked/d.yaml", ""},
		{"d d/eu/west elsewhere/d.yaml", false, "d/a.json d/b.YML d/eu/west/c.yaml elsewhere/d.yaml", ""},
	} {
		in, err := manifest.ReadAll(strings.Fields(test.paths), manifest.Options{Stdin: strings.NewReader(jsonB), Recursive: test.recursive, Except: []string{"d/policy.yaml"}})
		var files []string
		for _, o := range in.Objects {
			files = append(files, o.File)
		}
		if err != nil || strings.Join(files, " ") != test.files || strings.Join(in.SkippedFolders, " ") != test.skipped {
			t.Errorf("%+v: read %q and skipped %q: %v", test, files, in.SkippedFolders, err)
		}
	}
	if _, err := manifest.ReadAll([]string{"gone.yaml"}, manifest.Options{}); !os.IsNotExist(err) {
		t.Errorf("a missing file gave %v", err)
	}
}

func TestRepeatedKeysAreFoundInYAMLAndJSON(t *testing.T) {
	const item = `{"apiVersion": "v1", "kind": "A", "spec": {"list": [{}, {"a": {"b": "1"}, "a": {}}]}}`
	for _, text := range []string{"[" + jsonB + "," + item + "]", `{"apiVersion": "v1", "kind": "List", "items": [` + jsonB + "," + item + "]}"} {
		for _, text := range []string{text, strings.NewReplacer(`"`, "'", "\t", " ").Replace(text)} {
			objects, err := manifest.Read("f", strings.NewReader(text))
			if err != nil || len(objects[0].Repeated) > 0 || !slices.Equal(objects[1].Repeated, []string{"spec.list[1].a"}) {
				t.Errorf("%s: got %v, %v", text, objects, err)
			}
		}
	}
	objects, err := manifest.Read("f", strings.NewReader("{apiVersion: v1, kind: A, a: &a {b: 1}, c: {<<: *a, b: 2}}"))
	if err != nil || len(objects[0].Repeated) > 0 {
		t.Errorf("overriding a merged key is no repeat: %v, %v", objects, err)
	}
}

type endless struct{}

func (endless) Read(p []byte) (int, error) {
	return copy(p, strings.Repeat("#", len(p))), nil
}

func TestInputPastALimitIsRefusedBeforeItIsExpanded(t *testing.T) {
	nested := "a0: &a0 [x, x]\n"
	for i := 1; i < 40; i++ {
		nested += fmt.Sprintf("a%d: &a%d [*a%d, *a%d]\n", i, i, i-1, i-1)
	}
	for name, test := range map[string]struct {
		text io.Reader
		want string
	}{
		"endless":          {endless{}, "limit of 64 MiB"},
		"aliased text":     {strings.NewReader("a: &a " + strings.Repeat("x", 100_000) + "\nb: [" + strings.Repeat("*a,", 3000) + "]"), "limit of 16 MiB"},
		"many documents":   {strings.NewReader(strings.Repeat("null ", manifest.MaxObjects+1)), "limit of 100000 objects"},
		"many lines":       {strings.NewReader(strings.Repeat("null"+strings.Repeat("\n", 700_000)+"---\n", 3)), "limit of 2000000 lines"},
		"nested aliases":   {strings.NewReader(nested), "limit of 1000000 lines and list items"},
		"alias in itself":  {strings.NewReader("a: &a [*a]"), "an alias inside its own anchor"},
		"one large object": {strings.NewReader("a: " + strings.Repeat("x", manifest.MaxYAMLBytes)), "limit of 4 MiB"},
		"large by aliases": {strings.NewReader("a: &a " + strings.Repeat("x", 100_000) + "\nb: [" + strings.Repeat("*a,", 50) + "]"), "limit of 4 MiB"},
		"one long object":  {strings.NewReader("a:\n" + strings.Repeat("- b\n", manifest.MaxYAMLItems/2)), "200000 lines and list items"},
		// The syntax error would come first if parsing began before all was counted.
		"counted first": {strings.NewReader("'\n---\n" + strings.Repeat("a\n---\n", manifest.MaxObjects)), "limit of 100000 objects"},
		"long list":     {strings.NewReader("[" + strings.Repeat("0,", manifest.MaxDocumentItems) + "0]"), "limit of 1000000 lines and list items"},
	} {
		if _, err := manifest.Read("f", test.text); err == nil || !strings.Contains(err.Error(), test.want) {
			t.Errorf("%s: got %v, want %q", name, err, test.want)
		}
	}
}

func TestALargeFileIsRefusedWithoutBeingRead(t *testing.T) {
	tree(t, map[string]string{"large.yaml": "\xff"})
	if err := os.Truncate("large.yaml", 2<<30); err != nil {
		t.Fatal(err)
	}
	if _, err := manifest.ReadAll([]string{"large.yaml"}, manifest.Options{}); !strings.Contains(fmt.Sprint(err), "limit of 64 MiB") {
		t.Error(err)
	}
}

func TestAListThatIsTooLongToParseAtOnceReadsLikeAShortOne(t *testing.T) {
	const items = "- metadata: {name: a}\n  note: |\n    - x\n\n# comment\n- metadata: {name: b}\n  note: one\n  note: two\n"
	for _, indent := range []string{"", "  "} {
		// Blank lines count as items, and cost no time to parse.
		list := strings.ReplaceAll("\n"+items+"- metadata: {name: c}", "\n", "\n"+indent)
		list = strings.ReplaceAll(list, "}\n", "}"+strings.Repeat("\n", manifest.MaxYAMLItems/2))
		text := "apiVersion: v1\nitems:" + list + "\nkind: PoolList\n"
		objects, err := manifest.Read("f", strings.NewReader(text))
		got := ""
		for _, o := range objects {
			var body struct {
				Note string `json:"note"`
			}
			err = errors.Join(err, o.Decode(&body))
			got += fmt.Sprintf("%s %q %v, ", o, body.Note, o.Repeated)
		}
		if want := `Pool a "- x\n" [], Pool b "two" [note], Pool c "" [], `; err != nil || got != want {
			t.Errorf("got %s and %v, want %s", got, err, want)
		}
		if _, err := manifest.Read("f", strings.NewReader(text+"items: []\n")); err == nil {
			t.Error("a second list of items was accepted")
		}
	}
}

func TestASyntaxErrorNeverQuotesASecret(t *testing.T) {
	for _, value := range []string{"*hunter2", "!!int hunter2", "{{ hunter2 }}", "{~: hunter2}", "'hunter2", "!a!hunter2 b", "x\n---x: *hunter2"} {
		_, err := manifest.Read("f", strings.NewReader(clean+"---\nstringData:\n  password: "+value+"\n"))
		if err == nil || strings.Contains(err.Error(), "hunter2") || !strings.Contains(err.Error(), "line 1") {
			t.Errorf("%s gave %v", value, err)
		}
	}
}

func FuzzRead(f *testing.F) {
	for _, text := range spellings {
		f.Add(text)
	}
	for text := range broken {
		f.Add(text)
	}
	f.Fuzz(func(t *testing.T, text string) {
		objects, err := manifest.Read("f", strings.NewReader(text))
		if err != nil && !strings.HasPrefix(err.Error(), "f: ") {
			t.Errorf("the error does not name the file: %v", err)
		}
		for _, o := range objects {
			if err := o.Decode(new(struct{})); err != nil || o.Kind == "" || o.APIVersion == "" {
				t.Errorf("%s is no object: %v", o, err)
			}
		}
	})
}
