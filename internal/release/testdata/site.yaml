version: 1
legacy: true
providers:
  - {name: cpu, type: cpu}
  - {name: token, type: pkcs11, module: $SOFTHSM, token: web, pin_file: files/web.pin, env: {SOFTHSM2_CONF: $DIR/softhsm2.conf}}
  - {name: guarded, type: pkcs11, module: $SOFTHSM, token: guarded, pin_file: files/rejected.pin, env: {SOFTHSM2_CONF: $DIR/softhsm2.conf}}
  - {name: padded, type: pkcs11, module: $CARD_MODULE, token: padded, pin_file: $CARD_PIN}
keys:
  - {name: file-rsa, file: files/rsa.key, certificate: files/rsa.crt, allow: {users: [www-data]}, uses: [sign, decrypt, raw]}
  - {name: file-encrypted, file: files/encrypted.key, passphrase_file: files/passphrase, allow: {groups: [nogroup]}}
  - {name: file-hex, file: files/aes.hex, type: aes, allow: {}}
  - {name: file-line, file: files/hmac.txt, type: hmac}
  - {name: file-secret-pem, file: files/secret.pem}
  - {name: uri-forgotten, uri: "pkcs11:token=web;object=forgotten"}
  - {name: uri-padded, uri: "pkcs11:token=padded;object=padded"}
