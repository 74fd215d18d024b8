/* Key pairs that the module makes, for a session and for the token, and ECDH. OpenSSL gives the right answers. */
#include "check.h"

#include <openssl/core_names.h>
#include <openssl/kdf.h>
#include <openssl/x509.h>

#define TEXT(type, text) {type, text, sizeof(text) - 1}
#define LIST(...) (CK_ATTRIBUTE[]){__VA_ARGS__}, COUNT(((CK_ATTRIBUTE[]){__VA_ARGS__}))
#define P256 TEXT(CKA_EC_PARAMS, "\x06\x08\x2a\x86\x48\xce\x3d\x03\x01\x07")
#define P521 TEXT(CKA_EC_PARAMS, "\x06\x05\x2b\x81\x04\x00\x23")
#define EC PLAIN(CKM_EC_KEY_PAIR_GEN)

static CK_OBJECT_HANDLE public, private;
static CK_BYTE got[2048];

static CK_ULONG get(CK_OBJECT_HANDLE object, CK_ATTRIBUTE_TYPE type)
{
    CK_ATTRIBUTE attribute = {type, got, sizeof got};

    OK(C_GetAttributeValue(s, object, &attribute, 1));
    return attribute.ulValueLen;
}

static bool is(CK_OBJECT_HANDLE object, CK_ATTRIBUTE_TYPE type)
{
    return get(object, type) == 1 && got[0];
}

static void sign_and_verify(CK_MECHANISM_TYPE mechanism)
{
    CK_BYTE message[32] = {1}, signature[256];
    CK_ULONG len = sizeof signature;

    OK(C_SignInit(s, PLAIN(mechanism), private));
    OK(C_Sign(s, message, sizeof message, signature, &len));
    OK(C_VerifyInit(s, PLAIN(mechanism), public));
    OK(C_Verify(s, message, sizeof message, signature, len));
}

static BIGNUM *number(CK_ATTRIBUTE_TYPE type)
{
    return BN_bin2bn(got, (int)get(private, type), NULL);
}

static void test_session_rsa(void)
{
    OK(C_GenerateKeyPair(s, PLAIN(CKM_RSA_PKCS_KEY_PAIR_GEN), LIST(NUMBER(CKA_MODULUS_BITS, 1024), TEXT(CKA_PUBLIC_EXPONENT, "\0\1\0\1")),
                         NULL, 0, &public, &private));
    sign_and_verify(CKM_SHA256_RSA_PKCS);
    CHECK(is(private, CKA_LOCAL) && !is(private, CKA_TOKEN) && !is(private, CKA_NEVER_EXTRACTABLE));

    BIGNUM *p = number(CKA_PRIME_1), *q = number(CKA_PRIME_2), *d = number(CKA_PRIVATE_EXPONENT);
    BIGNUM *dq = number(CKA_EXPONENT_2), *inverse = number(CKA_COEFFICIENT);
    BN_CTX *scratch = BN_CTX_new();
    CHECK(BN_mod_mul(inverse, inverse, q, p, scratch) && BN_is_one(inverse));
    CHECK(BN_sub_word(q, 1) && BN_mod(d, d, q, scratch) && BN_cmp(d, dq) == 0);
    BN_free(p), BN_free(q), BN_free(d), BN_free(dq), BN_free(inverse);
    BN_CTX_free(scratch);
}

static void test_session_ed25519(void)
{
    CK_BYTE theirs[64], ours[64], message[] = "a message";
    CK_ULONG len = sizeof ours;
    size_t their_len = sizeof theirs;

    OK(C_GenerateKeyPair(s, PLAIN(CKM_EC_EDWARDS_KEY_PAIR_GEN), LIST(TEXT(CKA_EC_PARAMS, "\x13\x0c" "edwards25519")), NULL, 0,
                         &public, &private));
    sign_and_verify(CKM_EDDSA);
    EVP_PKEY *key = EVP_PKEY_new_raw_private_key(EVP_PKEY_ED25519, NULL, got, get(private, CKA_VALUE));
    EVP_MD_CTX *signer = EVP_MD_CTX_new();
    CHECK(EVP_DigestSignInit(signer, NULL, NULL, NULL, key) && EVP_DigestSign(signer, theirs, &their_len, message, sizeof message));
    OK(C_SignInit(s, PLAIN(CKM_EDDSA), private));
    OK(C_SignUpdate(s, message, 3));
    OK(C_SignUpdate(s, message + 3, sizeof message - 3));
    FAILS(C_SignFinal(s, ours, &(CK_ULONG){63}), CKR_BUFFER_TOO_SMALL);
    OK(C_SignFinal(s, ours, &len));
    CHECK(len == 64 && memcmp(ours, theirs, len) == 0);
    FAILS(C_SignInit(s, PLAIN(CKM_ECDSA), private), CKR_KEY_TYPE_INCONSISTENT);
    EVP_MD_CTX_free(signer);
    EVP_PKEY_free(key);
}

