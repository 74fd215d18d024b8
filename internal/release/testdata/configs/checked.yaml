# What served.yaml cannot have, for want of a device or a privilege, and the looser spellings.
socket_mode: 660
legacy: yes
policy: fastest
log: {level: trace, format: text}
audit: {enabled: off}
providers:
  - &card
    name: qat
    type: pkcs11
    module: $SOFTHSM
    token: 007
    pin_file: files/web.pin
    user: nobody
    init_string: "configdir='sql:db' flags="
    env: {NAME: value}
    sessions: 010
    profile: qat
  - {<<: *card, name: t2, profile: [ncp, n2cp]}
  - {<<: *card, name: nitrox, profile: [nitrox, nitrox-sdk]}
  - {<<: *card, name: ccp, profile: ccp}
  - {<<: *card, name: zcrypt, profile: zcrypt}
  - {<<: *card, name: interrupts, profile: interrupts, counters: {handler: /^vendor/}}
  - {<<: *card, name: labels, profile: custom, counters: {path: count, format: labels, map: {all: Jobs}}}
  - {<<: *card, name: kstat, profile: custom, counters: {path: count, format: kstat, map: {digests: "sha*"}}}
  - {name: auto, type: cpu, kernel: auto}
