package server

import (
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
		c.reply(header, &ipc.Empty{}, c.share(int(r.Size)))
	case *ipc.Release, *ipc.Fallbacks:
		reply, err := c.session.Answer(c.ctx, request)
		c.reply(header, reply, err)
	default:
		cost := charge{buffered: len(body), answering: 1}
		c.started(cost)
		go func() {
			reply, err := c.answerInTurn(request)
			c.finished(header, cost, reply, err)
			clear(body)
		}()
	}
	return nil
}

// answerInTurn runs only a few of a user's commands and listings at once.
// They are outside the handler's queue, and may cost as much as there are keys.
func (c *conn) answerInTurn(request ipc.Request) (ipc.Message, error) {
	if t, running := request.Type(), c.account.user.commands; t == ipc.TypeControl || t == ipc.TypeListKeys {
		select {
		case running <- struct{}{}:
			defer func() { <-running }()
		case <-c.ctx.Done():
			return nil, c.ctx.Err()
		}
	}
	return c.session.Answer(c.ctx, request)
}

func (c *conn) greet(header ipc.Header, hello *ipc.Hello) error {
	c.mu.Lock()
	c.peer.Client = hello.Client[:min(len(hello.Client), 32)]
	c.mu.Unlock()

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
