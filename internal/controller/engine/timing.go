package engine

import "time"

// How long a pass waits for company. Each pass lists an account's resources, which is costly.
const (
	// tick is how often the dispatcher looks at the subjects while any is waiting.
	tick = 50 * time.Millisecond

	// MCM copies an edit to one Machine after another. The copy counts as over if it has reached none for copyStall.
	copyStall = 2 * time.Second
	// A slow copy gets about three passes. The first starts after firstCopyWait, so that a low rate limit is put to use
	// early. The second starts when half of the pool is ready, or after longestCopyWait. The third takes the rest.
	firstCopyWait, longestCopyWait = 3 * time.Second, 30 * time.Second

	// A wave waits for its ledgers unless none has been stored for storeStall, and for longestStoreWait at most.
	storeStall, longestStoreWait = 10 * time.Second, 5 * time.Minute

	// A steady stream of subjects is never quiet. It is cut after firstStreamWait, and then after twice as long each
	// time, up to Config.LongestStream.
	firstStreamWait = 2 * time.Second

	// After a pass, an account rests for restPerSubject times the number of subjects, up to longestRest. Subjects that
	// become ready one by one then share larger and larger passes.
	restPerSubject, longestRest = 250 * time.Millisecond, 5 * time.Second
)

// How long before a status shows a problem.
const (
	// pendingAfter is how long a subject waits before its status says so.
	pendingAfter = 10 * time.Second
	// visibilityDelay is how long a new resource may be missing from a cloud's answers.
	visibilityDelay = 5 * time.Minute
)

// How long before something is tried again.
const (
	firstRetry, slowestRetry = time.Second, 2 * time.Minute
	// firstConflictRetry gives the cache time to show the write that a patch conflicted with.
	firstConflictRetry = 20 * time.Millisecond

	// declareTimeout is ample for a call that needs no cloud, and patchTimeout for one to the API server.
	declareTimeout, patchTimeout = 5 * time.Second, time.Minute
)

// backoff is the wait after so many earlier retries. It has no jitter, so that subjects which failed together share a
// pass again.
func backoff(retries int) time.Duration {
	return min(firstRetry<<min(retries, 10), slowestRetry)
}

// backoffAfterOne is backoff for what may well be needed twice: the first retry does not wait.
func backoffAfterOne(retries int) time.Duration {
	return min(firstRetry<<min(retries, 10)-firstRetry, slowestRetry)
}
