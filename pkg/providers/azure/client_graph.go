package azure

import (
	"context"
	"strings"
)

// graphQuery is a query of Resource Graph, whose answers lag behind the resources.
type graphQuery struct {
	// subscriptions is nil for all that the credentials may read.
	subscriptions []string
	// clauses must project the id, without which Resource Graph does not page through its results.
	clauses []string
}

type graphPage struct {
	Data      []graphRow `json:"data"`
	SkipToken string     `json:"$skipToken"`
}

type graphRow struct {
	ID, Type, Name, Location, ManagedBy string
	Tags                                map[string]string
}

func (q graphQuery) request(skipToken string) request {
	var body struct {
		Subscriptions []string `json:"subscriptions,omitempty"`
		Query         string   `json:"query"`
		Options       struct {
			SkipToken string `json:"$skipToken,omitempty"`
		} `json:"options"`
	}
	body.Subscriptions, body.Options.SkipToken = q.subscriptions, skipToken
	body.Query = "Resources\n| " + strings.Join(q.clauses, "\n| ") + "\n| order by id asc"
	return request{op: queryGraph, link: "/providers/Microsoft.ResourceGraph/resources?api-version=" + graphVersion, body: body}
}

// graphAsker sends one request of a query. Tagging paces its requests, and the lifecycle does not.
type graphAsker func(context.Context, request, *graphPage) error

// run reads all pages, and stops if a page token repeats.
func (q graphQuery) run(ctx context.Context, ask graphAsker) (all []graphRow, _ error) {
	for skipToken, seen := "", map[string]bool{}; !seen[skipToken]; {
		seen[skipToken] = true
		var page graphPage
		if err := ask(ctx, q.request(skipToken), &page); err != nil {
			return nil, err
		}
		all, skipToken = append(all, page.Data...), page.SkipToken
	}
	return all, nil
}

// askGraph is the lifecycle's graphAsker.
func (c *client) askGraph(ctx context.Context, r request, page *graphPage) error {
	if f := c.call(ctx, r, page); f != nil {
		return f
	}
	return nil
}

// kql returns text as a string literal.
func kql(text string) string {
	return "'" + strings.NewReplacer(`\`, `\\`, `'`, `\'`, "\n", `\n`, "\r", `\r`, "\t", `\t`).Replace(text) + "'"
}
