package top

import (
	"cmp"
	"context"
	"fmt"
	"os"
	"os/signal"
	"strings"
	"time"

	"golang.org/x/sys/unix"
	"golang.org/x/term"
)

const (
	enterScreen = "\x1b[?1049h\x1b[?25l" // the alternate one, without a cursor
	leaveScreen = "\x1b[?25h\x1b[?1049l"
	home        = "\x1b[H"
	clearLine   = "\x1b[2K"
	clearBelow  = "\x1b[J"
)

// A Source returns the daemon's status now.
type Source func(context.Context) (Look, error)

// ScreenOf measures out, and assumes 100 columns if that is no terminal.
func ScreenOf(out *os.File) Screen {
	locale := strings.ToLower(cmp.Or(os.Getenv("LC_ALL"), os.Getenv("LC_CTYPE"), os.Getenv("LANG")))
	s := Screen{Width: 100, ASCII: !strings.Contains(strings.ReplaceAll(locale, "-", ""), "utf8")}
	if width, height, err := term.GetSize(int(out.Fd())); err == nil && width > 0 {
		s.Width, s.Height = width, height
	}
	return s
}

// Watch redraws out until q or Ctrl-C is typed on in, or ctx ends. It rides out a daemon's restart.
func Watch(ctx context.Context, in, out *os.File, source Source, interval time.Duration) error {
	ctx, quit := signal.NotifyContext(ctx, unix.SIGINT, unix.SIGTERM, unix.SIGHUP)
	defer quit()
	if saved, err := term.MakeRaw(int(in.Fd())); err == nil {
		defer term.Restore(int(in.Fd()), saved) //nolint:errcheck // the terminal may be gone
		go func() {
			defer quit()
			for key := []byte{0}; !strings.ContainsRune("qQ\x03\x04", rune(key[0])); {
				if _, err := in.Read(key); err != nil {
					return
				}
			}
		}()
	}
	resized := make(chan os.Signal, 1)
	signal.Notify(resized, unix.SIGWINCH)
	defer signal.Stop(resized)
	fmt.Fprint(out, enterScreen)
	defer fmt.Fprint(out, leaveScreen)

	var history History
	for ticks := time.Tick(interval); ; {
		status, err := source(ctx)
		var frame Frame
		if err == nil {
			frame = history.Add(status, time.Now())
		}
		for redraw := true; redraw; {
			if err := draw(out, frame, err); err != nil {
				return err
			}
			select {
			case <-ctx.Done():
				return nil
			case <-resized:
			case <-ticks:
				redraw = false
			}
		}
	}
}

func draw(out *os.File, frame Frame, failure error) error {
	screen := ScreenOf(out)
	lines := []string{screen.Fit("p11accel is NOT ANSWERING; q quits")}
	if failure != nil {
		lines = append(lines, screen.Fit(failure.Error()))
	} else {
		lines = screen.Render(frame)
	}
	page := home + clearLine + strings.Join(lines, "\r\n"+clearLine)
	if len(lines) < screen.Height {
		page += "\r\n" + clearBelow
	}
	_, err := fmt.Fprint(out, page)
	return err
}
