package tags

import (
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"strings"

	"go.yaml.in/yaml/v3"
)

var errNotMap = errors.New(`it must be a map, as in {"key": "value"} or lines of key: value`)

// parseMap reads a map annotation. Scalars keep the text that was typed, so 007 and no stay as they are.
func parseMap(text string) ([]Entry, error) {
	if len(text) > MaxMapBytes {
		return nil, fmt.Errorf("it has %d bytes and the limit is %d", len(text), MaxMapBytes)
	}
	// JSON gets its own parser, because the YAML parser rejects the \u surrogate pairs that many JSON encoders write
	// for emoji.
	if json.Valid([]byte(text)) {
		return parseJSONMap(text)
	}
	return parseYAMLMap(text)
}

func parseJSONMap(text string) ([]Entry, error) {
	decoder := json.NewDecoder(strings.NewReader(text))
	if open, err := decoder.Token(); err != nil || open != json.Delim('{') {
		return nil, errNotMap
	}
	var entries []Entry
	for decoder.More() {
		token, err := decoder.Token()
		if err != nil {
			return nil, err
		}
		key := fmt.Sprint(token)
		var raw json.RawMessage
		if err := decoder.Decode(&raw); err != nil {
			return nil, err
		}
		value := string(raw)
		switch raw[0] {
		case '{', '[':
			return nil, errNested(key)
		case '"':
			if err := json.Unmarshal(raw, &value); err != nil {
				return nil, err
			}
		}
		entries = append(entries, Entry{Source: FromMap, Origin: key, Key: key, Value: value})
	}
	return entries, nil
}

func parseYAMLMap(text string) ([]Entry, error) {
	decoder := yaml.NewDecoder(strings.NewReader(text))
	var document yaml.Node
	if err := decoder.Decode(&document); errors.Is(err, io.EOF) {
		return nil, nil
	} else if err != nil {
		return nil, fmt.Errorf("it is neither JSON nor YAML: %s", Quote(err.Error()))
	}
	if err := decoder.Decode(new(yaml.Node)); !errors.Is(err, io.EOF) {
		return nil, errors.New("text follows the map; keep all tags in one map")
	}
	root := document.Content[0]
	if root.Kind != yaml.MappingNode {
		return nil, errNotMap
	}
	var entries []Entry
	for i := 0; i+1 < len(root.Content); i += 2 {
		key, value := root.Content[i], root.Content[i+1]
		if key.Kind != yaml.ScalarNode || value.Kind != yaml.ScalarNode {
			return nil, errNested(key.Value)
		}
		// YAML would drop the first word of "&x y" and "!x y".
		if hasProperties(key) || hasProperties(value) {
			return nil, fmt.Errorf("line %d: text that starts with & or ! needs quotes", key.Line)
		}
		if err := CheckUnquoted(root, key, value); err != nil {
			return nil, fmt.Errorf("line %d: %w", key.Line, err)
		}
		entries = append(entries, Entry{Source: FromMap, Origin: key.Value, Key: key.Value, Value: value.Value})
	}
	return entries, nil
}

// CheckUnquoted catches two mistakes that YAML reads as an empty value, in a map annotation or in the policy's file.
func CheckUnquoted(parent, key, value *yaml.Node) error {
	switch {
	case value.Kind != yaml.ScalarNode || value.Style != 0 || value.Value != "":
	// In "color: #fff", the value is a comment.
	case key.LineComment+value.LineComment != "":
		return errors.New("text that starts with # needs quotes")
	// {team:blue} is one key.
	case parent.Style&yaml.FlowStyle != 0:
		return fmt.Errorf(`key %s has no value; put a space after the colon, or write ""`, Quote(key.Value))
	}
	return nil
}

func hasProperties(node *yaml.Node) bool {
	return node.Anchor != "" || node.Style&yaml.TaggedStyle != 0
}

func errNested(key string) error {
	return fmt.Errorf("key %s holds a list, map or alias, and a tag holds only text; put it in quotes", Quote(key))
}
