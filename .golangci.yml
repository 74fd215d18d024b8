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
            - github.com/p11accel/p11accel/engine/seeded$
            - github.com/p11accel/p11accel/engine/op$
            - golang.org/x/sys
            - golang.org/x/text
            - golang.org/x/crypto
            - github.com/p11accel/p11accel/internal/spawn$
            - github.com/p11accel/p11accel/internal/plain$
        seeded:
          list-mode: strict
          files: ["**/engine/seeded/*.go", "!$test"]
          allow:
            - $gostd
            - github.com/p11accel/p11accel/engine/op$
            - filippo.io/mldsa
        provider:
          list-mode: strict
          files: ["**/engine/provider/*.go", "!$test"]
          allow:
            - $gostd
            - github.com/p11accel/p11accel/engine/seeded$
            - github.com/p11accel/p11accel/engine/op$
            - github.com/p11accel/p11accel/engine/keyfile$
            - github.com/p11accel/p11accel/internal/plain$
            - filippo.io/bigmod
        keyring:
          list-mode: strict
          files: ["**/engine/keyring/*.go", "!$test"]
          allow:
            - $gostd
            - github.com/p11accel/p11accel/engine/op$
            - github.com/p11accel/p11accel/engine/keyfile$
            - github.com/p11accel/p11accel/engine/provider$
            - golang.org/x/time/rate
        sched:
          list-mode: strict
          files: ["**/engine/sched/*.go", "!$test"]
          allow:
            - $gostd
            - github.com/p11accel/p11accel/engine/provider$
        scheme:
          list-mode: strict
          files: ["**/engine/scheme/*.go", "!$test"]
          allow:
            - $gostd
            - github.com/p11accel/p11accel/engine/seeded$
            - github.com/p11accel/p11accel/engine/op$
            - github.com/p11accel/p11accel/engine/pad$
            - github.com/p11accel/p11accel/engine/internal/modular$
            - github.com/p11accel/p11accel/engine/keyring$
            - github.com/p11accel/p11accel/engine/provider$
            - filippo.io/bigmod
        engine:
          list-mode: strict
          files: ["**/engine/*.go", "!$test"]
          allow:
            - $gostd
            - github.com/p11accel/p11accel/engine/op$
            - github.com/p11accel/p11accel/engine/keyring$
            - github.com/p11accel/p11accel/engine/provider$
            - github.com/p11accel/p11accel/engine/sched$
            - github.com/p11accel/p11accel/engine/scheme$
            - github.com/hashicorp/go-hclog
        audit:
          list-mode: strict
          files: ["**/engine/audit/*.go", "!$test"]
          allow:
            - $gostd
            - github.com/p11accel/p11accel/engine/seeded$
            - github.com/p11accel/p11accel/engine$
            - github.com/p11accel/p11accel/engine/op$
            - github.com/p11accel/p11accel/kstat$
            - github.com/hashicorp/go-hclog
            - github.com/p11accel/p11accel/engine/provider$
            - github.com/p11accel/p11accel/engine/keyring$
            - github.com/p11accel/p11accel/engine/pad$
        cpu:
          list-mode: strict
          files: ["**/engine/cpu/*.go", "!$test"]
          allow:
            - $gostd
            - github.com/p11accel/p11accel/engine/seeded$
            - github.com/p11accel/p11accel/engine/op$
            - github.com/p11accel/p11accel/engine/provider$
            - github.com/p11accel/p11accel/engine/cpu/internal/
            - github.com/p11accel/p11accel/engine/internal/modular$
        kernels: # arithmetic only: none knows of requests, or of another kernel
          list-mode: strict
          files: ["**/engine/internal/**", "**/engine/cpu/internal/**", "!**/internal/gen/**", "!**/internal/testkit/**", "!$test"]
          allow:
            - $gostd
            - github.com/p11accel/p11accel/engine/cpu/internal/kernel$
            - github.com/p11accel/p11accel/engine/cpu/internal/crt$
            - github.com/p11accel/p11accel/engine/internal/
            - github.com/p11accel/p11accel/engine/cpu/internal/libcrypto$
            - github.com/p11accel/p11accel/engine/cpu/internal/stopwatch$
            - golang.org/x/sys
        token:
          list-mode: strict
          files: ["**/hsm/token/*.go", "!$test"]
          allow:
            - $gostd
            - github.com/p11accel/p11accel/engine/seeded$
            - github.com/p11accel/p11accel/internal/plain$
            - github.com/p11accel/p11accel/engine/provider$
            - github.com/p11accel/p11accel/engine/scheme$
            - github.com/p11accel/p11accel/engine/op$
            - github.com/p11accel/p11accel/hsm/uri$
            - github.com/p11accel/p11accel/engine/pad$
            - github.com/p11accel/p11accel/engine/keyfile$
            - github.com/miekg/pkcs11
            - golang.org/x/sys
        ossl:
          list-mode: strict
          files: ["**/hsm/ossl/*.go", "!$test"]
          allow:
            - $gostd
            - github.com/p11accel/p11accel/engine/keyfile$
            - github.com/p11accel/p11accel/engine/seeded$
            - github.com/p11accel/p11accel/engine/cpu$
            - github.com/p11accel/p11accel/engine/op$
            - github.com/p11accel/p11accel/engine/pad$
            - github.com/p11accel/p11accel/engine/provider$
            - github.com/p11accel/p11accel/engine/scheme$
            - filippo.io/bigmod
        hsm:
          list-mode: strict
          files: ["**/hsm/*.go", "!$test"]
          allow:
            - $gostd
            - github.com/p11accel/p11accel/internal/regular$
            - github.com/p11accel/p11accel/engine/provider$
            - github.com/p11accel/p11accel/engine/op$
            - github.com/p11accel/p11accel/engine/keyfile$
            - github.com/p11accel/p11accel/hsm/ossl$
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
        remote:
          list-mode: strict
          files: ["**/ipc/remote/*.go", "!$test"]
          allow:
            - $gostd
            - github.com/p11accel/p11accel/engine$
            - github.com/p11accel/p11accel/engine/audit$
            - github.com/p11accel/p11accel/engine/keyfile$
            - github.com/p11accel/p11accel/engine/keyring$
            - github.com/p11accel/p11accel/engine/op$
            - github.com/p11accel/p11accel/engine/provider$
            - github.com/p11accel/p11accel/internal/plain$
            - github.com/p11accel/p11accel/ipc/control$
            - github.com/p11accel/p11accel/ipc/remote/
            - github.com/p11accel/p11accel/kstat$
            - github.com/hashicorp/go-hclog
            - google.golang.org/grpc
            - google.golang.org/protobuf
        mtls: # knows nothing of gRPC
          list-mode: strict
          files: ["**/ipc/remote/mtls/*.go", "!$test"]
          allow:
            - $gostd
            - github.com/p11accel/p11accel/internal/plain$
            - github.com/p11accel/p11accel/internal/regular$
            - github.com/p11accel/p11accel/ipc/control$
            - github.com/p11accel/p11accel/ipc/internal/rawsock$
        config:
          list-mode: strict
          files: ["**/internal/config/*.go", "!$test"]
          allow:
            - $gostd
            - github.com/p11accel/p11accel/internal/service$
            - github.com/p11accel/p11accel/internal/regular$
            - github.com/p11accel/p11accel/engine/cpu$
            - github.com/p11accel/p11accel/engine/op$
            - github.com/p11accel/p11accel/engine/keyfile$
            - github.com/p11accel/p11accel/engine/keyring$
            - github.com/p11accel/p11accel/engine/provider$
            - github.com/p11accel/p11accel/hsm/ossl$
            - github.com/p11accel/p11accel/hsm/uri$
            - github.com/p11accel/p11accel/internal/plain$
            - github.com/p11accel/p11accel/kstat$
            - github.com/p11accel/p11accel/ipc/remote/mtls$
            - github.com/spf13/viper
            - go.yaml.in/yaml
            - golang.org/x/text
        state:
          list-mode: strict
          files: ["**/internal/daemon/state/*.go", "!$test"]
          allow:
            - $gostd
            - github.com/p11accel/p11accel/internal/regular$
            - github.com/p11accel/p11accel/engine/op$
            - github.com/p11accel/p11accel/internal/plain$
            - golang.org/x/sys
        commands:
          files: ["**/cmd/p11accel/internal/**", "!$test"]
          deny:
            - {pkg: github.com/p11accel/p11accel/internal/daemon, desc: a command reaches the daemon only through its socket}
        product:
          files: [$all, "!$test", "!**/internal/tools/**", "!**/internal/testkit/**", "!**/ipc/c/tests/**"]
          deny:
            - {pkg: github.com/p11accel/p11accel/internal/testkit, desc: it is for tests and is never installed}
            - {pkg: github.com/p11accel/p11accel/internal/tools, desc: it is for developers and is never installed}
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
