// Package docs reads the repository's Markdown files, so that tests can compare them with the product. Its own tests
// check what needs no cluster. The tests of cmd/driver check flags and command lines, and those of test/e2e run the
// commands.
package docs

import (
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"unicode"

	"github.com/yuin/goldmark"
	"github.com/yuin/goldmark/ast"
	"github.com/yuin/goldmark/extension"
	tableast "github.com/yuin/goldmark/extension/ast"
	"github.com/yuin/goldmark/text"
)

// Root is the repository's root, as seen from each package whose tests read the docs.
const Root = "../.."

// Page is one Markdown file.
type Page struct {
	// Path is relative to Root.
	Path    string
	Text    string
	Anchors []string
	Links   []string
	// Spans are the inline code spans, including those in tables.
	Spans  []string
	Blocks []Block
	Tables []Table
}

// Block is a code block.
type Block struct {
	// Section is the page's path and the anchor of the heading above the block, as in a link.
	Section        string
	Language, Text string
}

// Table is a table. Section is as in a Block.
type Table struct {
	Section string
	Columns []string
	// Rows hold their cells by the column's title.
	Rows []map[string]Cell
}

// Cell is a table cell's text without markup, and the code spans in it.
type Cell struct {
	Text  string
	Spans []string
}

// Pages reads every Markdown file of the repository.
func Pages(t testing.TB) []*Page {
	t.Helper()
	var pages []*Page
	for _, path := range Files(t, ".", ".md") {
		source, err := os.ReadFile(filepath.Join(Root, path))
		if err != nil {
			t.Fatal(err)
		}
		pages = append(pages, Parse(path, source))
	}
	return pages
}

// Files returns the files with an extension below a folder of the repository, except for build output.
func Files(t testing.TB, folder, extension string) (paths []string) {
	t.Helper()
	err := fs.WalkDir(os.DirFS(Root), folder, func(path string, entry fs.DirEntry, err error) error {
		if slices.Contains([]string{".git", "bin", "dist"}, path) && entry.IsDir() {
			return fs.SkipDir
		}
		if filepath.Ext(path) == extension {
			paths = append(paths, path)
		}
		return err
	})
	if err != nil || len(paths) == 0 {
		t.Fatalf("found %d %s files in %s: %v", len(paths), extension, folder, err)
	}
	return paths
}

// Blocks returns the code blocks of all pages.
func Blocks(t testing.TB) (blocks []Block) {
	t.Helper()
	for _, page := range Pages(t) {
		blocks = append(blocks, page.Blocks...)
	}
	return blocks
}

// TableIn returns the first table of a section that has this column.
func TableIn(t testing.TB, section, column string) Table {
	t.Helper()
	for _, page := range Pages(t) {
		for _, table := range page.Tables {
			if table.Section == section && slices.Contains(table.Columns, column) {
				return table
			}
		}
	}
	t.Fatalf("%s has no table with the column %q", section, column)
	return Table{}
}

// Spans returns the code spans in one column.
func (t Table) Spans(column string) (spans []string) {
	for _, row := range t.Rows {
		spans = append(spans, row[column].Spans...)
	}
	return spans
}

// WantSame fails the test for each name that is only in the docs or only in the code.
func WantSame(t testing.TB, section string, documented, actual []string) {
	t.Helper()
	for _, name := range documented {
		if !slices.Contains(actual, name) {
			t.Errorf("%s lists %s, which the code does not have", section, name)
		}
	}
	for _, name := range actual {
		if !slices.Contains(documented, name) {
			t.Errorf("%s lacks %s", section, name)
		}
	}
}

// Parse reads one page. Its path is relative to Root.
func Parse(path string, source []byte) *Page {
	page := &Page{Path: path, Text: string(source)}
	section := path
	document := goldmark.New(goldmark.WithExtensions(extension.Table)).Parser().Parse(text.NewReader(source))
	walk(document, func(node ast.Node) {
		switch node := node.(type) {
		case *ast.Heading:
			section = path + "#" + page.addAnchor(cellOf(node, source).Text)
		case *ast.Link:
			page.Links = append(page.Links, string(node.Destination))
		case *ast.Image:
			page.Links = append(page.Links, string(node.Destination))
		case *ast.CodeSpan:
			page.Spans = append(page.Spans, cellOf(node, source).Text)
		case *ast.FencedCodeBlock:
			page.Blocks = append(page.Blocks, Block{section, string(node.Language(source)), string(node.Lines().Value(source))})
		case *ast.CodeBlock:
			page.Blocks = append(page.Blocks, Block{section, "", string(node.Lines().Value(source))})
		case *tableast.Table:
			page.Tables = append(page.Tables, tableOf(section, node, source))
		}
	})
	return page
}

func walk(root ast.Node, visit func(ast.Node)) {
	visit(root)
	for child := root.FirstChild(); child != nil; child = child.NextSibling() {
		walk(child, visit)
	}
}

// addAnchor names a heading as GitHub does.
func (p *Page) addAnchor(heading string) string {
	name := strings.Map(func(r rune) rune {
		switch {
		case r == ' ':
			return '-'
		case r == '-' || r == '_' || unicode.IsLetter(r) || unicode.IsDigit(r):
			return unicode.ToLower(r)
		}
		return -1
	}, heading)
	anchor := name
	for n := 1; slices.Contains(p.Anchors, anchor); n++ {
		anchor = fmt.Sprintf("%s-%d", name, n)
	}
	p.Anchors = append(p.Anchors, anchor)
	return anchor
}

func tableOf(section string, node *tableast.Table, source []byte) Table {
	table := Table{Section: section}
	for cell := node.FirstChild().FirstChild(); cell != nil; cell = cell.NextSibling() {
		table.Columns = append(table.Columns, cellOf(cell, source).Text)
	}
	for row := node.FirstChild().NextSibling(); row != nil; row = row.NextSibling() {
		cells, cell := map[string]Cell{}, row.FirstChild()
		// The parser gives each row as many cells as the header has.
		for _, column := range table.Columns {
			cells[column], cell = cellOf(cell, source), cell.NextSibling()
		}
		table.Rows = append(table.Rows, cells)
	}
	return table
}

func cellOf(root ast.Node, source []byte) (cell Cell) {
	walk(root, func(node ast.Node) {
		if words, ok := node.(*ast.Text); ok {
			cell.Text += string(words.Value(source))
		}
		if _, ok := node.(*ast.CodeSpan); ok && node != root {
			cell.Spans = append(cell.Spans, cellOf(node, source).Text)
		}
	})
	return cell
}
