package main

import (
	"fmt"
	"io"
	"slices"

	"github.com/spf13/cobra"

	"github.com/mcm-driver/mcm-driver/internal/cli/terminal"
	"github.com/mcm-driver/mcm-driver/internal/require"
)

// reportFlags are those that plan and status share.
type reportFlags struct {
	output  string
	require []string
}

const requireHelp = `--require takes a tag's own key, without a prefix. Keys and values can be spelt as requested or as the cloud has them.
  key           The value must not be empty.
  key=value     It must be this value.
  key=~pattern  It must match this regular expression as a whole.`

var outputFormats = []string{"table", "json"}

func (f *reportFlags) add(cmd *cobra.Command) {
	cmd.Flags().StringVarP(&f.output, "output", "o", outputFormats[0], "Output format: table or json")
	cmd.Flags().StringArrayVar(&f.require, "require", nil, require.Usage)
	complete(cmd, "output", func() []string { return outputFormats })
	complete(cmd, "require", nil)
}

func (f *reportFlags) check() ([]require.Requirement, error) {
	if !slices.Contains(outputFormats, f.output) {
		return nil, fmt.Errorf("--output: %q is not one of table, json", f.output)
	}
	requirements, err := require.Parse(f.require)
	if err != nil {
		return nil, fmt.Errorf("--require: %w", err)
	}
	return requirements, nil
}

func (f *reportFlags) write(w io.Writer, report any, table func(io.Writer) error) error {
	if f.output == "json" {
		return terminal.WriteJSON(w, report)
	}
	return table(w)
}

// addSkipOtherCloudsFlag is for every command that can be a gate.
func addSkipOtherCloudsFlag(cmd *cobra.Command, skip *bool) {
	cmd.Flags().BoolVar(skip, "skip-other-clouds", false, "Name the Shoots and pools on clouds that the driver does not serve, and do not fail because of them")
}
