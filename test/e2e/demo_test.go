package e2e

import (
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"syscall"
	"testing"

	"github.com/mcm-driver/mcm-driver/test/docs"
	"github.com/mcm-driver/mcm-driver/test/stack"
)

func TestTheDemoStaysUpAndCleansUpOnCtrlC(t *testing.T) {
	needCluster(t)
	// Before the test turns parallel, so that a first build does not starve the others.
	if output, err := exec.CommandContext(t.Context(), "go", "build", "-o", "../../bin/", "../demo").CombinedOutput(); err != nil {
		t.Fatalf("%v\n%s", err, output)
	}
	e := &env{t: t, ctx: t.Context()}
	_, err := stack.Build(e.ctx, false)
	e.must(err)
	scratch := t.TempDir()
	cmd := exec.Command("../../bin/demo", "-keep")
	cmd.Env = append(os.Environ(), "TMPDIR="+scratch)
	demo, err := cluster.Run(cmd)
	e.must(err)
	t.Cleanup(func() { demo.Stop(syscall.SIGINT) })
	t.Parallel()

	e.waitLog(demo, `"cost-center"="4712" "owner"="platform"`, `"backup"="daily" "cost-center"="4711" "owner"="platform"`, "False PolicyDenied",
		"launched 3 VMs and received 0 delete calls. It stopped or restarted 0.", "stays up", " check -n ")
	const changed = `s  \S+  root-disk-iops 3000 -> 6000  Running  VMSettingsSynced=True\n`
	if !regexp.MustCompile(`\n\n +\+0` + changed + `( +\+[1-9]\d*` + changed + `){2}\n`).MatchString(demo.Log()) {
		t.Errorf("the demo does not show one machine going first:\n%s", demo.Log())
	}
	// A write to a closed connection raises this signal, which must not end the demo.
	e.must(syscall.Kill(demo.PID(), syscall.SIGPIPE))
	blocks := docs.Blocks(t)
	shown := blocks[slices.IndexFunc(blocks, func(b docs.Block) bool { return b.Section == docs.DemoSection && b.Language == "text" })]
	if !docs.Shows("...\n"+shown.Text, demo.Log()) {
		t.Errorf("the README shows other output than the demo prints:\n%s", demo.Log())
	}
	_, commands, _ := strings.Cut(demo.Log(), "In another terminal:")
	shell := exec.Command("bash", "-e")
	shell.Env = append(os.Environ(), "HOME="+t.TempDir())
	shell.Stdin = strings.NewReader("shopt -s expand_aliases" + regexp.MustCompile(`(?s)^.* check -n [^\n]*`).FindString(commands))
	if output, err := shell.CombinedOutput(); err != nil || !containsAll(string(output), []string{"resources comply", "0 denied or refused"}) {
		t.Fatalf("the printed commands failed: %v\n%s", err, output)
	}
	e.waitLog(demo, `"team"="blue"`)

	if code := demo.Stop(syscall.SIGINT); code != 0 {
		t.Errorf("the demo exited with %d:\n%s", code, demo.Log())
	}
	if left, _ := filepath.Glob(filepath.Join(scratch, "*")); len(left) > 0 {
		t.Errorf("the demo left %v", left)
	}
}
