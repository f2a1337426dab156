package quota

import (
	"net/http"
	"strconv"
	"time"
)

// RetryAfter returns the pause that a reply asks for, or zero. The 16 bits keep a wild value from overflowing.
func RetryAfter(header http.Header) time.Duration {
	seconds, _ := strconv.ParseUint(header.Get("Retry-After"), 10, 16)
	return time.Duration(seconds) * time.Second
}
