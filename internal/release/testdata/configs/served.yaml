# With checked.yaml, this has every setting of the release. This one is also served.
version: 1
socket: ranked-below-the-environment.sock
socket_mode: 0662
socket_group: $GROUP
listeners:
  - {path: jail.sock, mode: "0600", group: $GROUP}
  - {path: plain.sock}
state_dir: kept
legacy: true
policy: balanced
require_hardware: true
timeout: 20s
log: {level: debug, format: json}
metrics: {listen: "$ADDRESS"}
audit: {enabled: true, interval: 1s, recheck: 5m, grace: 0}
limits:
  connections: 200
  connections_per_user: 100
  keys: 200
  keys_per_user: 100
  streams: 200
  streams_per_user: 100
  queue: 200
  queue_per_user: 100
  shared_memory: 1GiB
  shared_memory_per_user: 512MiB
providers:
  - name: card0
    type: pkcs11
    module: $SOFTHSM
    token: "pkcs11:token=web"
    pin_file: $CREDENTIALS_DIRECTORY/web.pin
    env: [SOFTHSM2_CONF=$DIR/softhsm2.conf]
    sessions: 4
    hang_timeout: 30s
    counters:
      - {profile: custom, path: count, format: number, lag: 10ms, map: {rsaprivate: count}}
      - {profile: custom, command: [echo, bulk=7], timeout: 10s, format: regex, pattern: 'bulk=(?P<bulk>\d+)', map: {ciphers: bulk}}
  - {name: cpu, type: cpu, kernel: scalar}
keys:
  - name: www
    file: files/rsa.key
    certificate: files/rsa.crt
    providers: [card0, cpu]
    allow: {users: [www-data, 1234], groups: nogroup}
    uses: [sign, decrypt, raw]
  - {name: encrypted, file: files/encrypted.key, passphrase_file: files/passphrase, uses: sign}
  - {name: bare, file: files/aes.hex, type: aes}
  - {name: on the token, uri: "pkcs11:object=forgotten"}
