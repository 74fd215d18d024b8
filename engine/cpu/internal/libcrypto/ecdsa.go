package libcrypto

/*
#cgo noescape p11accel_ecdsa_sign
#cgo nocallback p11accel_ecdsa_sign
#include <openssl/core_names.h>
#include <openssl/ec.h>
#include <openssl/err.h>
#include <openssl/evp.h>
#include <openssl/param_build.h>
#include <stdlib.h>

// Returns a key that the caller frees, or NULL. scalar is big-endian.
static EVP_PKEY *p11accel_ecdsa_key(const char *curve, const unsigned char *scalar, int len) {
	EVP_PKEY *key = NULL;
	OSSL_PARAM *params = NULL;
	OSSL_PARAM_BLD *build = OSSL_PARAM_BLD_new();
	EVP_PKEY_CTX *ctx = EVP_PKEY_CTX_new_from_name(NULL, "EC", NULL);
	BIGNUM *d = BN_secure_new(); // which makes the parameters wipe their copy too
	if (build && ctx && d && BN_bin2bn(scalar, len, d) &&
	    OSSL_PARAM_BLD_push_utf8_string(build, OSSL_PKEY_PARAM_GROUP_NAME, curve, 0) &&
	    OSSL_PARAM_BLD_push_BN_pad(build, OSSL_PKEY_PARAM_PRIV_KEY, d, (size_t)len) &&
	    (params = OSSL_PARAM_BLD_to_param(build)) && EVP_PKEY_fromdata_init(ctx) > 0)
		EVP_PKEY_fromdata(ctx, &key, EVP_PKEY_KEYPAIR, params);
	if (!key)
		ERR_clear_error();
	OSSL_PARAM_free(params);
	OSSL_PARAM_BLD_free(build);
	EVP_PKEY_CTX_free(ctx);
	BN_clear_free(d);
	return key;
}

// Writes r and then s, size bytes each. Returns 1 or 0. Threads may share key.
static int p11accel_ecdsa_sign(EVP_PKEY *key, unsigned char *out, int size, const unsigned char *digest, size_t len) {
	unsigned char der[160];
	const unsigned char *next = der;
	size_t der_len = sizeof der;
	ECDSA_SIG *signature = NULL;
	EVP_PKEY_CTX *ctx = EVP_PKEY_CTX_new_from_pkey(NULL, key, NULL);
	int ok = ctx && EVP_PKEY_sign_init(ctx) > 0 && EVP_PKEY_sign(ctx, der, &der_len, digest, len) > 0 &&
		(signature = d2i_ECDSA_SIG(NULL, &next, (long)der_len)) &&
		BN_bn2binpad(ECDSA_SIG_get0_r(signature), out, size) == size &&
		BN_bn2binpad(ECDSA_SIG_get0_s(signature), out + size, size) == size;
	if (!ok)
		ERR_clear_error();
	ECDSA_SIG_free(signature);
	EVP_PKEY_CTX_free(ctx);
	return ok;
}
*/
import "C"

import (
	"errors"
	"fmt"
	"sync"
	"unsafe"
)

// An ECDSA is a private key. It is safe for concurrent use.
type ECDSA struct {
	mu  sync.RWMutex // keeps Wipe from freeing what libcrypto is reading
	key *C.EVP_PKEY  // nil once wiped
}

// steadyECDSA reports whether a version is free of CVE-2024-13176, by which the time of a signature tells of its nonce.
func steadyECDSA(major, minor, patch int) bool {
	mended := []int{16, 8, 4, 3, 1} // from this patch of each minor version of 3
	return major > 3 || minor >= len(mended) || patch >= mended[minor]
}

// NewECDSA copies a big-endian scalar on a curve such as "P-521". Wipe frees it.
func NewECDSA(curve string, scalar []byte) (*ECDSA, error) {
	if !steadyECDSA(int(C.OPENSSL_version_major()), int(C.OPENSSL_version_minor()), int(C.OPENSSL_version_patch())) {
		return nil, errors.New("this libcrypto's ECDSA does not take constant time")
	}
	name := C.CString(curve)
	defer C.free(unsafe.Pointer(name))
	key := C.p11accel_ecdsa_key(name, (*C.uchar)(&scalar[0]), C.int(len(scalar)))
	if key == nil {
		return nil, fmt.Errorf("libcrypto could not load a %s key", curve)
	}
	return &ECDSA{key: key}, nil
}

// Sign fills out with r and then s.
func (k *ECDSA) Sign(out, digest []byte) error {
	k.mu.RLock()
	defer k.mu.RUnlock()
	if k.key == nil || C.p11accel_ecdsa_sign(k.key, (*C.uchar)(&out[0]), C.int(len(out)/2), (*C.uchar)(unsafe.SliceData(digest)), C.size_t(len(digest))) == 0 {
		return errors.New("libcrypto could not sign")
	}
	return nil
}

// Wipe waits for running signatures, then erases and frees k.
func (k *ECDSA) Wipe() {
	k.mu.Lock()
	defer k.mu.Unlock()
	C.EVP_PKEY_free(k.key)
	k.key = nil
}
