// Package model drives the driver through seeded random histories on each simulated cloud, and checks its promises
// after every step and before every write.
//
// A run takes place in a synctest bubble, so it also reaches what happens minutes after a write. Requests reach the
// simulators in memory, one at a time and in an order that the seed picks, so a seed repeats its run. A failure prints
// the command for that.
//
// The checks use the driver's API and the ledger's documented format, and none of the code that they judge. Where the
// driver cannot know something, a comment at the check says what it allows and why.
package model
