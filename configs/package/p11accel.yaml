# p11accel's configuration. After a change, run
#   p11accel config check && systemctl reload p11accel
# Every setting is described in /usr/share/doc/p11accel/configuration.md.
version: 1

# Programs keep the work that they do faster themselves, unless it would reach a device.
offload: when-faster

# Once a minute, the journal says who used which named key.
log:
  key_use: summary

# Work goes to the first provider that is healthy and can do it.
providers:
  # `p11accel config init` prints an entry for each token that it finds.
  # - name: card0
  #   type: pkcs11
  #   module: /usr/lib/vendor/libpkcs11.so
  #   token: web
  #   pin_file: card0.pin
  #   profile: nitrox-sdk
  - name: cpu
    type: cpu

# A proxy that keeps its own PEM key needs no entry here. A named key is one
# that the proxy never sees.
# keys:
#   - name: www
#     file: www.key
#     allow: {users: [www-data]}
