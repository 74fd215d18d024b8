# package.sh runs nfpm in a folder that holds the installed tree, as root/, and the scripts.
name: p11accel
version: ${VERSION}
arch: ${ARCH}
section: net
maintainer: The p11accel project
license: Apache-2.0
description: |
  crypto offload daemon that proves the hardware did the work
  p11accel holds PKCS#11 sessions to crypto accelerators, does RSA and cipher
  work for other programs over a Unix socket, and checks the device's own
  counters. It comes with an OpenSSL ENGINE, an OpenSSL provider and a PKCS#11
  module.
contents:
  - src: root/usr
    dst: /usr
    type: tree
  - src: root/etc/p11accel/p11accel.yaml
    dst: /etc/p11accel/p11accel.yaml
    type: config|noreplace
  # A link, and no file of configuration, so that it goes with the package.
  - src: /usr/share/p11accel/hooks/certbot
    dst: /etc/letsencrypt/renewal-hooks/deploy/00-p11accel
    type: symlink
scripts:
  postinstall: postinstall
  preremove: preremove
  postremove: postremove
overrides:
  deb:
    depends:
      - libc6 (>= ${GLIBC})
      - libssl3 (>= 3.0.0)
      - passwd
  rpm:
    depends:
      - glibc >= ${GLIBC}
      - libcrypto.so.3()(64bit)
      - /usr/sbin/useradd
