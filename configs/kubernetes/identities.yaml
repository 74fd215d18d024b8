# The pool's namespace, and a CA of its own that cert-manager keeps. Apply this
# first, and then pool.yaml and client.yaml.
#
# Whoever may create a Certificate or read a Secret here can act as any client.
apiVersion: v1
kind: Namespace
metadata:
  name: p11accel
  labels:
    pod-security.kubernetes.io/enforce: restricted
    pod-security.kubernetes.io/warn: restricted
---
apiVersion: cert-manager.io/v1
kind: Issuer
metadata: {name: self-signed, namespace: p11accel}
spec:
  selfSigned: {}
---
apiVersion: cert-manager.io/v1
kind: Certificate
metadata: {name: p11accel-ca, namespace: p11accel}
spec:
  isCA: true
  commonName: p11accel CA
  duration: 87600h
  # With a new key, the two ends would not trust each other until both were renewed.
  privateKey: {algorithm: ECDSA, size: 256, rotationPolicy: Never}
  secretName: p11accel-ca
  issuerRef: {kind: Issuer, name: self-signed}
---
apiVersion: cert-manager.io/v1
kind: Issuer
metadata: {name: p11accel, namespace: p11accel}
spec:
  ca: {secretName: p11accel-ca}
---
# The daemons read these two again when the kubelet replaces the files.
apiVersion: cert-manager.io/v1
kind: Certificate
metadata: {name: p11accel-pool, namespace: p11accel}
spec:
  dnsNames: [p11accel-pool.p11accel.svc.cluster.local]
  usages: [digital signature, server auth]
  duration: 168h
  privateKey: {algorithm: ECDSA, size: 256, rotationPolicy: Always}
  secretName: p11accel-pool-identity
  issuerRef: {kind: Issuer, name: p11accel}
---
apiVersion: cert-manager.io/v1
kind: Certificate
metadata: {name: edge, namespace: p11accel}
spec:
  uris: ["spiffe://cluster.local/ns/p11accel/edge"]
  usages: [digital signature, client auth]
  duration: 168h
  privateKey: {algorithm: ECDSA, size: 256, rotationPolicy: Always}
  secretName: edge-identity
  issuerRef: {kind: Issuer, name: p11accel}
