/* PKCS#11 2.40's rules for session keys, wrapping and the end of an operation. SoftHSM runs them too. */
#include "check.h"

#include <openssl/bn.h>
#include <openssl/rsa.h>

/* Where the specification leaves a choice of code, or SoftHSM departs from it. */
#define EITHER(call, ours, softhsm) FAILS(call, on_softhsm ? (softhsm) : (ours))

#define TEMPLATE(...) (CK_ATTRIBUTE[]){__VA_ARGS__}, COUNT(((CK_ATTRIBUTE[]){__VA_ARGS__}))
#define AES(...) TEMPLATE(NUMBER(CKA_CLASS, CKO_SECRET_KEY), NUMBER(CKA_KEY_TYPE, CKK_AES), __VA_ARGS__)
#define CREATING(...) C_CreateObject(s, AES({CKA_VALUE, value, 16}, __VA_ARGS__), &key)
#define GENERATING(...) C_GenerateKey(s, PLAIN(CKM_AES_KEY_GEN), TEMPLATE(NUMBER(CKA_VALUE_LEN, 16), __VA_ARGS__), &key)
#define SETTING(...) C_SetAttributeValue(s, key, TEMPLATE(__VA_ARGS__))
#define COPYING(...) C_CopyObject(s, key, TEMPLATE(__VA_ARGS__), &copy)
#define READABLE FLAG(CKA_SENSITIVE, 0), FLAG(CKA_EXTRACTABLE, 1)

static CK_BYTE value[16] = "0123456789abcde", iv[16], out[256];
static CK_OBJECT_HANDLE key, copy;

static bool flag(CK_OBJECT_HANDLE object, CK_ATTRIBUTE_TYPE type)
{
    CK_BBOOL got;

    OK(C_GetAttributeValue(s, object, &(CK_ATTRIBUTE){type, &got, 1}, 1));
    return got;
}

static void test_templates(void)
{
    FAILS(CREATING(FLAG(CKA_VENDOR_DEFINED + 1, 1)), CKR_ATTRIBUTE_TYPE_INVALID);
    FAILS(CREATING(FLAG(0x7654, 1)), CKR_ATTRIBUTE_TYPE_INVALID);
    FAILS(GENERATING(FLAG(0x7654, 1)), CKR_ATTRIBUTE_TYPE_INVALID);
    FAILS(CREATING({CKA_MODULUS, value, 16}), CKR_ATTRIBUTE_TYPE_INVALID);
    FAILS(CREATING({CKA_SUBJECT, value, 16}), CKR_ATTRIBUTE_TYPE_INVALID);
    FAILS(CREATING(FLAG(CKA_LOCAL, 1)), CKR_ATTRIBUTE_READ_ONLY);
    FAILS(CREATING(FLAG(CKA_ALWAYS_SENSITIVE, 1)), CKR_ATTRIBUTE_READ_ONLY);
    FAILS(GENERATING(FLAG(CKA_NEVER_EXTRACTABLE, 1)), CKR_ATTRIBUTE_READ_ONLY);
    EITHER(CREATING(FLAG(CKA_TRUSTED, 1)), CKR_ATTRIBUTE_VALUE_INVALID, CKR_ATTRIBUTE_READ_ONLY);
    EITHER(CREATING(FLAG(CKA_ALWAYS_AUTHENTICATE, 1)), CKR_ATTRIBUTE_VALUE_INVALID, CKR_ATTRIBUTE_TYPE_INVALID);
    EITHER(CREATING(NUMBER(CKA_VALUE_LEN, 32)), CKR_TEMPLATE_INCONSISTENT, CKR_ATTRIBUTE_READ_ONLY);
    FAILS(CREATING(NUMBER(CKA_WRAP, 1)), CKR_ATTRIBUTE_VALUE_INVALID);
    FAILS(CREATING({CKA_START_DATE, value, 7}), CKR_ATTRIBUTE_VALUE_INVALID);
    FAILS(CREATING({CKA_ALLOWED_MECHANISMS, value, 7}), CKR_ATTRIBUTE_VALUE_INVALID);
    FAILS(CREATING({CKA_ALLOWED_MECHANISMS, value, 0}), CKR_ATTRIBUTE_VALUE_INVALID);
    EITHER(CREATING(FLAG(CKA_SIGN, 1), FLAG(CKA_SIGN, 0)), CKR_TEMPLATE_INCONSISTENT, CKR_OK);
    EITHER(C_GenerateKey(s, WITH(CKM_AES_KEY_GEN, iv), TEMPLATE(NUMBER(CKA_VALUE_LEN, 16)), &key), CKR_MECHANISM_PARAM_INVALID, CKR_OK);

    CK_MECHANISM_TYPE allowed[] = {CKM_AES_CTR, CKM_AES_ECB};
    OK(GENERATING({CKA_ALLOWED_MECHANISMS, allowed, sizeof allowed}));
    OK(COPYING({CKA_LABEL, "copy", 4}));
    if (!on_softhsm) { /* 2.6 checks the list only for key pairs */
        FAILS(C_EncryptInit(s, WITH(CKM_AES_CBC, iv), key), CKR_MECHANISM_INVALID);
        FAILS(C_DecryptInit(s, WITH(CKM_AES_CBC, iv), copy), CKR_MECHANISM_INVALID);
    }
    FAILS(SETTING(NUMBER(CKA_ALLOWED_MECHANISMS, CKM_AES_CBC)), CKR_ATTRIBUTE_READ_ONLY);
    OK(C_EncryptInit(s, PLAIN(CKM_AES_ECB), key));
    OK(C_Encrypt(s, iv, 16, out, &(CK_ULONG){16}));
}

