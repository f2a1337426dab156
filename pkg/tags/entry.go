package tags

import "strings"

// Entry is one requested tag and what became of it.
type Entry struct {
	Source Source
	// Origin is the label, annotation or map key as the user wrote it.
	Origin string
	// Kind says which resources the tag is asked for. On lists the kinds of resource on which this entry wins its key.
	Kind Kind
	On   []Kind
	// Key and Value are the tag as requested. Key is empty if Origin could not be read as a tag.
	Key, Value string
	// CloudKey and CloudValue are the tag in the cloud's format.
	CloudKey, CloudValue string
	Outcome              Outcome
	// Why explains an Outcome other than Applied, and is nil otherwise.
	Why *Finding
}

// Outcome says whether an Entry reaches the cloud.
type Outcome string

const (
	// Applied entries are reconciled, perhaps under a mapped key or value.
	Applied Outcome = "applied"
	// Overridden entries lost to a stronger source.
	Overridden Outcome = "overridden"
	// Refused entries are reported as errors. While there is one that is not Harmless, no tag is removed.
	Refused Outcome = "refused"
	// Denied entries are left out because of the operator's policy. They are reported as errors, and hold back no
	// removal.
	Denied Outcome = "denied"
	// Identity entries of the class are sent at creation and left alone afterwards.
	Identity Outcome = "identity"
	// Echo entries are the copies of tag labels that Gardener puts into the class. They are left out.
	Echo Outcome = "echo"
)

// Harmless reports whether a refused entry holds back no removal, because it is no mistyped new name of a dropped tag.
func (e Entry) Harmless() bool {
	switch e.Why.Code {
	case Misspelt, NotALabel:
		return isAboutNodes(e.Why.Text)
	case NetworkTagNotAllowed:
		return true
	default:
		return e.Why.OfSubject
	}
}

// Renamed reports whether the cloud gets another key or value than the one requested.
func (e Entry) Renamed() bool {
	return e.Key != e.CloudKey || e.Value != e.CloudValue
}

// SourceName is Source.String, except that a map is named by its kind, as in disk-tags.
func (e Entry) SourceName() string {
	if e.Source == FromMap {
		return e.Kind.String() + "-tags"
	}
	return e.Source.String()
}

// Name names the entry for a message.
func (e Entry) Name() string {
	switch {
	case e.Source == FromMap && e.Origin == e.Kind.MapAnnotation():
		return "annotation " + Quote(e.Origin)
	case e.Source == FromMap:
		return e.SourceName() + " key " + Quote(e.Origin)
	case e.Source.author().IsPolicy():
		return "the policy's " + e.Source.String() + "." + e.Kind.String() + " key " + Quote(e.Origin)
	case e.Source == FromClass && e.Key == "" && strings.HasPrefix(e.Origin, "providerSpec."):
		return "class field " + Quote(e.Origin)
	case e.Source == FromClass:
		return "class tag " + Quote(e.Origin)
	}
	return e.Source.String() + " " + Quote(e.Origin)
}

func (e Entry) refused(why *Finding) Entry {
	e.Outcome, e.Why = Refused, why
	return e
}

func (e Entry) denied(why *Finding) Entry {
	e.Outcome, e.Why = Denied, why
	return e
}
