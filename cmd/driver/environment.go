package main

import (
	"errors"
	"fmt"
	"os"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"github.com/mcm-driver/mcm-driver/internal/flagvalues"
)

const environmentHelp = `Each flag that machine-controller-manager does not define can also be set as MCM_DRIVER_<FLAG>,
for example MCM_DRIVER_TAG_RESYNC_PERIOD=5m.`

// addOwnFlags adds flags that can come from the environment too, since Gardener passes no extra flags.
func addOwnFlags(cmd *cobra.Command, flags *pflag.FlagSet) {
	cmd.Flags().AddFlagSet(flags)
	cmd.PreRunE = func(*cobra.Command, []string) error {
		var errs []error
		flags.VisitAll(func(flag *pflag.Flag) {
			variable := flagvalues.Variable(flag.Name)
			if value := os.Getenv(variable); value != "" && !flag.Changed {
				if err := flags.Set(flag.Name, value); err != nil {
					errs = append(errs, fmt.Errorf("%s: %w", variable, err))
				}
			}
		})
		return errors.Join(errs...)
	}
}