static void test_sensitivity(void)
{
    for (int sensitive = 0; sensitive < 2; sensitive++) {
        for (int extractable = 0; extractable < 2; extractable++) {
            OK(CREATING(FLAG(CKA_SENSITIVE, sensitive), FLAG(CKA_EXTRACTABLE, extractable)));
            CHECK(!flag(key, CKA_ALWAYS_SENSITIVE) && !flag(key, CKA_NEVER_EXTRACTABLE) && !flag(key, CKA_LOCAL));
            OK(GENERATING(FLAG(CKA_SENSITIVE, sensitive), FLAG(CKA_EXTRACTABLE, extractable)));
            FAILS(C_GetAttributeValue(s, key, TEMPLATE({CKA_VALUE, out, 16})), sensitive || !extractable ? CKR_ATTRIBUTE_SENSITIVE : CKR_OK);

            /* A key can be shut away later, but that does not change its past, and cannot be undone. */
            if (!sensitive)
                OK(SETTING(FLAG(CKA_SENSITIVE, 1)));
            if (extractable)
                OK(SETTING(FLAG(CKA_EXTRACTABLE, 0)));
            OK(COPYING({CKA_ID, "1", 1}));
            SAME(flag(copy, CKA_ALWAYS_SENSITIVE), sensitive);
            SAME(flag(copy, CKA_NEVER_EXTRACTABLE), !extractable);
            CHECK(flag(copy, CKA_LOCAL));
            FAILS(C_GetAttributeValue(s, copy, TEMPLATE({CKA_VALUE, out, 16})), CKR_ATTRIBUTE_SENSITIVE);
            FAILS(SETTING(FLAG(CKA_SENSITIVE, 0)), CKR_ATTRIBUTE_READ_ONLY);
            FAILS(SETTING(FLAG(CKA_EXTRACTABLE, 1)), CKR_ATTRIBUTE_READ_ONLY);
            FAILS(COPYING(FLAG(CKA_SENSITIVE, 0)), CKR_ATTRIBUTE_READ_ONLY);
            FAILS(COPYING(FLAG(CKA_EXTRACTABLE, 1)), CKR_ATTRIBUTE_READ_ONLY);
        }
    }
}

