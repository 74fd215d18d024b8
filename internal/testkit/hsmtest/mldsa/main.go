// Command mldsa does one ML-DSA operation for the simulated card, which is C and whose OpenSSL may have none.
//
// Its argument is public, sign or verify. Its input is PKCS#11's number for the parameter set, and the seed or
// the public key. Then, but for public, come a byte that asks for a deterministic signature, the context
// after its length, any signature to verify, and the message.
package main

import (
	"bytes"
	"io"
	"log"
	"os"

	"filippo.io/mldsa"
)

// rejected is the exit code for a signature that does not verify.
const rejected = 3

func must[T any](value T, err error) T {
	if err != nil {
		log.Fatal(err)
	}
	return value
}

func main() {
	in := bytes.NewBuffer(must(io.ReadAll(os.Stdin)))
	set := []mldsa.Parameters{1: mldsa.MLDSA44(), 2: mldsa.MLDSA65(), 3: mldsa.MLDSA87()}[must(in.ReadByte())]
	options := func() (deterministic bool, _ *mldsa.Options) {
		deterministic = must(in.ReadByte()) != 0
		return deterministic, &mldsa.Options{Context: string(in.Next(int(must(in.ReadByte()))))}
	}
	if os.Args[1] == "verify" {
		key := must(mldsa.NewPublicKey(set, in.Next(set.PublicKeySize())))
		_, context := options()
		if signature := in.Next(set.SignatureSize()); mldsa.Verify(key, in.Bytes(), signature, context) != nil {
			os.Exit(rejected)
		}
		return
	}
	key := must(mldsa.NewPrivateKey(set, in.Next(mldsa.PrivateKeySize)))
	if os.Args[1] == "public" {
		must(os.Stdout.Write(key.PublicKey().Bytes()))
	} else if deterministic, context := options(); deterministic {
		must(os.Stdout.Write(must(key.SignDeterministic(in.Bytes(), context))))
	} else {
		must(os.Stdout.Write(must(key.Sign(nil, in.Bytes(), context))))
	}
}
