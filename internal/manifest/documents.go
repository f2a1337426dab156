package manifest

import (
	"bytes"
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"regexp"
	"slices"

	"golang.org/x/text/encoding"
	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"
	strictjson "sigs.k8s.io/json"
)

var separator = regexp.MustCompile(`^---[ \t]*(#.*)?\n?$`)

// aboutPools finds the words of a Shoot or one of MCM's objects that has lost its kind, or of the values that make one.
var aboutPools = regexp.MustCompile(`gardener\.cloud|sapcloud\.io|\b(workers|nodeTemplate|providerSpec)"?:`)

// documentReader collects the objects of several files within the limits. It loads all files before it parses the
// first, so that input past a limit is refused quickly.
type documentReader struct {
	usage
	loaded  []loadedFile
	buffer  bytes.Buffer
	objects []Object
	others  []OtherFile
}

type loadedFile struct {
	name string
	text []byte
	// inFolder says that nobody has named the file itself, so it need not be a manifest.
	inFolder bool
}

// document is one top-level value as JSON.
type document struct {
	raw json.RawMessage
	// repeated holds the paths of the keys that appear more than once in their map.
	repeated []string
}

// Read returns the objects in a stream of YAML or JSON documents, with lists flattened.
func Read(file string, from io.Reader) ([]Object, error) {
	var r documentReader
	if err := r.load(file, from, false); err != nil {
		return nil, err
	}
	return r.parseAll()
}

// load reads a file's text, and counts it against the limits.
func (r *documentReader) load(file string, from io.Reader, inFolder bool) error {
	text, err := r.readText(from)
	if err != nil {
		return fmt.Errorf("%s: %w", file, err)
	}
	for _, part := range parts(text) {
		if onlyComments(part) {
			continue
		}
		items := countItems(part)
		r.items, r.parts = r.items+items, r.parts+1
		if err := r.check(items); err != nil {
			return fmt.Errorf("%s: %w", file, err)
		}
	}
	r.loaded = append(r.loaded, loadedFile{file, text, inFolder})
	return nil
}

func (r *documentReader) readText(from io.Reader) ([]byte, error) {
	const usualSize = 1 << 20
	from = transform.NewReader(from, unicode.BOMOverride(encoding.UTF8Validator))
	r.buffer.Reset()
	_, err := io.CopyN(&r.buffer, from, usualSize)
	if err == nil {
		// Memory that is never written costs nothing, while each doubling of the buffer would leave a copy behind.
		r.buffer.Grow(MaxBytes)
		_, err = io.CopyN(&r.buffer, from, int64(MaxBytes-r.bytes-usualSize)+1)
	}
	if err != nil && !errors.Is(err, io.EOF) {
		return nil, err
	}
	r.bytes += r.buffer.Len()
	if err := r.check(0); err != nil {
		return nil, err
	}
	// YAML breaks lines at a lone CR too, and a document separator can follow one.
	text := bytes.ReplaceAll(r.buffer.Bytes(), []byte("\r\n"), []byte("\n"))
	for i := range text {
		if text[i] == '\r' {
			text[i] = '\n'
		}
	}
	return text, nil
}

func (r *documentReader) parseAll() ([]Object, error) {
	r.buffer = bytes.Buffer{}
	for i, file := range r.loaded {
		r.loaded[i].text = nil
		if err := r.parseFile(file); err != nil {
			return nil, fmt.Errorf("%s: %w", file.name, err)
		}
	}
	return r.objects, nil
}

func (r *documentReader) parseFile(file loadedFile) error {
	count, before := 0, len(r.objects)
	var noObject error
	for linesBefore, part := range parts(file.text) {
		documents, err := r.parse(part, linesBefore)
		if err != nil {
			return err
		}
		for _, d := range documents {
			count++
			if err := r.add(file.name, d); errors.Is(err, errNoObject) && file.inFolder {
				noObject = cmp.Or(noObject, fmt.Errorf("document %d: %w", count, err))
			} else if err != nil {
				return fmt.Errorf("document %d: %w", count, err)
			}
		}
	}
	if noObject == nil || len(r.objects) > before {
		return noObject
	}
	r.others = append(r.others, OtherFile{Name: file.name, MentionsPools: aboutPools.Match(file.text)})
	return nil
}

func (r *documentReader) add(file string, d document) error {
	switch {
	case len(d.repeated) >= maxRepeats:
		return fmt.Errorf("it repeats %d or more keys, the first being %s", maxRepeats, d.repeated[0])
	// The later object would replace the earlier one, and might be of a kind that is ignored.
	case slices.Contains(d.repeated, "kind"):
		return errors.New("kind appears twice; put a line with --- between two objects")
	}
	found, err := flatten(Object{File: file, raw: d.raw, Repeated: d.repeated}, 0)
	r.objects, r.documents = append(r.objects, found...), r.documents+max(1, len(found))
	return cmp.Or(err, r.check(0))
}

// parts yields the text between document separators, after the number of lines that come before it.
func parts(text []byte) func(yield func(int, []byte) bool) {
	return func(yield func(int, []byte) bool) {
		// Where files have been joined, each can start with a byte order mark.
		const mark = "\ufeff"
		start, end, linesBefore, lines := 0, 0, 0, 0
		for line := range bytes.Lines(text) {
			lines++
			if line[0] == '-' && separator.Match(line) {
				if end > start && !yield(linesBefore, bytes.TrimPrefix(text[start:end], []byte(mark))) {
					return
				}
				start, linesBefore = end+len(line), lines
			}
			end += len(line)
		}
		yield(linesBefore, bytes.TrimPrefix(text[start:end], []byte(mark)))
	}
}

// parse reads one YAML document, or a series of JSON values as jq writes it.
func (r *documentReader) parse(text []byte, linesBefore int) ([]document, error) {
	if onlyComments(text) {
		return nil, nil
	}
	if documents, ok := parseJSON(text); ok {
		return documents, nil
	}
	parse := r.parseYAML
	if tooLargeForYAML(text) {
		parse = r.parseLongList
	}
	d, err := parse(text, linesBefore)
	return []document{d}, err
}

func onlyComments(text []byte) bool {
	for line := range bytes.Lines(text) {
		if line = bytes.TrimSpace(line); len(line) > 0 && line[0] != '#' {
			return false
		}
	}
	return true
}

// parseJSON is needed because YAML lacks some of JSON's escapes.
func parseJSON(text []byte) (documents []document, ok bool) {
	for decoder := json.NewDecoder(bytes.NewReader(text)); len(documents) <= MaxObjects; {
		var d document
		if err := decoder.Decode(&d.raw); err != nil {
			return documents, errors.Is(err, io.EOF)
		}
		repeats, _ := strictjson.UnmarshalStrict(d.raw, new(any), strictjson.DisallowDuplicateFields)
		for _, repeat := range repeats {
			if field, ok := errors.AsType[strictjson.FieldError](repeat); ok {
				d.repeated = append(d.repeated, field.FieldPath())
			}
		}
		documents = append(documents, d)
	}
	// The caller refuses so many.
	return documents, true
}