static void test_changes(void)
{
    OK(CREATING(FLAG(CKA_SENSITIVE, 1), {CKA_LABEL, "before", 6}));
    CHECK(flag(key, CKA_MODIFIABLE) && flag(key, CKA_COPYABLE));
    FAILS(SETTING({CKA_VALUE, value, 16}), CKR_ATTRIBUTE_READ_ONLY);
    FAILS(SETTING(NUMBER(CKA_KEY_TYPE, CKK_DES3)), CKR_ATTRIBUTE_READ_ONLY);
    FAILS(SETTING(FLAG(CKA_MODIFIABLE, 0)), CKR_ATTRIBUTE_READ_ONLY);
    FAILS(SETTING({CKA_MODULUS, value, 16}), CKR_ATTRIBUTE_TYPE_INVALID);
    if (!on_softhsm) /* which keeps the first half of a change that fails */
        FAILS(SETTING({CKA_LABEL, "half", 4}, FLAG(CKA_SENSITIVE, 0)), CKR_ATTRIBUTE_READ_ONLY);
    SAME(find("before", CKO_SECRET_KEY), key);

    OK(C_EncryptInit(s, PLAIN(CKM_AES_ECB), key));
    OK(SETTING({CKA_LABEL, "after", 5}, FLAG(CKA_ENCRYPT, 0)));
    OK(C_Encrypt(s, iv, 16, out, &(CK_ULONG){16}));
    FAILS(C_EncryptInit(s, PLAIN(CKM_AES_ECB), key), CKR_KEY_FUNCTION_NOT_PERMITTED);
    SAME(find("before", CKO_SECRET_KEY), CK_INVALID_HANDLE);
    SAME(find("after", CKO_SECRET_KEY), key);

    OK(COPYING(FLAG(CKA_MODIFIABLE, 0)));
    OK(C_DestroyObject(s, key));
    key = copy;
    FAILS(SETTING({CKA_LABEL, "x", 1}), CKR_ACTION_PROHIBITED);
    FAILS(COPYING(FLAG(CKA_ENCRYPT, 1)), CKR_ATTRIBUTE_READ_ONLY);
    OK(CREATING(FLAG(CKA_COPYABLE, 0), FLAG(CKA_DESTROYABLE, 0)));
    FAILS(COPYING({CKA_LABEL, "x", 1}), CKR_ACTION_PROHIBITED);
    FAILS(C_DestroyObject(s, key), CKR_ACTION_PROHIBITED);
}

static void test_endings(void)
{
    CK_ULONG len = 31;

    OK(C_DigestInit(s, PLAIN(CKM_SHA256)));
    FAILS(C_DigestInit(s, PLAIN(CKM_SHA256)), CKR_OPERATION_ACTIVE);
    FAILS(C_Digest(s, value, 16, out, &len), CKR_BUFFER_TOO_SMALL);
    OK(C_Digest(s, value, 16, NULL, &len));
    OK(C_Digest(s, value, 16, out, &len));
    FAILS(C_Digest(s, value, 16, out, &len), CKR_OPERATION_NOT_INITIALIZED);

    OK(CREATING(FLAG(CKA_DECRYPT, 1)));
    OK(C_EncryptInit(s, PLAIN(CKM_AES_ECB), key));
    FAILS(C_Encrypt(s, value, 15, out, &len), CKR_DATA_LEN_RANGE);
    FAILS(C_Encrypt(s, value, 16, out, &len), CKR_OPERATION_NOT_INITIALIZED);
    OK(C_DecryptInit(s, PLAIN(CKM_AES_ECB), key));
    OK(C_DecryptUpdate(s, value, 15, out, &len));
    FAILS(C_DecryptFinal(s, out, &len), CKR_ENCRYPTED_DATA_LEN_RANGE);
    FAILS(C_DecryptFinal(s, out, &len), CKR_OPERATION_NOT_INITIALIZED);
    if (on_softhsm) /* which leaves an operation open after these */
        return;
    OK(C_DigestInit(s, PLAIN(CKM_SHA256)));
    OK(C_DigestUpdate(s, value, 1));
    FAILS(C_Digest(s, value, 1, out, &(CK_ULONG){32}), CKR_OPERATION_ACTIVE);
    OK(C_DigestInit(s, PLAIN(CKM_SHA256)));
    FAILS(C_DigestUpdate(s, NULL, 1), CKR_ARGUMENTS_BAD);
    FAILS(C_DigestUpdate(s, value, 1), CKR_OPERATION_NOT_INITIALIZED);
    FAILS(C_Login(s, CKU_CONTEXT_SPECIFIC, NULL, 0), CKR_OPERATION_NOT_INITIALIZED);
}

static CK_ATTRIBUTE rsa_part(CK_ATTRIBUTE_TYPE type, EVP_PKEY *pair, const char *name, CK_BYTE bytes[256])
{
    BIGNUM *number = NULL;

    CHECK(EVP_PKEY_get_bn_param(pair, name, &number));
    CK_ATTRIBUTE part = {type, bytes, BN_bn2bin(number, bytes)};
    BN_free(number);
    return part;
}

/* OpenSSL opens what the module wraps. */
static void check_wrapped(EVP_PKEY *pair, int padding, const CK_BYTE *wrapped)
{
    EVP_PKEY_CTX *context = EVP_PKEY_CTX_new(pair, NULL);
    size_t len = sizeof out;

    CHECK(EVP_PKEY_decrypt_init(context) > 0 && EVP_PKEY_CTX_set_rsa_padding(context, padding) > 0);
    CHECK(EVP_PKEY_decrypt(context, out, &len, wrapped, 128) > 0);
    SAME(len, padding == RSA_NO_PADDING ? 128 : 16);
    CHECK(memcmp(out + len - 16, value, 16) == 0);
    EVP_PKEY_CTX_free(context);
}

