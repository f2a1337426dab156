package cluster

import (
	"context"
	"encoding/json"
	"fmt"
	"io"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

const pageSize = "500"

type query struct {
	accept, labels, fields string
	// limit is the most objects to accept, or zero.
	limit int
}

// pages lists in pages, and holds one object at a time. client-go's dynamic client and pager hold whole pages as
// maps, which takes several times the memory and the CPU time.
func pages[Item any](ctx context.Context, c *Client, resource Resource, namespace string, q query, visit func(*Item)) error {
	count := 0
	tooMany := fmt.Errorf("there are more than %d, which is the limit", q.limit)
	take := func(raw json.RawMessage) error {
		if count++; q.limit > 0 && count > q.limit {
			return tooMany
		}
		item, err := decode[Item](resource, raw)
		if err == nil {
			visit(item)
		}
		return err
	}
	for token := ""; ; {
		body, err := at(c.rest.Get(), resource, namespace).SetHeader("Accept", q.accept).Param("limit", pageSize).Param("continue", token).
			Param("labelSelector", q.labels).Param("fieldSelector", q.fields).Stream(ctx)
		var meta metav1.ListMeta
		if err == nil {
			meta, err = readPage(body, take)
			_ = body.Close()
		}
		// The API server counts what is left, unless there is a selector.
		if left := meta.RemainingItemCount; err == nil && left != nil && q.limit > 0 && int64(count)+*left > int64(q.limit) {
			err = tooMany
		}
		if err != nil {
			return fmt.Errorf("list %s: %w", resource.name, err)
		}
		if token = meta.Continue; token == "" {
			return nil
		}
	}
}

// readPage decodes one item at a time. A page of Machines with large annotations can take hundreds of megabytes.
func readPage(body io.Reader, take func(json.RawMessage) error) (meta metav1.ListMeta, err error) {
	decoder := json.NewDecoder(body)
	var field json.Token
	for _, err = decoder.Token(); err == nil && decoder.More(); {
		switch field, err = decoder.Token(); field {
		case nil:
		case "items":
			err = readItems(decoder, take)
		case "metadata":
			err = decoder.Decode(&meta)
		default:
			err = decoder.Decode(new(json.RawMessage))
		}
	}
	if err == nil {
		// Without its closing brace, the page was cut short.
		_, err = decoder.Token()
	}
	return meta, err
}

func readItems(decoder *json.Decoder, take func(json.RawMessage) error) error {
	// An empty list of metadata has null for its items.
	if start, err := decoder.Token(); start == nil {
		return err
	}
	var raw json.RawMessage
	for decoder.More() {
		if err := decoder.Decode(&raw); err != nil {
			return err
		}
		if err := take(raw); err != nil {
			return err
		}
	}
	_, err := decoder.Token()
	return err
}
