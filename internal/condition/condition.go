// Package condition defines the VMTagsSynced condition of Machines and Nodes.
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

// Type is the condition's type.
const Type corev1.NodeConditionType = "VMTagsSynced"

const maxMessage = 2000

// Request identifies the tags that a condition reports on. It is written at the end of the condition's message.
type Request struct {
	Digest tags.Digest
	// Revision is the ledger's revision, or zero if there is none. It distinguishes two requests for the same tags,
	// such as those before an edit and after its revert.
	Revision int
}

func (s Request) String() string {
	if s.Revision == 0 {
		return s.Digest.String()
	}
	return fmt.Sprintf("(revision %d) %s", s.Revision, s.Digest)
}

var revisionPattern = regexp.MustCompile(`\(revision (\d{1,9})\) \(tags [^()]*\)$`)

// RequestOf returns what a condition is about.
func RequestOf(c corev1.NodeCondition) Request {
	request := Request{Digest: tags.DigestIn(c.Message)}
	if match := revisionPattern.FindStringSubmatch(c.Message); match != nil {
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
	case driver.Pending:
		status = corev1.ConditionUnknown
	}
	message = tags.Printable(message)
	if runes := []rune(message); len(runes) > maxMessage {
		message = string(runes[:maxMessage]) + "…"
	}
	return corev1.NodeCondition{Type: Type, Status: status, Reason: string(reason), Message: message + " " + request.String()}
}

// Find returns the condition in a list, or the zero condition.
func Find(conditions []corev1.NodeCondition) corev1.NodeCondition {
	if i := slices.IndexFunc(conditions, func(c corev1.NodeCondition) bool { return c.Type == Type }); i >= 0 {
		return conditions[i]
	}
	return corev1.NodeCondition{}
}

// Same reports whether two conditions are equal apart from their timestamps.
func Same(a, b corev1.NodeCondition) bool {
	return a.Status == b.Status && a.Reason == b.Reason && a.Message == b.Message
}
