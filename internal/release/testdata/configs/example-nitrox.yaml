# A Cavium (Marvell) Nitrox card. See docs/nitrox.md.
# Not tried on a device: only against the simulated card.
version: 1
providers:
  - name: nitrox
    type: pkcs11
    # There is no public module path: take both of these from the vendor's SDK.
    module: /opt/cavium/lib/libpkcs11.so
    token: web
    pin_file: nitrox.pin
    counters:
      # Ciphers and digests. debugfs is root's, so this needs nitrox.sudoers.
      # With the vendor's own driver, write just `- profile: nitrox-sdk`.
      - profile: nitrox
        command: [sudo, -n, /usr/bin/cat, /sys/kernel/debug/n5pf/stats]
      # Nitrox has no public RSA counter, so the verdict for RSA is `unknown`.
      # If a tool in your SDK prints one, map it like this:
      # - profile: custom
      #   command: [/opt/cavium/bin/your-statistics-tool]
      #   format: labels
      #   map: {rsaprivate: The label that it prints}
  - name: cpu
    type: cpu
