// Package release holds today's tree to the promises of the release, commit
// a78f8ae: programs written against it keep working, and what it stored opens whole.
//
// It has only tests, and they use only what a user has. Each observes a build,
// writes what it sees as facts, one a line, and requires every fact that the
// release gave. A new fact is never a failure.
//
// The plain tests read the release's facts and files from testdata. Those with
// the tag `system` build the release from git history and run it. As root, this
// has the release write testdata again:
//
//	go test -tags system ./internal/release -run Release -record
package release