static void test_templates_for_pairs(void)
{
#define MAKING(mechanism, ...) C_GenerateKeyPair(s, mechanism, __VA_ARGS__, &public, &private)
    CK_MECHANISM *rsa = PLAIN(CKM_RSA_PKCS_KEY_PAIR_GEN);

    FAILS(MAKING(EC, NULL, 0, NULL, 0), CKR_TEMPLATE_INCOMPLETE);
    FAILS(MAKING(EC, NULL, 1, NULL, 0), CKR_ARGUMENTS_BAD);
    FAILS(MAKING(NULL, LIST(P256), NULL, 0), CKR_ARGUMENTS_BAD);
    FAILS(C_GenerateKeyPair(s, EC, LIST(P256), NULL, 0, NULL, &private), CKR_ARGUMENTS_BAD);
    FAILS(MAKING(PLAIN(CKM_ECDSA), LIST(P256), NULL, 0), CKR_MECHANISM_INVALID);
    FAILS(MAKING(EC, LIST(TEXT(CKA_EC_PARAMS, "\x06\x05\x2b\x81\x04\x00\x0a")), NULL, 0), CKR_CURVE_NOT_SUPPORTED);
    FAILS(MAKING(EC, LIST(P256), LIST(P521)), CKR_TEMPLATE_INCONSISTENT);
    FAILS(MAKING(EC, LIST(P256), LIST(TEXT(CKA_VALUE, "\1"))), CKR_TEMPLATE_INCONSISTENT);
    FAILS(MAKING(EC, LIST(P256, NUMBER(CKA_KEY_TYPE, CKK_RSA)), NULL, 0), CKR_TEMPLATE_INCONSISTENT);
    FAILS(MAKING(EC, LIST(P256, FLAG(CKA_TOKEN, 1)), NULL, 0), CKR_TEMPLATE_INCONSISTENT);
    FAILS(MAKING(EC, LIST(P256), LIST(FLAG(CKA_TOKEN, 1))), CKR_SESSION_READ_ONLY);
    FAILS(MAKING(rsa, NULL, 0, NULL, 0), CKR_TEMPLATE_INCOMPLETE);
    FAILS(MAKING(rsa, LIST(NUMBER(CKA_MODULUS_BITS, (1UL << 32) + 2048)), NULL, 0), CKR_KEY_SIZE_RANGE);
    FAILS(MAKING(rsa, LIST(NUMBER(CKA_MODULUS_BITS, 8192)), NULL, 0), CKR_FUNCTION_FAILED);
    FAILS(MAKING(rsa, LIST(NUMBER(CKA_MODULUS_BITS, 2048), TEXT(CKA_PUBLIC_EXPONENT, "\3")), NULL, 0), CKR_ATTRIBUTE_VALUE_INVALID);

    OK(MAKING(EC, LIST(P256), LIST(FLAG(CKA_SENSITIVE, 1))));
    FAILS(C_GetAttributeValue(s, private, &(CK_ATTRIBUTE){CKA_VALUE, got, sizeof got}, 1), CKR_ATTRIBUTE_SENSITIVE);
    CHECK(is(private, CKA_ALWAYS_SENSITIVE));
    sign_and_verify(CKM_ECDSA);
}

