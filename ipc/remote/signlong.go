package remote

import (
	"context"
	"errors"
	"io"
	"slices"

	"github.com/p11accel/p11accel/engine/op"
	pb "github.com/p11accel/p11accel/ipc/remote/v1"
)

// maxLong is how many of one client's long messages the server reads at once. Flow control holds the rest back.
const maxLong = 16

func (s service) SignLong(stream pb.KeyService_SignLongServer) error {
	ctx := stream.Context()
	conn := connectionOf(ctx)
	if err := conn.client.reading.take(ctx); err != nil {
		return err
	}
	defer conn.client.reading.give()
	var whole *pb.SignRequest
	for {
		piece, err := stream.Recv()
		switch {
		case errors.Is(err, io.EOF):
			answer, err := s.Sign(ctx, whole)
			if err != nil {
				return err
			}
			return stream.SendAndClose(answer)
		case err != nil:
			return err
		case whole == nil:
			whole = piece
		case len(whole.Input)+len(piece.Input) > op.MaxMessage:
			return s.refuse(conn, op.ErrInvalid.Errorf("a message to sign may have at most %d bytes", op.MaxMessage))
		default:
			whole.Input = append(whole.Input, piece.Input...)
		}
	}
}

// signLong is [link.sign] for an input that is too long for one request.
func (l *link) signLong(ctx context.Context, request *pb.SignRequest) ([]byte, error) {
	stream, err := l.keys.SignLong(ctx)
	if err != nil {
		return nil, fromStatus(err)
	}
	for piece := range slices.Chunk(request.Input, maxInput) {
		request.Input = piece
		if stream.Send(request) != nil { // the answer says why
			break
		}
		request = new(pb.SignRequest)
	}
	answer, err := stream.CloseAndRecv()
	if err != nil {
		return nil, fromStatus(err)
	}
	return answer.Signature, nil
}
