// Package condition defines the conditions VMTagsSynced and VMSettingsSynced of Machines and Nodes.
package condition

import (
	"fmt"
	"regexp"
	"slices"
	"strconv"
	"strings"

	corev1 "k8s.io/api/core/v1"

	"github.com/mcm-driver/mcm-driver/pkg/driver"
	"github.com/mcm-driver/mcm-driver/pkg/tags"
)

// Type is the type of the condition about tags, which every machine has. Only the pools that ask for settings have SettingsType.
const Type, SettingsType corev1.NodeConditionType = "VMTagsSynced", "VMSettingsSynced"

// Types lists both.
var Types = []corev1.NodeConditionType{Type, SettingsType}

const maxMessage = 2000

// Request identifies the tags or settings that a condition reports on. It is written at the end of the condition's message.
type Request struct {
	Digest tags.Digest
	// Revision is the ledger's revision, or zero if there is none. It distinguishes two requests for the same tags,
	// such as those before an edit and after its revert.
	Revision int
	Settings bool
}

// Type returns the type of the condition that reports on the request.
func (r Request) Type() corev1.NodeConditionType {
	if r.Settings {
		return SettingsType
	}
	return Type
}

func (r Request) String() string {
	digest := r.Digest.String()
	if r.Settings {
		digest = strings.Replace(digest, "tags", "settings", 1)
	}
	if r.Revision == 0 {
		return digest
	}
	return fmt.Sprintf("(revision %d) %s", r.Revision, digest)
}

var requestPattern = regexp.MustCompile(`(?:\(revision (\d{1,9})\) )?\((?:tags|settings) ([^()]*)\)$`)

// RequestOf returns what a condition is about.
func RequestOf(c corev1.NodeCondition) Request {
	request := Request{Settings: c.Type == SettingsType}
	if match := requestPattern.FindStringSubmatch(c.Message); match != nil {
		request.Digest = tags.DigestIn("(tags " + match[2] + ")")
		request.Revision, _ = strconv.Atoi(match[1])
	}
	return request
}

// Text returns a condition's message without its request.
func Text(c corev1.NodeCondition) string {
	return strings.TrimSuffix(c.Message, " "+RequestOf(c).String())
}

// New returns the condition for a reason, without its times. The message is bounded and safe to print.
func New(reason driver.Reason, message string, request Request) corev1.NodeCondition {
	status := corev1.ConditionFalse
	switch reason {
	case driver.Synced:
		status = corev1.ConditionTrue
	case driver.Pending, driver.Waiting:
		status, reason = corev1.ConditionUnknown, driver.Pending
	}
	message = tags.Printable(message)
	if runes := []rune(message); len(runes) > maxMessage {
		message = string(runes[:maxMessage]) + "…"
	}
	return corev1.NodeCondition{Type: request.Type(), Status: status, Reason: string(reason), Message: message + " " + request.String()}
}

// Find returns the condition about tags in a list, or the zero condition.
func Find(conditions []corev1.NodeCondition) corev1.NodeCondition {
	return OfType(Type, conditions)
}

// OfType is Find for either type.
func OfType(kind corev1.NodeConditionType, conditions []corev1.NodeCondition) corev1.NodeCondition {
	if i := slices.IndexFunc(conditions, func(c corev1.NodeCondition) bool { return c.Type == kind }); i >= 0 {
		return conditions[i]
	}
	return corev1.NodeCondition{}
}

// Same reports whether two conditions are equal apart from their timestamps.
func Same(a, b corev1.NodeCondition) bool {
	return a.Status == b.Status && a.Reason == b.Reason && a.Message == b.Message
}
