package gcp

import (
	"os"
	"strings"
	"testing"

	"github.com/mcm-driver/mcm-driver/test/fieldtable"
)

func TestEveryFieldIsInOneRow(t *testing.T) {
	for _, fault := range fieldtable.Faults(settingsTable) {
		t.Error(fault)
	}
}

func TestDocsHoldTheTableOfFields(t *testing.T) {
	page, err := os.ReadFile("../../../docs/reference/gcp.md")
	if err != nil {
		t.Fatal(err)
	}
	if table := fieldtable.Markdown(settingsTable); !strings.Contains(string(page), "\n\n"+table+"\n") {
		t.Errorf("docs/reference/gcp.md must contain this table:\n%s", table)
	}
}
