package server

import (
	"context"

	"github.com/p11accel/p11accel/engine/op"
	"github.com/p11accel/p11accel/ipc"
)

// answer serves any request that is not [Work]. It owns body.
func (c *conn) answer(header ipc.Header, body []byte) error {
	request := ipc.NewRequest(header.Type)
	if err := ipc.Decode(body, request); err != nil {
		clear(body)
		return err
	}
	switch r := request.(type) {
	case *ipc.Hello:
		return c.greet(header, r)
	case *ipc.ShareMemory:
		c.reply(header, &ipc.Empty{}, c.refuse(c.share(int(r.Size))))
	case *ipc.Release, *ipc.Fallbacks, *ipc.Advise:
		reply, err := c.session.Answer(c.ctx, request)
		c.reply(header, reply, err)
	default:
		cost := charge{buffered: len(body), answering: 1}
		c.started(cost)
		c.account.user.answering.Add(1)
		go func() {
			c.answerInTurn(header, cost, request)
			clear(body)
		}()
	}
	return nil
}

// answerInTurn keeps its place in a lane until the reply has been queued, and so counted.
func (c *conn) answerInTurn(header ipc.Header, cost charge, request ipc.Request) {
	user := c.account.user
	var reply ipc.Message
	err := context.Canceled
	if l := user.laneFor(header.Type); l == nil {
		reply, err = c.session.Answer(c.ctx, request)
	} else if c.enter(l) {
		defer l.leave()
		reply, err = c.session.Answer(c.ctx, request)
	}
	if err == nil {
		fitChains(reply, c.takes)
	}
	user.answering.Add(-1)
	c.finished(header, cost, reply, err)
	if pair, ok := reply.(*ipc.Pair); ok {
		pair.Key.Wipe()
	}
}

func (c *conn) greet(header ipc.Header, hello *ipc.Hello) error {
	c.mu.Lock()
	c.peer.Client, c.peer.Takes = hello.Client[:min(len(hello.Client), 32)], hello.Takes
	c.mu.Unlock()
	c.takes = hello.Takes

	var welcome ipc.Welcome
	version := min(hello.MaxVersion, ipc.MaxVersion)
	err := c.account.refusal
	if version < max(hello.MinVersion, ipc.MinVersion) {
		err = op.ErrVersion.Errorf("the client speaks protocol versions %d to %d and the daemon %d to %d: upgrade the older one",
			hello.MinVersion, hello.MaxVersion, ipc.MinVersion, ipc.MaxVersion)
	}
	if err == nil {
		c.session, welcome, err = c.service.handler.Connect(c.peer)
	}
	welcome.Version = version
	c.reply(header, &welcome, err)
	return err
}
