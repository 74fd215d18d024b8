// Package keytypes has only tests. They take Ed25519, ML-DSA, ECDH and keys
// restricted to PSS through the commands and the Go client, on each kind of provider.
package keytypes
