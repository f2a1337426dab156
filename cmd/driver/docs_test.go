package main

import (
	"regexp"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/gardener/machine-controller-manager/pkg/util/provider/app/options"
	"github.com/spf13/cobra"
	"github.com/spf13/pflag"
	"k8s.io/component-base/logs"

	"github.com/mcm-driver/mcm-driver/test/docs"
)

// flagSections says which sections' tables describe a server's flags. The other commands have only their help.
var flagSections = func() map[string][]string {
	const cloud = "docs/reference/sidecar.md#flags-for-the-cloud"
	return map[string][]string{
		"driver": {"docs/reference/sidecar.md#flags-of-the-sidecar", cloud},
		"serve":  {"docs/reference/sidecar.md#flags-of-driver-serve", cloud},
	}
}()

func allCommands() []*cobra.Command {
	root := newRootCommand()
	return append([]*cobra.Command{root}, root.Commands()...)
}

func TestTheSidecarHasAllOfMCMsFlags(t *testing.T) {
	root := newRootCommand()
	borrowedFlags(root).VisitAll(func(flag *pflag.Flag) {
		if root.Flags().Lookup(flag.Name) == nil {
			t.Errorf("the sidecar lacks MCM's --%s", flag.Name)
		}
	})
}

// borrowedFlags returns the flags that a command takes over from MCM or Kubernetes, which the docs do not repeat.
func borrowedFlags(cmd *cobra.Command) *pflag.FlagSet {
	flags := pflag.NewFlagSet("", pflag.ContinueOnError)
	switch cmd.Name() {
	case "driver":
		options.NewMCServer().AddFlags(flags)
	case "serve":
		logs.AddFlags(flags)
	}
	return flags
}

func TestTheTablesOfFlagsAreComplete(t *testing.T) {
	for _, cmd := range allCommands() {
		if flagSections[cmd.Name()] == nil {
			continue
		}
		var documented, actual []string
		borrowed := borrowedFlags(cmd)
		cmd.Flags().VisitAll(func(flag *pflag.Flag) {
			if borrowed.Lookup(flag.Name) != nil {
				return
			}
			actual = append(actual, "--"+flag.Name)
			if flag.Shorthand != "" {
				actual = append(actual, "-"+flag.Shorthand)
			}
		})
		for _, section := range flagSections[cmd.Name()] {
			for _, row := range docs.TableIn(t, section, "Flag").Rows {
				for _, name := range row["Flag"].Spans {
					documented = append(documented, name)
					flag := cmd.Flags().Lookup(strings.TrimPrefix(name, "--"))
					if shown, ok := row["Default"]; ok && flag != nil && !isDefault(flag, shown.Text) {
						t.Errorf("%s: the default of %s is %s, not %s", section, name, flag.DefValue, shown.Text)
					}
				}
			}
		}
		docs.WantSame(t, "the documentation of "+cmd.CommandPath(), documented, actual)
	}
}

// namedFlag matches a flag in a sentence, and not a pattern such as --allow-*.
var namedFlag = regexp.MustCompile(`(?:^|\s)--([a-z]+(?:-[a-z]+)*)(?:[\s.,;:=]|$)`)

func TestTheHelpOfEachCommandIsComplete(t *testing.T) {
	for _, cmd := range newRootCommand().Commands() {
		if flagSections[cmd.Name()] != nil || !cmd.HasFlags() {
			continue
		}
		help, _, err := invoke(t, "", cmd.Name(), "--help")
		if err != nil {
			t.Fatal(err)
		}
		for _, part := range []string{"\nExit codes:\n  0  ", "\n  1  ", "\nExamples:\n"} {
			if !strings.Contains(help, part) {
				t.Errorf("the help of %s lacks %q", cmd.Name(), part)
			}
		}
		prose := cmd.Long
		cmd.Flags().VisitAll(func(flag *pflag.Flag) {
			prose += "\n" + flag.Usage
			if flag.Usage == "" || !regexp.MustCompile(`(?m)^ +(-\w, )?--`+flag.Name+` .*`+regexp.QuoteMeta(flag.Usage)).MatchString(help) {
				t.Errorf("the help of %s does not explain --%s", cmd.Name(), flag.Name)
			}
		})
		for _, match := range namedFlag.FindAllStringSubmatch(prose, -1) {
			if cmd.Flags().Lookup(match[1]) == nil {
				t.Errorf("the help of %s names --%s, which it does not have", cmd.Name(), match[1])
			}
		}
	}
}

func isDefault(flag *pflag.Flag, shown string) bool {
	if duration, err := time.ParseDuration(shown); err == nil {
		shown = duration.String()
	}
	actual := strings.Trim(flag.DefValue, "[]")
	return shown == actual || shown == "none" && actual == "" || shown == "off" && actual == "false"
}

// parseCommandLine does what the program does with its arguments, up to running the command.
func parseCommandLine(args []string) error {
	root := newRootCommand()
	root.InitDefaultCompletionCmd(args...)
	cmd, rest, err := root.Find(args)
	if err != nil {
		return err
	}
	cmd.InitDefaultHelpFlag()
	if err := cmd.ParseFlags(rest); err != nil {
		return err
	}
	return cobra.NoArgs(cmd, cmd.Flags().Args())
}

func TestTheCommandLinesInTheDocsAndTheHelpAreValid(t *testing.T) {
	blocks := docs.Blocks(t)
	for _, cmd := range allCommands() {
		blocks = append(blocks, docs.Block{Section: cmd.CommandPath() + " --help", Language: "sh", Text: cmd.Example})
	}
	for _, block := range blocks {
		for _, command := range block.Commands(t) {
			for _, words := range command.Calls {
				// In the image, the program is /driver.
				if i := slices.Index(words, "/driver"); i >= 0 || words[0] == "driver" {
					if err := parseCommandLine(words[max(i, 0)+1:]); err != nil {
						t.Errorf("%s: %s: %v", block.Section, command.Text, err)
					}
				}
			}
		}
	}
}

func TestTheCommandsAndVariablesThatTheDocsMentionExist(t *testing.T) {
	for _, page := range docs.Pages(t) {
		for _, span := range page.Spans {
			if words := strings.Fields(span); len(words) > 1 && words[0] == "driver" {
				// A sentence may name a flag without its value.
				if err := parseCommandLine(words[1:]); err != nil && parseCommandLine(append(words[1:], "value")) != nil {
					t.Errorf("%s: %s: %v", page.Path, span, err)
				}
			}
		}
		for _, match := range regexp.MustCompile(`MCM_DRIVER_([A-Z_]+)`).FindAllStringSubmatch(page.Text, -1) {
			name := strings.ToLower(strings.ReplaceAll(match[1], "_", "-"))
			if !slices.ContainsFunc(allCommands(), func(cmd *cobra.Command) bool {
				return cmd.Flags().Lookup(name) != nil && borrowedFlags(cmd).Lookup(name) == nil
			}) {
				t.Errorf("%s: no flag is read from %s", page.Path, match[0])
			}
		}
	}
}
