package access_test

import (
	"errors"
	"reflect"
	"strings"
	"testing"

	"github.com/mcm-driver/mcm-driver/pkg/driver"
	"github.com/mcm-driver/mcm-driver/pkg/providers/access"
)

var (
	lifecycle = []driver.Use{driver.ForLifecycle}
	volumes   = []driver.Use{driver.ForVolumes}
	both      = []driver.Use{driver.ForLifecycle, driver.ForVolumes}
)

func names(denied []driver.Permission) string {
	return strings.Join(access.Names(denied), " ")
}

func TestAPermissionIsGrantedOnlyIfEveryTestSaysSo(t *testing.T) {
	for _, failure := range []driver.Access{driver.Denied, driver.Unanswered, driver.NotTestable} {
		fails := driver.Permission{Name: "read", Uses: volumes, Access: failure, Pools: []string{"db"}}
		passes := driver.Permission{Name: "read", Uses: lifecycle, Access: driver.Granted, Pools: []string{"web"}}
		for _, order := range [][2]driver.Permission{{fails, passes}, {passes, fails}} {
			var results access.Results
			results.AddPermission(order[0])
			results.AddPermission(order[1])
			want := []driver.Permission{{Name: "read", Uses: both, Access: failure, Pools: []string{"db"}}}
			if got := results.Report(names).Permissions; !reflect.DeepEqual(got, want) {
				t.Errorf("%v gave %v, want %v", order, got, want)
			}
		}
	}
}

func TestEachDifferentFailureNamesItsPools(t *testing.T) {
	var results access.Results
	for _, test := range [][2]string{{"web", "the key"}, {"db", "the value"}, {"api", "the key"}, {"web", "the key"}} {
		results.AddPermission(driver.Permission{Name: "write", Access: driver.Denied, Pools: []string{test[0]}, Detail: test[1]})
	}
	results.AddNeed(driver.Permission{Name: "write", Uses: lifecycle, Access: driver.NotTestable})
	results.AddNeed(driver.Permission{Name: "zap", Uses: volumes, Access: driver.NotTestable})
	want := []driver.Permission{
		{Name: "write", Uses: lifecycle, Access: driver.Denied, Pools: []string{"api", "web"}, Detail: "the key"},
		{Name: "write", Uses: lifecycle, Access: driver.Denied, Pools: []string{"db"}, Detail: "the value"},
		{Name: "zap", Uses: volumes, Access: driver.NotTestable},
	}
	if got := results.Report(names).Permissions; !reflect.DeepEqual(got, want) {
		t.Errorf("got %v, want %v", got, want)
	}
}

func TestReportIsSortedAndGrantsOnlyWhatIsNeeded(t *testing.T) {
	want := &driver.AccessReport{
		Permissions: []driver.Permission{
			{Scope: "east", Name: "unused", Access: driver.Denied},
			{Scope: "east", Name: "write", Uses: volumes, Access: driver.Denied},
			{Scope: "west", Name: "read", Uses: volumes, Access: driver.Granted},
			{Scope: "west", Name: "write", Uses: volumes, Access: driver.Denied},
		},
		Reads: []driver.Read{{Name: "list", Uses: both, Err: errors.New("refused")}},
		Grant: "write",
	}
	var results access.Results
	for _, i := range []int{3, 1, 2, 0} {
		results.AddPermission(want.Permissions[i])
	}
	results.AddRead(driver.Read{Name: "list", Uses: volumes, Err: want.Reads[0].Err})
	results.AddRead(driver.Read{Name: "list", Uses: lifecycle})
	if got := results.Report(names); !reflect.DeepEqual(got, want) {
		t.Errorf("got %+v, want %+v", got, want)
	}
}
