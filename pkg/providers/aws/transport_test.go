package aws_test

import (
	"io"
	"net/http"
	"testing"
)

// bodyKeeper answers at once and keeps the request's body, like a transport whose writer lags.
type bodyKeeper struct {
	body io.Reader
}

func (k *bodyKeeper) RoundTrip(r *http.Request) (*http.Response, error) {
	k.body = r.Body
	return response(http.StatusOK, "<Reply/>"), nil
}

func TestRequestBodyCanBeDrainedAfterTheReply(t *testing.T) {
	t.Parallel()
	a, keeper := newAccount(t), &bodyKeeper{}
	a.options.Transport = keeper
	a.restart(a.options)
	a.must(errorOf(a.list()))
	a.must(errorOf(io.Copy(io.Discard, keeper.body)))
}
