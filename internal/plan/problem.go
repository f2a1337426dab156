package plan

import (
	"fmt"
	"strings"

	"github.com/mcm-driver/mcm-driver/pkg/tags"
)

// Problem is a refusal that concerns no single entry. In JSON it is its text.
type Problem struct {
	code  code
	place place
	// subject is the key, value or item at fault, if the place alone does not say.
	subject string
	// prefix names the object, if the report does not show the problem under it. why follows the place.
	prefix, why string
}

// code tells the kinds of Problem apart.
type code int

const (
	failedEntry code = iota
	misplacedKey
	repeatedKey
	unknownField
	notText
	illegalKey
	illegalValue
	templateTooLarge
	badListItem
	startupTaintInPool
	conditionListed
	misspeltProvider
	unreadablePolicy
	badProviderConfig
	requiredByPolicy
	requiredByFlag
	tooManyVolumeTags
	noLaunch
	notEnrolled
	badSetting
)

func (p Problem) String() string {
	text := p.why
	for _, before := range []string{p.place.path, p.prefix} {
		if before != "" {
			text = before + ": " + text
		}
	}
	return text
}

// MarshalText returns the problem's text.
func (p Problem) MarshalText() ([]byte, error) {
	return []byte(p.String()), nil
}

// place is a field of an object. The zero place is the whole object.
type place struct {
	// path is as in spec.pools[2].labels["team"]. anyOrder leaves out the positions in lists, so that it stays the same
	// when an item is added or moved.
	path, anyOrder string
}

// field takes one name, or several with dots between them.
func (p place) field(name string) place {
	if p.path != "" {
		name = "." + name
	}
	return place{p.path + name, p.anyOrder + name}
}

func (p place) item(position int) place {
	return place{fmt.Sprintf("%s[%d]", p.path, position), p.anyOrder + "[]"}
}

func (p place) key(key string) place {
	return place{p.path + "[" + tags.Quote(key) + "]", fmt.Sprintf("%s[%q]", p.anyOrder, key)}
}

func fieldAt(name string) place {
	return place{}.field(name)
}

// placeOf reads a path as a decoder reports it, in which brackets hold only positions.
func placeOf(path string) place {
	pieces := strings.Split(path, "[")
	for i := 1; i < len(pieces); i++ {
		pieces[i] = strings.TrimLeft(pieces[i], "0123456789")
	}
	return place{path, strings.Join(pieces, "[")}
}

func (p place) isWithin(item place) bool {
	return strings.HasPrefix(p.path, item.path)
}

func (p place) isInItemOf(list place) bool {
	return strings.HasPrefix(p.anyOrder, list.anyOrder+"[]")
}