static void test_wrapping(void)
{
    EVP_PKEY *pair = EVP_RSA_gen(1024);
    CK_OBJECT_HANDLE public, private;
    CK_BYTE bytes[8][256], wrapped[128];
    CK_ATTRIBUTE parts[] = {
        NUMBER(CKA_CLASS, CKO_PRIVATE_KEY), NUMBER(CKA_KEY_TYPE, CKK_RSA), rsa_part(CKA_MODULUS, pair, "n", bytes[0]),
        rsa_part(CKA_PUBLIC_EXPONENT, pair, "e", bytes[1]), rsa_part(CKA_PRIVATE_EXPONENT, pair, "d", bytes[2]),
        rsa_part(CKA_PRIME_1, pair, "rsa-factor1", bytes[3]), rsa_part(CKA_PRIME_2, pair, "rsa-factor2", bytes[4]),
        rsa_part(CKA_EXPONENT_1, pair, "rsa-exponent1", bytes[5]), rsa_part(CKA_EXPONENT_2, pair, "rsa-exponent2", bytes[6]),
        rsa_part(CKA_COEFFICIENT, pair, "rsa-coefficient1", bytes[7]),
    };
    OK(C_CreateObject(s, parts, COUNT(parts), &private));
    parts[0] = (CK_ATTRIBUTE)NUMBER(CKA_CLASS, CKO_PUBLIC_KEY);
    FAILS(C_CreateObject(s, parts, 5, &public), CKR_ATTRIBUTE_TYPE_INVALID);
    OK(C_CreateObject(s, parts, 4, &public));

    CK_RSA_PKCS_OAEP_PARAMS sha1 = {CKM_SHA_1, CKG_MGF1_SHA1, CKZ_DATA_SPECIFIED, NULL, 0};
    CK_MECHANISM *pkcs1 = PLAIN(CKM_RSA_PKCS), *oaep = WITH(CKM_RSA_PKCS_OAEP, sha1), *raw = PLAIN(CKM_RSA_X_509);
    CK_ULONG len = 0;
    OK(CREATING(READABLE));
    OK(C_WrapKey(s, pkcs1, public, key, NULL, &len));
    SAME(len--, sizeof wrapped);
    FAILS(C_WrapKey(s, pkcs1, public, key, wrapped, &len), CKR_BUFFER_TOO_SMALL);
    for (int i = on_softhsm; i < 3; i++) { /* SoftHSM has no raw wrapping */
        CK_MECHANISM *mechanism = (CK_MECHANISM *[]){raw, pkcs1, oaep}[i];
        OK(C_WrapKey(s, mechanism, public, key, wrapped, &len));
        check_wrapped(pair, (int[]){RSA_NO_PADDING, RSA_PKCS1_PADDING, RSA_PKCS1_OAEP_PADDING}[i], wrapped);
        if (mechanism == raw)
            OK(C_UnwrapKey(s, mechanism, private, wrapped, len, AES(READABLE, NUMBER(CKA_VALUE_LEN, 16)), &copy));
        else
            OK(C_UnwrapKey(s, mechanism, private, wrapped, len, AES(READABLE), &copy));
        memset(out, 0, sizeof out);
        OK(C_GetAttributeValue(s, copy, TEMPLATE({CKA_VALUE, out, 16})));
        CHECK(memcmp(out, value, 16) == 0);
    }
    OK(C_UnwrapKey(s, oaep, private, wrapped, len, AES(FLAG(CKA_SENSITIVE, 1), FLAG(CKA_EXTRACTABLE, 0)), &copy));
    CHECK(!flag(copy, CKA_ALWAYS_SENSITIVE) && !flag(copy, CKA_NEVER_EXTRACTABLE) && !flag(copy, CKA_LOCAL));
    FAILS(C_WrapKey(s, pkcs1, public, copy, out, &len), CKR_KEY_UNEXTRACTABLE);
    FAILS(C_WrapKey(s, pkcs1, 0, key, out, &len), CKR_WRAPPING_KEY_HANDLE_INVALID);
    FAILS(C_WrapKey(s, pkcs1, key, key, out, &len), CKR_WRAPPING_KEY_TYPE_INCONSISTENT);
    FAILS(C_WrapKey(s, pkcs1, public, 0, out, &len), CKR_KEY_HANDLE_INVALID);
    FAILS(C_UnwrapKey(s, oaep, 0, wrapped, len, AES(READABLE), &copy), CKR_UNWRAPPING_KEY_HANDLE_INVALID);
    EITHER(C_UnwrapKey(s, oaep, private, wrapped, len - 1, AES(READABLE), &copy), CKR_WRAPPED_KEY_LEN_RANGE, CKR_GENERAL_ERROR);
    EITHER(C_UnwrapKey(s, oaep, private, wrapped, len, AES(NUMBER(CKA_VALUE_LEN, 32)), &copy), CKR_TEMPLATE_INCONSISTENT,
           CKR_ATTRIBUTE_READ_ONLY);
    wrapped[64] ^= 1;
    EITHER(C_UnwrapKey(s, oaep, private, wrapped, len, AES(READABLE), &copy), CKR_WRAPPED_KEY_INVALID, CKR_GENERAL_ERROR);

    OK(C_SetAttributeValue(s, private, TEMPLATE(FLAG(CKA_UNWRAP, 0))));
    FAILS(C_UnwrapKey(s, oaep, private, wrapped, len, AES(READABLE), &copy), CKR_KEY_FUNCTION_NOT_PERMITTED);
    OK(CREATING(READABLE, FLAG(CKA_WRAP_WITH_TRUSTED, 1)));
    FAILS(C_WrapKey(s, pkcs1, public, key, out, &len), CKR_KEY_NOT_WRAPPABLE);
    OK(CREATING(READABLE));
    parts[4] = (CK_ATTRIBUTE)NUMBER(CKA_ALLOWED_MECHANISMS, CKM_RSA_PKCS_OAEP);
    OK(C_CreateObject(s, parts, 5, &public));
    FAILS(C_WrapKey(s, pkcs1, public, key, out, &len), CKR_MECHANISM_INVALID);
    FAILS(C_VerifyInit(s, PLAIN(CKM_SHA256_RSA_PKCS), public), CKR_MECHANISM_INVALID);
    OK(C_SetAttributeValue(s, public, TEMPLATE(FLAG(CKA_WRAP, 0))));
    FAILS(C_WrapKey(s, oaep, public, key, out, &len), CKR_KEY_FUNCTION_NOT_PERMITTED);
    EVP_PKEY_free(pair);
}

