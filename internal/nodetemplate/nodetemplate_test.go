package nodetemplate_test

import (
	"fmt"
	"slices"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"
	metav1validation "k8s.io/apimachinery/pkg/apis/meta/v1/validation"

	"github.com/mcm-driver/mcm-driver/internal/nodetemplate"
)

var poolTaints = []corev1.Taint{{Key: "pool", Value: "x", Effect: corev1.TaintEffectNoSchedule}}

var taintLists = map[string]struct{ taints, problem string }{
	"":                    {},
	"gpu=only:NoSchedule": {taints: "gpu=only:NoSchedule"},
	" a.io/b:NoExecute ,\r\nc=:PreferNoSchedule,\n":    {taints: "a.io/b:NoExecute,c:PreferNoSchedule"},
	"a:NoSchedule,a:NoExecute,pool:NoExecute":          {taints: "a:NoSchedule,a:NoExecute,pool:NoExecute"},
	"a=1,b:NoSchedule":                                 {"b:NoSchedule", `"a=1" is ignored: it must end in`},
	"a:noschedule":                                     {"", "it must end in"},
	"=1:NoSchedule":                                    {"", "its key"},
	"a/b/c:NoSchedule":                                 {"", "its key"},
	"a=b=c:NoSchedule":                                 {"", "its value"},
	"a=1:NoSchedule,a=2:NoSchedule":                    {"a=1:NoSchedule", "an earlier entry"},
	"pool=y:NoSchedule":                                {"", "MCM would put back"},
	"provider.gardener.cloud/uninitialized:NoSchedule": {"", "startup taint"},
}

func TestInitialTaints(t *testing.T) {
	for text, want := range taintLists {
		taints, problems := nodetemplate.InitialTaints(text, poolTaints)
		got := nodetemplate.FormatTaints(taints)
		if got != want.taints || len(problems) != min(len(want.problem), 1) || !strings.Contains(fmt.Sprint(problems), want.problem) {
			t.Errorf("%q: got %q and %q, want %+v", text, got, problems, want)
		}
	}
}

func FuzzInitialTaints(f *testing.F) {
	for text := range taintLists {
		f.Add(text)
	}
	f.Fuzz(func(t *testing.T, text string) {
		taints, _ := nodetemplate.InitialTaints(text, poolTaints)
		for i, taint := range taints {
			if errs := metav1validation.ValidateLabels(map[string]string{taint.Key: taint.Value}, nil); len(errs) > 0 || nodetemplate.HasTaint(taints[:i], taint) {
				t.Fatalf("a Node cannot hold %v: %v", taints, errs)
			}
		}
		if again, problems := nodetemplate.InitialTaints(nodetemplate.FormatTaints(taints), poolTaints); !slices.Equal(again, taints) || len(problems) > 0 {
			t.Fatalf("%v read back as %v and %q", taints, again, problems)
		}
	})
}

func TestKeysInvalidForNode(t *testing.T) {
	for _, c := range []struct {
		key, value        string
		label, annotation bool
	}{
		{"lane", "fast", false, false},
		{"vm.tag.provider.gardener.cloud/team", "blue", false, false},
		{"provider.gardener.cloud/tag/vm/team", "blue", true, true},
		{"vm.tag.provider.gardener.cloud/owner", "jo@example.com", true, false},
		{"vm.tag.provider.gardner.cloud/owner", "jo@example.com", true, false},
		{"vm.tag.provider.gardener.cloud/cost center", "1", true, true},
		{"vm.tag.provider.gardener.cloud/" + strings.Repeat("k", 64), "1", true, true},
		{"a/b/c", "", true, true},
		{"Example.com/a", "", true, false},
		{"lane", "not ours to hide", false, false},
	} {
		entry := map[string]string{c.key: c.value}
		if label, annotation := len(nodetemplate.KeysInvalidForNode(entry, nil)) > 0, len(nodetemplate.KeysInvalidForNode(nil, entry)) > 0; label != c.label || annotation != c.annotation {
			t.Errorf("%v: invalid as a label %v, as an annotation %v", entry, label, annotation)
		}
	}
	both := map[string]string{"b b": "", "a a": "", "c": ""}
	if got := nodetemplate.KeysInvalidForNode(both, both); !slices.Equal(got, []string{"a a", "b b"}) {
		t.Errorf("got %q", got)
	}
}
