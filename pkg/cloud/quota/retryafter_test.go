package quota_test

import (
	"net/http"
	"testing"
	"time"

	"github.com/mcm-driver/mcm-driver/pkg/cloud/quota"
)

func TestRetryAfter(t *testing.T) {
	for text, want := range map[string]time.Duration{"17": 17 * time.Second, "": 0, "soon": 0, "-5": 0, "99999999999": 65535 * time.Second} {
		if got := quota.RetryAfter(http.Header{"Retry-After": {text}}); got != want {
			t.Errorf("%q gives %v, want %v", text, got, want)
		}
	}
}
