version: "2"
run:
  tests: true
linters:
  default: standard
  enable:
    - bodyclose
    - copyloopvar
    - depguard
    - errorlint
    - gocritic
    - misspell
    - nilerr
    - nolintlint
    - revive
    - unconvert
    - usestdlibvars
  settings:
    depguard: # the table in docs/architecture.md
      rules:
        vocabulary:
          list-mode: strict
          files: ["**/engine/op/*.go", "**/hsm/uri/*.go", "**/internal/plain/*.go", "!$test"]
          allow:
            - $gostd
        formats:
          list-mode: strict
          files: ["**/engine/pad/*.go", "**/engine/keyfile/*.go", "**/kstat/*.go", "!$test"]
          allow:
            - $gostd
            - github.com/p11accel/p11accel/engine/op$
            - golang.org/x/sys
            - golang.org/x/text
            - github.com/p11accel/p11accel/internal/spawn$
            - github.com/p11accel/p11accel/internal/plain$
        engine:
          list-mode: strict
          files: ["**/engine/*.go", "!$test"]
          allow:
            - $gostd
            - github.com/p11accel/p11accel/engine/op$
            - github.com/p11accel/p11accel/engine/pad$
            - github.com/p11accel/p11accel/engine/keyfile$
            - filippo.io/bigmod
            - github.com/hashicorp/go-hclog
        audit:
          list-mode: strict
          files: ["**/engine/audit/*.go", "!$test"]
          allow:
            - $gostd
            - github.com/p11accel/p11accel/engine$
            - github.com/p11accel/p11accel/engine/op$
            - github.com/p11accel/p11accel/kstat$
            - github.com/hashicorp/go-hclog
            - github.com/p11accel/p11accel/engine/provider$
        cpu:
          list-mode: strict
          files: ["**/engine/cpu/*.go", "!$test"]
          allow:
            - $gostd
            - github.com/p11accel/p11accel/engine/op$
            - github.com/p11accel/p11accel/engine/provider$
            - github.com/p11accel/p11accel/engine/cpu/internal/
        kernels: # arithmetic only: none knows of requests, or of another kernel
          list-mode: strict
          files: ["**/engine/cpu/internal/**", "!**/internal/gen/**", "!**/internal/testkit/**", "!$test"]
          allow:
            - $gostd
            - github.com/p11accel/p11accel/engine/cpu/internal/kernel$
            - github.com/p11accel/p11accel/engine/cpu/internal/crt$
            - github.com/p11accel/p11accel/engine/cpu/internal/word$
            - github.com/p11accel/p11accel/engine/cpu/internal/general/libcrypto$
            - golang.org/x/sys
        token:
          list-mode: strict
          files: ["**/hsm/token/*.go", "!$test"]
          allow:
            - $gostd
            - github.com/p11accel/p11accel/internal/plain$
            - github.com/p11accel/p11accel/engine/provider$
            - github.com/p11accel/p11accel/engine$
            - github.com/p11accel/p11accel/engine/op$
            - github.com/p11accel/p11accel/hsm/uri$
            - github.com/miekg/pkcs11
            - github.com/eclipse-keypont/crypto11
            - golang.org/x/sys
        hsm:
          list-mode: strict
          files: ["**/hsm/*.go", "!$test"]
          allow:
            - $gostd
            - github.com/p11accel/p11accel/engine/provider$
            - github.com/p11accel/p11accel/engine/op$
            - github.com/p11accel/p11accel/engine/keyfile$
            - github.com/p11accel/p11accel/hsm/token$
            - github.com/p11accel/p11accel/hsm/uri$
            - github.com/p11accel/p11accel/ipc/control$
            - github.com/p11accel/p11accel/ipc/worker$
            - github.com/hashicorp/go-hclog
            - golang.org/x/sys
        protocol:
          list-mode: strict
          files: ["**/ipc/*.go", "**/ipc/control/*.go", "**/ipc/link/*.go", "**/ipc/client/*.go", "!$test"]
          allow:
            - $gostd
            - github.com/p11accel/p11accel/engine/op$
            - github.com/p11accel/p11accel/ipc$
            - github.com/p11accel/p11accel/ipc/control$
            - github.com/p11accel/p11accel/ipc/internal/rawsock$
            - github.com/p11accel/p11accel/ipc/link$
            - golang.org/x/sys
        server:
          list-mode: strict
          files: ["**/ipc/server/*.go", "!$test"]
          allow:
            - $gostd
            - github.com/p11accel/p11accel/engine/op$
            - github.com/p11accel/p11accel/ipc$
            - github.com/p11accel/p11accel/ipc/server/internal/
            - github.com/hashicorp/go-hclog
        server-transport: # knows nothing of frames
          list-mode: strict
          files: ["**/ipc/server/internal/**", "**/ipc/internal/rawsock/*.go", "!$test"]
          allow:
            - $gostd
            - github.com/p11accel/p11accel/ipc/internal/rawsock$
            - github.com/p11accel/p11accel/ipc/server/internal/transport$
            - golang.org/x/sys
        server-state: # knows nothing of sockets
          files: ["**/ipc/server/*.go", "!**/ipc/server/server.go", "!$test"]
          deny:
            - {pkg: github.com/p11accel/p11accel/ipc/server/internal/epoll, desc: use transport.Conn}
            - {pkg: net, desc: use transport.Conn}
            - {pkg: syscall, desc: use transport.Conn}
        worker:
          list-mode: strict
          files: ["**/ipc/worker/*.go", "!$test"]
          allow:
            - $gostd
            - github.com/p11accel/p11accel/engine/provider$
            - github.com/p11accel/p11accel/internal/plain$
            - github.com/p11accel/p11accel/engine/op$
            - github.com/p11accel/p11accel/ipc$
            - github.com/p11accel/p11accel/ipc/control$
            - github.com/p11accel/p11accel/ipc/link$
            - github.com/p11accel/p11accel/ipc/server$
            - github.com/p11accel/p11accel/internal/spawn$
            - github.com/hashicorp/go-hclog
            - golang.org/x/sys
        product:
          files: [$all, "!$test", "!**/internal/tools/**", "!**/*test/*.go", "!**/ipc/c/tests/**"]
          deny:
            - {pkg: github.com/p11accel/p11accel/internal/testkit/hsmtest, desc: it is for tests and is never installed}
            - {pkg: github.com/p11accel/p11accel/internal/testkit/daemontest, desc: it is for tests and is never installed}
            - {pkg: github.com/p11accel/p11accel/internal/testkit/proxytest, desc: it is for tests and is never installed}
            - {pkg: github.com/p11accel/p11accel/internal/testkit/interp, desc: it is for tests and is never installed}
            - {pkg: github.com/p11accel/p11accel/internal/testkit/rsatest, desc: it is for tests and is never installed}
            - {pkg: github.com/p11accel/p11accel/engine/cpu/internal/testkit, desc: it is for tests and is never installed}
    errcheck:
      exclude-functions:
        - fmt.Fprint
        - fmt.Fprintf
        - fmt.Fprintln
    misspell:
      locale: ""
    nolintlint:
      require-explanation: true
      require-specific: true
  exclusions:
    presets:
      - std-error-handling
formatters:
  enable:
    - gofmt
