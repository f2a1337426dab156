// Package flagvalues checks the values of the driver's flags. The driver exits on a value that fails a check, so the
// Gardener extension applies the same checks before it gives a value to any sidecar.
//
// Each error completes a sentence that starts with the setting's name.
package flagvalues

import (
	"errors"
	"fmt"
	"net/url"
	"path"
	"strings"
	"time"
)

// VariablePrefix starts the name of each environment variable that sets a flag.
const VariablePrefix = "MCM_DRIVER_"

// Variable returns the environment variable that sets a flag.
func Variable(flag string) string {
	return VariablePrefix + strings.ToUpper(strings.ReplaceAll(flag, "-", "_"))
}

// CheckResyncPeriod checks --tag-resync-period.
func CheckResyncPeriod(period time.Duration) error {
	if period <= 0 {
		return errors.New("must be above zero, such as 10m")
	}
	return nil
}

// CheckTrialPeriod checks --settings-trial-period.
func CheckTrialPeriod(period time.Duration) error {
	if period <= 0 {
		return errors.New("must be above zero, such as 2m")
	}
	return nil
}

// CheckQuotaShare checks --tag-quota-share. It also refuses NaN.
func CheckQuotaShare(share float64) error {
	if share > 0 && share <= 1000 {
		return nil
	}
	return errors.New("must be above 0 and at most 1000")
}

// CheckPatterns checks the items of an allow-list.
func CheckPatterns(patterns ...string) error {
	for _, pattern := range patterns {
		if _, err := path.Match(pattern, ""); err != nil {
			return fmt.Errorf("has the malformed pattern %q", pattern)
		}
	}
	return nil
}

// CheckEndpoint checks a URL that replaces a cloud's endpoints. It may be empty. The error does not repeat the URL,
// which may hold a password.
func CheckEndpoint(endpoint string) error {
	if u, err := url.Parse(endpoint); endpoint != "" && (err != nil || u.Host == "" || u.Scheme != "http" && u.Scheme != "https") {
		return errors.New("must be an http or https URL")
	}
	return nil
}

// Named puts a setting's name before the error of a check. It returns nil if the check passed.
func Named(name string, err error) error {
	if err == nil {
		return nil
	}
	return fmt.Errorf("%s %w", name, err)
}
