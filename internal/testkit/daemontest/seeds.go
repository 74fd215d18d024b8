package daemontest

import (
	"crypto/ed25519"
	"crypto/x509"
	"encoding/pem"
)

// ZeroLedMLDSASeeds are, in hex and by OpenSSL's names, the least seeds whose public keys begin with a zero byte.
var ZeroLedMLDSASeeds = map[string]string{
	"ML-DSA-44": "000000000000000000000000000000000000000000000000000000000000010a",
	"ML-DSA-65": "0000000000000000000000000000000000000000000000000000000000000049",
	"ML-DSA-87": "00000000000000000000000000000000000000000000000000000000000000b0",
}

// ZeroLedEd25519 is a PEM key whose public half begins with a zero byte.
func ZeroLedEd25519() []byte {
	for seed, n := make([]byte, ed25519.SeedSize), 0; ; n++ {
		seed[30], seed[31] = byte(n>>8), byte(n)
		if key := ed25519.NewKeyFromSeed(seed); key[ed25519.SeedSize] == 0 {
			der, _ := x509.MarshalPKCS8PrivateKey(key) // it takes any Ed25519 key
			return pem.EncodeToMemory(&pem.Block{Type: "PRIVATE KEY", Bytes: der})
		}
	}
}
