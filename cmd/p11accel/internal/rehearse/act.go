package rehearse

/*
#cgo CFLAGS: -Wall -Wextra -Werror -Wno-unused-parameter
#cgo LDFLAGS: -lcrypto
#include <stdlib.h>
#include "act.h"
*/
import "C"

import (
	"cmp"
	"errors"
	"fmt"
	"runtime"
	"slices"
	"strings"
	"syscall"
	"time"

	"github.com/p11accel/p11accel/cmd/p11accel/internal/apart"
	"github.com/p11accel/p11accel/internal/regular"
	"github.com/p11accel/p11accel/internal/spawn"
)

const longWait = 10 * time.Second

// Act reads a script from standard input, and answers how it went. The process ends
// soon after, so nothing that it gets from C is freed.
func Act() error {
	runtime.LockOSThread() // OpenSSL's errors are the thread's
	if err := spawn.ProtectMemory(); err != nil {
		return err
	}
	return apart.Answer(func(s script) (Outcome, error) {
		if err := s.Stage.setUp(); err != nil {
			return Outcome{}, err
		}
		outcome := Outcome{Provider: bool(C.p11accel_rehearse_has_provider()), Results: make([]Result, len(s.Keys))}
		pairs := make([]pair, len(s.Keys))
		for i, k := range s.Keys {
			pairs[i], outcome.Results[i] = load(k)
		}
		if err := s.Stage.enter(); err != nil {
			return outcome, err
		}
		var stuck Result
		for i, p := range pairs {
			switch began := time.Now(); {
			case outcome.Results[i].Failed != "":
			case stuck.Failed != "":
				outcome.Results[i] = stuck
			case !bool(C.p11accel_rehearse_sign(p.key, p.certificate)):
				// A library that has waited in vain for the daemon would wait as long for each key.
				if outcome.Results[i] = (Result{Sign, reasons()}); time.Since(began) > longWait {
					stuck = Result{Sign, "it was not tried, since an earlier key waited in vain: " + outcome.Results[i].Reason}
				}
			}
		}
		return outcome, nil
	})
}

func (stage Stage) setUp() error {
	if !C.p11accel_rehearse_configure() {
		return errors.New("OpenSSL refuses its configuration: " + reasons())
	}
	for _, name := range stage.Providers {
		if !C.p11accel_rehearse_provider(C.CString(stage.ProviderPath), C.CString(name)) {
			return fmt.Errorf("the provider %s does not load: %s", name, reasons())
		}
	}
	if stage.Query != "" && C.EVP_set_default_properties(nil, C.CString(stage.Query)) == 0 {
		return errors.New("OpenSSL refuses the property query: " + reasons())
	}
	if stage.Engine && !bool(C.p11accel_rehearse_engine()) {
		return errors.New("the ENGINE does not load: " + reasons())
	}
	return nil
}

// enter does what a proxy does once it has its keys. The library then connects anew, as the other user.
func (stage Stage) enter() error {
	if stage.Chroot != "" {
		if err := errors.Join(syscall.Chroot(stage.Chroot), syscall.Chdir("/")); err != nil {
			return fmt.Errorf("cannot enter the chroot %s: %w", stage.Chroot, err)
		}
	}
	if a := stage.Account; a != nil {
		if err := errors.Join(syscall.Setgroups(a.Groups), syscall.Setgid(a.GID), syscall.Setuid(a.UID)); err != nil {
			return fmt.Errorf("cannot become user %s: %w", a.Name, err)
		}
	}
	return nil
}

type pair struct {
	key         *C.EVP_PKEY
	certificate *C.X509
}

func load(k Key) (p pair, r Result) {
	C.ERR_clear_error()
	switch {
	case k.EngineName != "":
		p.key = C.p11accel_rehearse_engine_key(C.CString(k.EngineName))
	case k.URI != "":
		p.key = C.p11accel_rehearse_stored_key(C.CString(k.URI))
	default:
		if err := readable(k.File); err != nil {
			return p, Result{Load, err.Error()}
		}
		p.key = C.p11accel_rehearse_file_key(C.CString(k.File))
	}
	if p.key == nil {
		return p, Result{Load, reasons()}
	}
	if k.Certificate == "" {
		return p, r
	}
	if err := readable(k.Certificate); err != nil {
		return p, Result{ReadCertificate, err.Error()}
	}
	if p.certificate = C.p11accel_rehearse_certificate(C.CString(k.Certificate)); p.certificate == nil {
		return p, Result{ReadCertificate, reasons()}
	}
	if C.X509_check_private_key(p.certificate, p.key) != 1 {
		return p, Result{Match, reasons()}
	}
	C.ERR_clear_error()
	return p, r
}

// readable keeps OpenSSL from waiting on a pipe, and words a missing file better than it would.
func readable(path string) error {
	file, err := regular.Open(path)
	if err != nil {
		return err
	}
	return file.Close()
}

// reasons empties OpenSSL's queue of errors. Our libraries' own say the most, so they push the rest aside.
func reasons() string {
	var ours, others []string
	for {
		var data *C.char
		code := C.ERR_get_error_all(nil, nil, nil, &data, nil) //nolint:gocritic // it sees the check that cgo adds
		if code == 0 {
			break
		}
		reason, detail := C.GoString(C.ERR_reason_error_string(code)), C.GoString(data)
		if C.p11accel_rehearse_is_foreign(code) && detail != "" {
			ours = append(ours, strings.TrimPrefix(detail, id+": "))
		} else if text := strings.TrimSpace(reason + " " + detail); text != "" {
			others = append(others, text)
		}
	}
	if len(ours) > 0 {
		return ours[0]
	}
	others = slices.Compact(others)
	return cmp.Or(strings.Join(others[:min(len(others), 3)], "; "), "OpenSSL gave no reason")
}