static void test_ecdh(void)
{
    CK_OBJECT_HANDLE named = find("ec", CKO_PRIVATE_KEY), secret;
    CK_BYTE point[140], shared[66], expanded[100], info[] = "shared data";
    const CK_BYTE *der = got;
    size_t point_len, shared_len = sizeof shared;

    EVP_PKEY *theirs = d2i_PUBKEY(NULL, &der, (long)get(named, CKA_PUBLIC_KEY_INFO)), *peer = EVP_EC_gen("P-521");
    EVP_PKEY_CTX *agreement = EVP_PKEY_CTX_new(peer, NULL);
    CHECK(EVP_PKEY_derive_init(agreement) && EVP_PKEY_derive_set_peer(agreement, theirs) && EVP_PKEY_derive(agreement, shared, &shared_len));
    CHECK(EVP_PKEY_get_octet_string_param(peer, OSSL_PKEY_PARAM_PUB_KEY, point, sizeof point, &point_len));

    CK_ECDH1_DERIVE_PARAMS ecdh = {CKD_NULL, 0, NULL, point_len, point};
    OK(C_DeriveKey(s, WITH(CKM_ECDH1_DERIVE, ecdh), named, NULL, 0, &secret));
    CHECK(get(secret, CKA_VALUE) == 66 && memcmp(got, shared, 66) == 0);
    OK(C_DeriveKey(s, WITH(CKM_ECDH1_COFACTOR_DERIVE, ecdh), named, LIST(NUMBER(CKA_KEY_TYPE, CKK_AES), NUMBER(CKA_VALUE_LEN, 16)), &secret));
    CHECK(get(secret, CKA_VALUE) == 16 && memcmp(got, shared + 50, 16) == 0);

    EVP_KDF *x963 = EVP_KDF_fetch(NULL, "X963KDF", NULL);
    EVP_KDF_CTX *kdf = EVP_KDF_CTX_new(x963);
    CHECK(EVP_KDF_derive(kdf, expanded, sizeof expanded, (OSSL_PARAM[]){
        OSSL_PARAM_utf8_string(OSSL_KDF_PARAM_DIGEST, "SHA256", 6), OSSL_PARAM_octet_string(OSSL_KDF_PARAM_KEY, shared, 66),
        OSSL_PARAM_octet_string(OSSL_KDF_PARAM_INFO, info, sizeof info), OSSL_PARAM_END}));
    ecdh = (CK_ECDH1_DERIVE_PARAMS){CKD_SHA256_KDF, sizeof info, info, point_len, point};
    OK(C_DeriveKey(s, WITH(CKM_ECDH1_DERIVE, ecdh), named, LIST(NUMBER(CKA_VALUE_LEN, sizeof expanded)), &secret));
    CHECK(get(secret, CKA_VALUE) == sizeof expanded && memcmp(got, expanded, sizeof expanded) == 0);

    ecdh.kdf = CKD_NULL;
    FAILS(C_DeriveKey(s, WITH(CKM_ECDH1_DERIVE, ecdh), named, NULL, 0, &secret), CKR_MECHANISM_PARAM_INVALID);
    ecdh = (CK_ECDH1_DERIVE_PARAMS){CKD_NULL, 0, NULL, point_len, point};
    point[point_len - 1] ^= 1;
    FAILS(C_DeriveKey(s, WITH(CKM_ECDH1_DERIVE, ecdh), named, NULL, 0, &secret), CKR_MECHANISM_PARAM_INVALID);
    FAILS(C_DeriveKey(s, PLAIN(CKM_ECDH1_DERIVE), named, NULL, 0, &secret), CKR_MECHANISM_PARAM_INVALID);

    /* A session key agrees with the named one, each taking the other's CKA_EC_POINT as it is. */
    OK(MAKING(EC, LIST(P521), NULL, 0));
    for (int turn = 0; turn < 2; turn++) {
        ecdh = (CK_ECDH1_DERIVE_PARAMS){CKD_NULL, 0, NULL, get(turn ? public : named, CKA_EC_POINT), got};
        OK(C_DeriveKey(s, WITH(CKM_ECDH1_DERIVE, ecdh), turn ? named : private, NULL, 0, &secret));
        CHECK(get(secret, CKA_VALUE) == 66 && (!turn || memcmp(got, shared, 66) == 0));
        memcpy(shared, got, 66);
    }
    EVP_KDF_CTX_free(kdf);
    EVP_KDF_free(x963);
    EVP_PKEY_CTX_free(agreement);
    EVP_PKEY_free(peer);
    EVP_PKEY_free(theirs);
}

static int certify(CK_BYTE **der)
{
    const CK_BYTE *spki = got;
    EVP_PKEY *subject = d2i_PUBKEY(NULL, &spki, (long)get(public, CKA_PUBLIC_KEY_INFO)), *issuer = EVP_EC_gen("P-256");
    X509 *certificate = X509_new();

    CHECK(X509_set_pubkey(certificate, subject) && X509_gmtime_adj(X509_getm_notBefore(certificate), 0) &&
          X509_gmtime_adj(X509_getm_notAfter(certificate), 3600) && X509_sign(certificate, issuer, EVP_sha256()));
    int len = i2d_X509(certificate, der);
    X509_free(certificate);
    EVP_PKEY_free(subject);
    EVP_PKEY_free(issuer);
    return len;
}

