package token

import (
	"fmt"

	"github.com/miekg/pkcs11"
)

// mechanismNames has the mechanisms that trials use.
var mechanismNames = map[uint]string{
	pkcs11.CKM_RSA_X_509: "RSA_X_509", pkcs11.CKM_RSA_PKCS: "RSA_PKCS",
	pkcs11.CKM_RSA_PKCS_PSS: "RSA_PKCS_PSS", pkcs11.CKM_RSA_PKCS_OAEP: "RSA_PKCS_OAEP",
	pkcs11.CKM_ECDSA: "ECDSA", pkcs11.CKM_DSA: "DSA", pkcs11.CKM_DH_PKCS_DERIVE: "DH_PKCS_DERIVE",
	pkcs11.CKM_ECDH1_DERIVE: "ECDH1_DERIVE", ckmEdDSA: "EDDSA", ckmMLDSA: "ML_DSA",

	pkcs11.CKM_AES_ECB: "AES_ECB", pkcs11.CKM_AES_CBC: "AES_CBC", pkcs11.CKM_AES_CTR: "AES_CTR", pkcs11.CKM_AES_GCM: "AES_GCM",
	pkcs11.CKM_DES_ECB: "DES_ECB", pkcs11.CKM_DES_CBC: "DES_CBC",
	pkcs11.CKM_DES3_ECB: "DES3_ECB", pkcs11.CKM_DES3_CBC: "DES3_CBC", pkcs11.CKM_RC4: "RC4",

	pkcs11.CKM_MD5: "MD5", pkcs11.CKM_MD5_HMAC: "MD5_HMAC",
	pkcs11.CKM_SHA_1: "SHA_1", pkcs11.CKM_SHA_1_HMAC: "SHA_1_HMAC",
	pkcs11.CKM_SHA224: "SHA224", pkcs11.CKM_SHA224_HMAC: "SHA224_HMAC",
	pkcs11.CKM_SHA256: "SHA256", pkcs11.CKM_SHA256_HMAC: "SHA256_HMAC",
	pkcs11.CKM_SHA384: "SHA384", pkcs11.CKM_SHA384_HMAC: "SHA384_HMAC",
	pkcs11.CKM_SHA512: "SHA512", pkcs11.CKM_SHA512_HMAC: "SHA512_HMAC",
}

func mechanismName(m uint) string {
	if name, ok := mechanismNames[m]; ok {
		return "CKM_" + name
	}
	return fmt.Sprintf("mechanism 0x%X", m)
}

// trial names a trial of a mechanism with k, whose public half is known.
func (k *key) trial(mechanism uint) Trial {
	where := "stored"
	if k.private.owner != nil {
		where = "session"
	}
	return Trial{mechanismName(mechanism), fmt.Sprintf("%s %s keys", where, k.facts.Public)}
}
