package main

import (
	"errors"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"github.com/mcm-driver/mcm-driver/test/stack"
)

func TestTheDemoTellsItsStoryAndLeavesNoFiles(t *testing.T) {
	scratch := t.TempDir()
	t.Setenv("TMPDIR", scratch)
	var out strings.Builder
	err := run(t.Context(), &out, "aws")
	if errors.Is(err, stack.ErrNoAssets) && os.Getenv("CI") != "true" {
		t.Skip(err)
	}
	if err != nil {
		t.Fatalf("%v\n%s", err, &out)
	}
	const (
		untouched = `runs \S+:upstream, .*\n(.* VMTagsSynced: absent +no tags\n)+`
		edited    = ` +cost-center=4711 team=blue env=prod tier=gold\n){2}`
	)
	story := regexp.MustCompile(strings.Join([]string{
		`harbor ` + untouched + ` +meadow ` + untouched,
		`harbor runs mcm-driver:.*\n(.* Synced +cost-center=4711 team=blue\n){2} +meadow ` + untouched,
		`meadow runs mcm-driver:.*\n.* Synced +cost-center=0815\n`,
		`(.* Synced` + edited + `.*\n.*\n +harbor kept its pool hash. VMs launched: 0. VMs deleted: 0\.`,
		`(.* Synced` + edited + `.*\n.*\n +harbor has a new pool hash. VMs launched: 2. VMs deleted: 2. Tag changes on the new VMs since their launch: 0\.`,
		`did you mean "vm.tag.provider.gardener.cloud/tier"`,
		`harbor runs \S+:upstream, .*\n(.* absent` + edited + ` +meadow runs mcm-driver`,
	}, `(?s:.*)`))
	if !story.MatchString(out.String()) {
		t.Errorf("the demo printed:\n%s", &out)
	}
	if left, _ := filepath.Glob(filepath.Join(scratch, "*")); len(left) > 0 {
		t.Errorf("the demo left %v", left)
	}
}
