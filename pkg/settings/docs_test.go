package settings_test

import (
	"fmt"
	"os"
	"strings"
	"testing"

	"github.com/mcm-driver/mcm-driver/pkg/settings"
)

func TestTheDocsListEverySetting(t *testing.T) {
	var table strings.Builder
	table.WriteString("|---|---|---|\n")
	for _, cloud := range settings.Clouds {
		for _, s := range settings.Of(cloud) {
			fmt.Fprintf(&table, "| `%s` | `%s` | %s |\n", cloud, s.Name, s.Values)
		}
	}
	page, err := os.ReadFile("../../docs/reference/settings.md")
	if err != nil || !strings.Contains(string(page), table.String()+"\n") {
		t.Errorf("docs/reference/settings.md must have these rows (%v):\n%s", err, table.String())
	}
}
