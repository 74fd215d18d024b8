version: 1
socket_group: 7011
state_dir: /var/lib/p11accel
log: {format: json}
metrics: {listen: ":9611"}
providers:
  - name: card0
    type: pkcs11
    module: /usr/lib/vendor/libpkcs11.so
    token: web
    pin_file: /run/secrets/p11accel/card0.pin
  - name: cpu
    type: cpu
