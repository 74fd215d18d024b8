# An UltraSPARC T2 named t2, reached from this host over SSH. See docs/ncp.md.
# Not tried on a device: only against the simulated card, by the same route.
version: 1
providers:
  - name: t2
    type: pkcs11
    # p11-kit's client takes what `remote:` would say in a module's file.
    module: /usr/lib/x86_64-linux-gnu/pkcs11/p11-kit-client.so
    env:
      - P11_KIT_SERVER_ADDRESS=|ssh -oBatchMode=yes t2 p11-kit remote /usr/lib/64/libpkcs11.so.1
    # p11-kit carries one call at a time, so each of the chip's eight units needs a process.
    workers: 8
    # The metaslot sends what the chip refuses to software, with no error.
    # `p11accel verify rsa2048 rsa4096` shows which sizes the chip really does.
    token: Sun Metaslot
    pin_file: t2.pin
    profile: [ncp, n2cp]
    counters:
      # Share one connection, since verify reads the counters some twenty times.
      command:
        - ssh
        - -oBatchMode=yes
        - -oControlMaster=auto
        - -oControlPath=~/.ssh/control-%C
        - -oControlPersist=10m
        - t2
        - kstat
        - -p
        - "ncp:::"
        - "n2cp:::"
      timeout: 5s
  - name: cpu
    type: cpu
