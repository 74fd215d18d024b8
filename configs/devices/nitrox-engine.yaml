# A Cavium (Marvell) Nitrox card through its OpenSSL ENGINE. See docs/nitrox.md.
# Not tried on a device. The service needs the drop-in nitrox.conf.
version: 1
providers:
  - name: nitrox
    type: openssl
    engine: cavium                 # or the path of your SDK's build for OpenSSL 3
    profile: nitrox-sdk            # ciphers and digests only: there is no public RSA counter
  - name: cpu
    type: cpu
