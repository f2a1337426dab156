package docs

import (
	"io"
	"regexp"
	"slices"
	"strings"
	"testing"

	"mvdan.cc/sh/v3/expand"
	"mvdan.cc/sh/v3/syntax"
)

// DemoSection is where the README shows the demo's output. The demo's end-to-end test compares the two.
const DemoSection = "README.md#asking-for-a-tag"

// GardenerSections need a Gardener landscape. TestTheOperatorsGuideCanBeFollowed, in the extension's module, follows
// each of their blocks.
var GardenerSections = []string{
	"docs/guides/operators.md#5-write-the-policy",
	"docs/guides/operators.md#6-preview-it",
	"docs/guides/operators.md#7-try-it-on-one-seed",
	"docs/guides/operators.md#8-turn-it-on-for-the-landscape",
	"docs/guides/operators.md#9-prove-it",
	"docs/guides/operators.md#10-undo-a-mistake",
}

// NeedsGardener reports whether the block is in one of GardenerSections.
func (b Block) NeedsGardener() bool {
	return slices.Contains(GardenerSections, b.Section)
}

// blocksNotRun lists the code blocks that no test runs, by section and language, with the reason.
var blocksNotRun = map[[2]string]string{
	{"README.md#where-it-sits", "text"}:                                       "It is a diagram.",
	{"docs/internals/architecture.md#architecture", "text"}:                   "It is a diagram.",
	{"docs/guides/deploying.md#gardener-without-the-extension", "dockerfile"}: "It needs a container engine. Its variable is checked.",
	{"docs/internals/grpc.md#the-conformance-suite", "go"}:                    "It is an outline of what test/clouds does.",
}

// commandsNotRun lists the commands that are not run as they stand in the docs, with the reason. Their driver flags,
// make targets and paths are checked all the same.
var commandsNotRun = map[*regexp.Regexp]string{
	regexp.MustCompile(`^(az|gcloud) `):                                                             "It needs a cloud account.",
	regexp.MustCompile(`skopeo copy|helm push`):                                                     "It needs a registry.",
	regexp.MustCompile(`^(make|go|export|eval|mkdir|git tag) `):                                     "It builds, tests or changes the checkout.",
	regexp.MustCompile(`^tar -xzf mcm-driver_`):                                                     "The test of make dist unpacks a real archive.",
	regexp.MustCompile(`^kubectl (apply (-k|--server-side|-f kubernetes/)|create namespace)`):       "The tests of the manifests apply them.",
	regexp.MustCompile(`^kubectl .*\b(exec|logs|set env)\b`):                                        "It needs a kubelet.",
	regexp.MustCompile(`^kubectl .*(get (shoots|projects)|label namespace|(get|patch) deployment)`): "It needs a Gardener landscape.",
	regexp.MustCompile(`^driver (serve|--driver-endpoint)`):                                         "It runs until it is stopped. The test of the socket component runs it.",
	regexp.MustCompile(`^driver cleanup --kubeconfig "\$CONTROL_KUBECONFIG"`):                       "TestSwitchingBack reads it from the page and runs it.",
}

// Command is one shell command, such as a pipeline.
type Command struct {
	Text string
	// Calls holds the words of each program that it runs. A variable stands for its own name.
	Calls [][]string
	// Output is what a console block shows after the command.
	Output string
}

// IsShell reports whether the block holds commands.
func (b Block) IsShell() bool {
	return b.Language == "sh" || b.Language == "console"
}

// Commands returns the commands of a shell block. A console block holds one, which starts with "$ ", and its output.
func (b Block) Commands(t testing.TB) (commands []Command) {
	t.Helper()
	if !b.IsShell() {
		return nil
	}
	script, output := b.Text, ""
	if b.Language == "console" {
		parts := regexp.MustCompile(`(?s)^\$ (.*?[^\\])\n(.+)`).FindStringSubmatch(b.Text)
		if parts == nil {
			t.Fatalf("%s: a console block must hold one command after \"$ \", and its output", b.Section)
		}
		script, output = parts[1], parts[2]
	}
	file, err := syntax.NewParser().Parse(strings.NewReader(script), b.Section)
	if err != nil {
		t.Fatal(err)
	}
	// IFS is left unset, so that words are split as usual.
	config := &expand.Config{
		Env:      expand.FuncEnviron(func(name string) string { return strings.TrimPrefix(name, "IFS") }),
		CmdSubst: func(io.Writer, *syntax.CmdSubst) error { return nil },
	}
	for _, statement := range file.Stmts {
		command := Command{Text: script[statement.Pos().Offset():statement.End().Offset()], Output: output}
		syntax.Walk(statement, func(node syntax.Node) bool {
			if call, ok := node.(*syntax.CallExpr); ok && len(call.Args) > 0 {
				words, err := expand.Fields(config, call.Args...)
				if err != nil {
					t.Fatalf("%s: %s: %v", b.Section, command.Text, err)
				}
				command.Calls = append(command.Calls, words)
			}
			return true
		})
		commands = append(commands, command)
	}
	return commands
}

// Runs reports whether the end-to-end test runs the command. It runs only programs that it has pointed at its own cluster
// and folder.
func (c Command) Runs() bool {
	return c.exemption() == nil && len(c.Calls) > 0 && !slices.ContainsFunc(c.Calls, func(words []string) bool {
		return words[0] != "driver" && words[0] != "kubectl" && !slices.Equal(words[:min(2, len(words))], []string{"git", "show"})
	})
}

func (c Command) exemption() *regexp.Regexp {
	for pattern := range commandsNotRun {
		if pattern.MatchString(c.Text) {
			return pattern
		}
	}
	return nil
}

// varying matches what differs from run to run: the names of machines and cloud resources, digests and revisions.
var varying = regexp.MustCompile(`\bweb-\w+-\w{5}\b|\b(i|vol|eni)-[0-9a-f]+\b|\(tags [0-9a-f-]+\)|\(revision \d+\)`)

// Shows reports whether shown is a true excerpt of a program's output. In shown, ... stands for any text. Spacing within a
// line, blank lines and generated names do not count.
func Shows(shown, output string) bool {
	normal := func(text string) string {
		var lines []string
		for line := range strings.Lines(varying.ReplaceAllString(text, "_")) {
			if words := strings.Fields(line); len(words) > 0 {
				lines = append(lines, strings.Join(words, " "))
			}
		}
		return strings.Join(lines, "\n")
	}
	parts := regexp.MustCompile(`\s*\.\.\.\s*`).Split(normal(shown), -1)
	for i, part := range parts {
		parts[i] = regexp.QuoteMeta(part)
	}
	return regexp.MustCompile(`(?s)^` + strings.Join(parts, ".*") + `$`).MatchString(normal(output))
}