static void test_named_keys_stay(void)
{
    key = find("bulk", CKO_SECRET_KEY);
    FAILS(SETTING(FLAG(CKA_SENSITIVE, 0)), CKR_ACTION_PROHIBITED);
    FAILS(COPYING(READABLE), CKR_ACTION_PROHIBITED);
    FAILS(C_WrapKey(s, PLAIN(CKM_RSA_PKCS), find("www", CKO_PUBLIC_KEY), key, out, &(CK_ULONG){256}), CKR_KEY_UNEXTRACTABLE);
    CHECK(flag(find("www", CKO_PRIVATE_KEY), CKA_UNWRAP) && !flag(find("signer", CKO_PRIVATE_KEY), CKA_UNWRAP));
    OK(CREATING(READABLE));
    FAILS(COPYING(FLAG(CKA_TOKEN, 1)), CKR_TOKEN_WRITE_PROTECTED);
}

/* One P-521 signature in four has a zero byte before both r and s, and may be verified without them. */
static void test_narrow_signature(void)
{
    CK_OBJECT_HANDLE private = find("ec", CKO_PRIVATE_KEY), public = find("ec", CKO_PUBLIC_KEY);

    do {
        OK(C_SignInit(s, PLAIN(CKM_ECDSA), private));
        OK(C_Sign(s, value, 16, out, &(CK_ULONG){132}));
    } while (out[0] || out[66]);
    memmove(out + 66, out + 67, 65);
    for (CK_ULONG len = 128; len <= 130; len++) {
        OK(C_VerifyInit(s, PLAIN(CKM_ECDSA), public));
        FAILS(C_Verify(s, value, 16, out + 1, len), len == 130 ? CKR_OK : len % 2 ? CKR_SIGNATURE_LEN_RANGE : CKR_SIGNATURE_INVALID);
    }
}

static void test_logout(void)
{
    OK(CREATING(FLAG(CKA_PRIVATE, 0)));
    OK(COPYING(FLAG(CKA_PRIVATE, 1)));
    OK(C_Logout(s));
    FAILS(C_DestroyObject(s, copy), CKR_OBJECT_HANDLE_INVALID);
    OK(C_DestroyObject(s, key));
}

void test_rules(void)
{
    test_templates();
    test_sensitivity();
    test_changes();
    test_endings();
    test_wrapping();
    if (!on_softhsm) {
        test_named_keys_stay();
        test_narrow_signature();
    }
    test_logout();
}
