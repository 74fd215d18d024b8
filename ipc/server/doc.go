// Package server is the answering end of the protocol. It reads frames from
// many connections, hands them to a [Handler], and writes the replies.
// Start at [New].
//
// A request passes through these stages:
//
//  1. The transport reports that a connection is ready, taking users in turn (conn.go).
//  2. Unless too much is outstanding, its bytes are cut into frames (read.go).
//  3. The frame is charged to its user (quota.go) and goes to the [Session],
//     as [Work] (work.go) or as a request to answer (answer.go). One whose
//     reply may be large first waits for memory (command.go).
//  4. The reply is queued, and written when there is room (write.go).
//
// Only server.go knows of sockets. The rest sees a [transport.Conn].
//
// The lock order is service.mu, then quota.mu; and conn.mu, then the transport's
// own. conn.mu is never held with either of the first two. No lock of this
// package is held in a call to a Handler, a Session or Options.Refused.
package server