static void test_named_pairs(void)
{
#define STORED FLAG(CKA_TOKEN, 1)
    CK_OBJECT_HANDLE made;
    CK_BYTE *der = NULL;

    FAILS(MAKING(EC, LIST(P256), LIST(STORED, TEXT(CKA_LABEL, "../up"))), CKR_ATTRIBUTE_VALUE_INVALID);
    FAILS(MAKING(EC, LIST(P256), LIST(STORED, TEXT(CKA_LABEL, "www"))), CKR_ATTRIBUTE_VALUE_INVALID);
    FAILS(MAKING(EC, LIST(P256), LIST(STORED, FLAG(CKA_EXTRACTABLE, 1))), CKR_TEMPLATE_INCONSISTENT);
    FAILS(MAKING(EC, LIST(P256), LIST(STORED, NUMBER(CKA_ALLOWED_MECHANISMS, CKM_ECDSA))), CKR_TEMPLATE_INCONSISTENT);

    OK(MAKING(EC, LIST(P256, STORED, TEXT(CKA_LABEL, "made")), LIST(STORED, TEXT(CKA_ID, "\1"), FLAG(CKA_SIGN, 1))));
    SAME(find("made", CKO_PRIVATE_KEY), private);
    CHECK(get(public, CKA_ID) == 1 && got[0] == 1 && !is(private, CKA_DERIVE) && is(private, CKA_SENSITIVE));
    OK(C_SetAttributeValue(s, private, LIST(TEXT(CKA_ID, "\2\3"))));
    CHECK(get(private, CKA_ID) == 2 && get(find("made", CKO_PUBLIC_KEY), CKA_ID) == 2);
    SAME(find("made", CKO_PRIVATE_KEY), private);
    sign_and_verify(CKM_ECDSA);
    FAILS(C_SetAttributeValue(s, private, LIST(FLAG(CKA_SENSITIVE, 0))), CKR_ATTRIBUTE_READ_ONLY);
    FAILS(C_SetAttributeValue(s, private, LIST(TEXT(CKA_LABEL, "other"))), CKR_ATTRIBUTE_READ_ONLY);
    FAILS(C_SetAttributeValue(s, private, LIST({CKA_ID, got, 256})), CKR_ATTRIBUTE_VALUE_INVALID);
    FAILS(C_DestroyObject(s, private), CKR_ACTION_PROHIBITED);

    CK_ULONG len = (CK_ULONG)certify(&der);
#define CERTIFYING(len) C_CreateObject(s, LIST(STORED, NUMBER(CKA_CLASS, CKO_CERTIFICATE), TEXT(CKA_LABEL, "an alias"), {CKA_VALUE, der, len}), &made)
    FAILS(CERTIFYING(len - 1), CKR_ATTRIBUTE_VALUE_INVALID);
    OK(CERTIFYING(len));
    SAME(find("an alias", CKO_CERTIFICATE), made);
    CHECK(get(made, CKA_ID) == 2);
    OK(C_DestroyObject(s, made));
    SAME(find("an alias", CKO_CERTIFICATE), CK_INVALID_HANDLE);
    FAILS(C_DestroyObject(s, find("www", CKO_CERTIFICATE)), CKR_ACTION_PROHIBITED);
    OPENSSL_free(der);

    /* Only the private half is to be stored. */
    OK(MAKING(EC, LIST(P256), LIST(STORED)));
    CHECK(is(private, CKA_TOKEN) && !is(public, CKA_TOKEN));
    sign_and_verify(CKM_ECDSA);

    /* Java's two ways to store a session key. */
    OK(MAKING(EC, LIST(P256), NULL, 0));
    OK(C_CreateObject(s, LIST(STORED, NUMBER(CKA_CLASS, CKO_PRIVATE_KEY), NUMBER(CKA_KEY_TYPE, CKK_EC), P256, TEXT(CKA_ID, "imported"),
                              {CKA_VALUE, got, get(private, CKA_VALUE)}), &made));
    SAME(find("imported", CKO_PRIVATE_KEY), made);
    OK(C_CopyObject(s, private, LIST(STORED, TEXT(CKA_ID, "copied")), &private));
    SAME(find("copied", CKO_PRIVATE_KEY), private);
    sign_and_verify(CKM_ECDSA);
    private = made;
    sign_and_verify(CKM_ECDSA);
}

void test_generated(void)
{
    CK_SESSION_HANDLE read_only = s;

    test_session_rsa();
    test_session_ed25519();
    test_templates_for_pairs();
    test_ecdh();
    OK(C_OpenSession(0, CKF_SERIAL_SESSION | CKF_RW_SESSION, NULL, NULL, &s));
    test_named_pairs();
    OK(C_CloseSession(s));
    s = read_only;
}
