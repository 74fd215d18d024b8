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
      # Ciphers and digests, from the vendor's driver if it was built with its
      # statistics. The vendor's module cannot use Linux's own driver, n5pf.
      - profile: nitrox-sdk
      # Nitrox has no public RSA counter, so the verdict for RSA is `unknown`.
      # If a tool in your SDK prints one, map it like this:
      # - profile: custom
      #   command: [/opt/cavium/bin/your-statistics-tool]
      #   format: labels
      #   map: {rsaprivate: The label that it prints}
  - name: cpu
    type: cpu
