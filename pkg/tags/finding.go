package tags

import (
	"fmt"
	"slices"
)

// Finding says why a tag is not applied as it was requested. Its place is the Entry or the Unmet that holds it. Programs
// go by the Code and the details, and only people read the text that String makes of them.
type Finding struct {
	Code Code
	// Provider names the cloud whose rule is broken.
	Provider string
	// Text is the key, value or spelling that the Code's comment names.
	Text string
	// Count is how many there are of something, and Limit how many there may be.
	Count, Limit int
	// Rival is the stronger entry that has taken the key.
	Rival *Entry
	// On lists the kinds of resource that lack a required tag.
	On []Kind
	// Detail holds words from outside this package, such as a parser's or a cloud's.
	Detail string
	// OfSubject marks a policy's entry that is refused only because of what ${pool}, ${claim} or ${claimNamespace}
	// stands for here. The policy itself has no mistake.
	OfSubject bool
}

// Code tells the kinds of Finding apart. Other packages may add codes, whose text is their Detail.
type Code string

// These are about how an entry is written.
const (
	// Misspelt and MisspeltField have the likely spelling as their Text.
	Misspelt      Code = "Misspelt"
	MisspeltField Code = "MisspeltField"
	UnknownKey    Code = "UnknownKey"
	// NotALabel has the annotation's name as its Text, UnreadableMap the whole map, and UnknownPause the value.
	NotALabel     Code = "NotALabel"
	UnreadableMap Code = "UnreadableMap"
	UnknownPause  Code = "UnknownPause"
	// NotAVolumeTag has the tag's key as its Text.
	NotAVolumeTag   Code = "NotAVolumeTag"
	VolumeTagOfPool Code = "VolumeTagOfPool"
	TooManyEntries  Code = "TooManyEntries"
	OverLedgerLimit Code = "OverLedgerLimit"
	// UnsetVariable has the variable as its Text.
	UnsetVariable Code = "UnsetVariable"
	BadExpansion  Code = "BadExpansion"
)

// These are about a cloud's rules.
const (
	ReservedKey       Code = "ReservedKey"
	EmptyKey          Code = "EmptyKey"
	KeyTooLong        Code = "KeyTooLong"
	ValueTooLong      Code = "ValueTooLong"
	ValueLost         Code = "ValueLost"
	NotUTF8           Code = "NotUTF8"
	BadCharacters     Code = "BadCharacters"
	NoNICTags         Code = "NoNICTags"
	NoNetworkTags     Code = "NoNetworkTags"
	SetAtCreation     Code = "SetAtCreation"
	CopyOfWorkerLabel Code = "CopyOfWorkerLabel"
)

// These are about a Rival.
const (
	WeakerSource        Code = "WeakerSource"
	SameTag             Code = "SameTag"
	Collision           Code = "Collision"
	ContradictsEnforced Code = "ContradictsEnforced"
)

// These are about what the operator allows and requires.
const (
	IgnoredKey           Code = "IgnoredKey"
	NotAClaimKey         Code = "NotAClaimKey"
	NetworkTagNotAllowed Code = "NetworkTagNotAllowed"
	RequiredAndIgnored   Code = "RequiredAndIgnored"
	// MissingTag and WrongValue have as their Detail what the value must do, and WrongValue has the value as its Text.
	MissingTag Code = "MissingTag"
	WrongValue Code = "WrongValue"
)

// fixedTexts holds the texts of the codes that have no details.
var fixedTexts = map[Code]string{
	UnknownKey:           "the driver knows no such key in its domain; remove it, or ask for a tag with a prefix such as " + VMDomainPrefix,
	NotALabel:            "it is read only as an annotation; move it there",
	VolumeTagOfPool:      "a pool's tags never reach a persistent volume, since volumes move between pools; put it on the claim, or use the kind disk",
	EmptyKey:             "the key is empty, or has no character that the cloud allows",
	NotUTF8:              "it is not UTF-8 text",
	SetAtCreation:        "it is set at creation only",
	CopyOfWorkerLabel:    "it is Gardener's copy of a tag label",
	IgnoredKey:           "the operator's policy lists the key under ignored, so it is never written",
	NotAClaimKey:         "the operator's policy does not list the key under claimKeys",
	NetworkTagNotAllowed: "network tags select firewall rules, and the operator's --allow-network-tags does not list this one",
}

// String words the finding, to follow the name of its place. It is empty for a nil Finding.
func (f *Finding) String() string {
	if f == nil {
		return ""
	}
	if text, ok := fixedTexts[f.Code]; ok {
		return text
	}
	switch f.Code {
	case Misspelt:
		return "the key looks misspelt; did you mean " + Quote(f.Text) + "?"
	case MisspeltField:
		return "the field looks misspelt or misplaced; did you mean " + Quote(f.Text) + "?"
	case UnknownPause:
		return fmt.Sprintf("the value %s is taken to mean %q; write that, or remove the annotation", Quote(f.Text), PausedValue)
	case NotAVolumeTag:
		return "a claim can tag only its volume; write " + Quote(Volume.DomainPrefix()+f.Text)
	case TooManyEntries:
		return fmt.Sprintf("it is one of %d entries from this source and the limit is %d, so none is applied", f.Count, f.Limit)
	case OverLedgerLimit:
		return fmt.Sprintf("the requested tags together exceed the limit of %d KiB; remove some", f.Limit>>10)
	case UnsetVariable:
		return "it uses " + f.Text + ", which has no value here"
	case ReservedKey:
		return "the key is reserved on " + f.Provider + ", where it identifies or steers the resource; choose another"
	case KeyTooLong:
		return fmt.Sprintf("the key has %d characters and %s allows %d; shorten it", f.Count, f.Provider, f.Limit)
	case ValueTooLong:
		return fmt.Sprintf("the value has %d characters and %s allows %d; shorten it", f.Count, f.Provider, f.Limit)
	case ValueLost:
		return "the value has no letter or digit that " + f.Provider + " allows; choose another"
	case NoNICTags:
		return f.Provider + " has no tags on NICs; remove it, or use the kind instance"
	case NoNetworkTags:
		return f.Provider + " has no network tags; remove it"
	case WeakerSource, SameTag, Collision, ContradictsEnforced:
		return f.rivalText()
	case RequiredAndIgnored:
		return "the policy also ignores it, as " + f.Provider + " spells it, so no pool can comply; the operator must correct the policy"
	case MissingTag, WrongValue:
		return f.requiredText()
	}
	return f.Detail
}

func (f *Finding) rivalText() string {
	switch f.Code {
	case WeakerSource:
		return f.Rival.Name() + " overrides it"
	case SameTag:
		return f.Rival.Name() + " gives the same tag"
	case Collision:
		return fmt.Sprintf("it collides with %s, which wins the key %s; remove one", f.Rival.Name(), Quote(f.Rival.CloudKey))
	}
	text := "the operator's policy enforces " + Quote(f.Rival.CloudKey+"="+f.Rival.CloudValue)
	if f.Rival.Kind != VM {
		text += " on each " + f.Rival.Kind.String()
	}
	return text
}

func (f *Finding) requiredText() string {
	resource := "a disk"
	if slices.Contains(f.On, Instance) {
		resource = "the VM"
	}
	switch {
	case f.Code == WrongValue:
		return fmt.Sprintf("it is %s on %s and must %s", Quote(f.Text), resource, f.Detail)
	case len(f.On) == 1:
		return "it is missing on " + resource + "; ask for it with the kind vm"
	}
	return "it is missing; add it to the pool, with a value that must " + f.Detail
}
