// Package remote is both ends of the service through which a daemon lends its
// keys to other hosts. Start at [Listen] for the server, and at [Open] for the
// provider that calls a pool of them. The service is v1/remote.proto.
//
//	server  admit.go takes a connection, clients.go names it, service.go, signmany.go and
//	        signlong.go answer its calls, and catalogue.go and prove.go describe the keys
//	pool    resolve.go finds the servers, member.go keeps a link.go and its pipe.go to each,
//	        listing.go checks what they offer, and call.go chooses and retries
//
// The server's lock order is catalogue.mu, then clients.mu. The pool's is link.listMu, then Pool.mu.
package remote

import (
	"crypto"
	"slices"
	"strings"
	"time"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/p11accel/p11accel/engine/op"
	"github.com/p11accel/p11accel/internal/plain"
	pb "github.com/p11accel/p11accel/ipc/remote/v1"
	"github.com/p11accel/p11accel/kstat"
)

// Bounds that both ends know.
const (
	maxInput    = 64 << 10
	maxRequest  = maxInput + 4<<10
	maxResponse = 2 << 20
	maxHeaders  = 8 << 10
	maxStreams  = 256 // calls at once on a connection
	// window is HTTP/2's flow control. A fixed one spares the pings that would measure it.
	window  = 1 << 20
	maxText = 1000
)

var statusCodes = map[op.Code]codes.Code{
	op.ErrInvalid: codes.InvalidArgument, op.ErrUnknownKey: codes.NotFound, op.ErrDenied: codes.PermissionDenied,
	op.ErrUnsupported: codes.Unimplemented, op.ErrUnavailable: codes.Unavailable, op.ErrOverloaded: codes.ResourceExhausted,
	op.ErrDeadline: codes.DeadlineExceeded, op.ErrKeyChanged: codes.Aborted, op.ErrNotHardware: codes.FailedPrecondition,
}

func toStatus(err error) error {
	code, known := statusCodes[op.CodeOf(err)]
	if !known {
		code = codes.Internal
	}
	return status.Error(code, err.Error())
}

func fromStatus(err error) error {
	s := status.Convert(err)
	for code, theirs := range statusCodes {
		if theirs == s.Code() {
			return code.Errorf("%s", text(s.Message()))
		}
	}
	if s.Code() == codes.Canceled { // its link was closed
		return op.ErrUnavailable.Errorf("the connection was given up")
	}
	return op.ErrFailed.Errorf("%s", text(s.Message()))
}

// text bounds and escapes what a peer wrote.
func text(s string) string { return plain.Text(s[:min(len(s), maxText)]) }

// paddings are indexed by pb.Padding.
var paddings = []op.Padding{op.PadNone, op.PadPKCS1, op.PadPSS, op.PadOAEP, op.PadTLS}

func toPadding(p op.Padding) pb.Padding { return pb.Padding(slices.Index(paddings, p)) }

func fromPadding(p pb.Padding) (op.Padding, error) {
	if p < 0 || int(p) >= len(paddings) {
		return 0, op.ErrUnsupported.Errorf("padding %d is unknown to this server", p)
	}
	return paddings[p], nil
}

func hashName(h crypto.Hash) string {
	if h == 0 {
		return ""
	}
	return h.String()
}

func parseHash(name string) (crypto.Hash, error) {
	for h := range op.Mu {
		if strings.EqualFold(name, hashName(h)) {
			return h, nil
		}
	}
	return 0, op.ErrInvalid.Errorf("unknown hash %.40q: write it as SHA-256, SHA-384 or SHA3-256", name)
}

// verdicts are indexed by pb.Verdict.
var verdicts = []kstat.Verdict{kstat.Unknown, kstat.Hardware, kstat.Software, kstat.Partial}

func toVerdict(v kstat.Verdict) pb.Verdict { return pb.Verdict(max(slices.Index(verdicts, v), 0)) }

func fromVerdict(v pb.Verdict) kstat.Verdict {
	if v < 0 || int(v) >= len(verdicts) {
		return kstat.Unknown
	}
	return verdicts[v]
}

// Worse reports whether one verdict is further from hardware than another.
func Worse(a, b kstat.Verdict) bool {
	order := []kstat.Verdict{kstat.Hardware, kstat.Unknown, kstat.Partial, kstat.Software}
	return slices.Index(order, a) > slices.Index(order, b)
}

func toSeconds(t time.Time) int64 {
	if t.IsZero() {
		return 0
	}
	return t.Unix()
}

// fromSeconds drops a time that JSON could not hold.
func fromSeconds(s int64) time.Time {
	if s <= 0 || s > 1<<37 {
		return time.Time{}
	}
	return time.Unix(s, 0)
}
