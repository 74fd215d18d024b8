/*
 * PKCS#11 3.2, through a header that is not ours, and signatures both ways with OpenSSL 3.5.
 * The arguments are MODULE, then each key's name. NAME.key is the same key as a file.
 */
#include "../check.h"

#include <dlfcn.h>
#include <openssl/core_names.h>
#include <openssl/pem.h>

#define p11 latest
static CK_FUNCTION_LIST_3_2 *latest;
CK_SESSION_HANDLE s;

static CK_BYTE message[3 << 20], signature[5000];

struct pair {
    CK_OBJECT_HANDLE private, public;
    EVP_PKEY *file;
};

CK_OBJECT_HANDLE find(const char *label, CK_OBJECT_CLASS class)
{
    CK_ATTRIBUTE template[] = {{CKA_LABEL, (char *)label, strlen(label)}, NUMBER(CKA_CLASS, class)};
    CK_OBJECT_HANDLE found;
    CK_ULONG n;

    OK(C_FindObjectsInit(s, template, 2));
    OK(C_FindObjects(s, &found, 1, &n));
    OK(C_FindObjectsFinal(s));
    SAME(n, 1);
    return found;
}

static void test_interfaces(void *module)
{
    CK_C_GetInterface get = (CK_C_GetInterface)dlsym(module, "C_GetInterface");
    CK_INTERFACE all[8], *chosen;
    CK_ULONG n = 1;
    CK_INFO info;

    FAILS(C_GetInterfaceList(all, &n), CKR_BUFFER_TOO_SMALL);
    SAME(((CK_C_GetInterfaceList)dlsym(module, "C_GetInterfaceList"))(all, &n), CKR_OK);
    SAME(n, 4);
    for (CK_ULONG i = 0; i < n; i++) {
        CK_FUNCTION_LIST *list = all[i].pFunctionList;
        SAME(get((CK_UTF8CHAR *)"PKCS 11", &list->version, &chosen, 0), CKR_OK);
        CHECK(chosen->pFunctionList == list && list->C_GetInfo(&info) == CKR_OK);
        CHECK(memcmp(&info.cryptokiVersion, &list->version, sizeof list->version) == 0);
    }
    FAILS(C_GetInterface((CK_UTF8CHAR *)"Vendor", NULL, &chosen, 0), CKR_ARGUMENTS_BAD);
    FAILS(C_GetInterface(NULL, &(CK_VERSION){4, 0}, &chosen, 0), CKR_ARGUMENTS_BAD);
    FAILS(C_GetInterface(NULL, NULL, NULL, 0), CKR_ARGUMENTS_BAD);

    OK(C_LoginUser(s, CKU_USER, NULL, 0, NULL, 0));
    OK(C_DigestInit(s, PLAIN(CKM_SHA256)));
    OK(C_FindObjectsInit(s, NULL, 0));
    OK(C_SessionCancel(s, CKF_SIGN | CKF_FIND_OBJECTS));
    FAILS(C_FindObjectsFinal(s), CKR_OPERATION_NOT_INITIALIZED);
    OK(C_DigestUpdate(s, message, 1));
    OK(C_SessionCancel(s, CKF_DIGEST));
    FAILS(C_DigestUpdate(s, message, 1), CKR_OPERATION_NOT_INITIALIZED);
    FAILS(C_MessageEncryptInit(s, NULL, 0), CKR_FUNCTION_NOT_SUPPORTED);
    FAILS(C_MessageVerifyFinal(s), CKR_FUNCTION_NOT_SUPPORTED);
    FAILS(C_DecapsulateKey(s, NULL, 0, NULL, 0, NULL, 0, NULL), CKR_FUNCTION_NOT_SUPPORTED);
    FAILS(C_GetSessionValidationFlags(s, 0, NULL), CKR_FUNCTION_NOT_SUPPORTED);
    FAILS(C_UnwrapKeyAuthenticated(s + 1, NULL, 0, NULL, 0, NULL, 0, NULL, 0, NULL), CKR_SESSION_HANDLE_INVALID);
}

static void cross(const struct pair *pair, CK_MECHANISM *mechanism, const OSSL_PARAM *params, CK_ULONG len)
{
    EVP_MD_CTX *context = EVP_MD_CTX_new();
    CK_ULONG size;

    for (int in_parts = 0; in_parts < 2; in_parts++) {
        OK(C_SignInit(s, mechanism, pair->private));
        for (CK_ULONG at = 0; in_parts && at < len; at += 400000)
            OK(C_SignUpdate(s, message + at, len - at < 400000 ? len - at : 400000));
        for (int turn = 0; turn < 2; turn++) {
            CK_BYTE *output = turn ? signature : NULL;
            SAME(in_parts ? p11->C_SignFinal(s, output, &size) : p11->C_Sign(s, len ? message : NULL, len, output, &size), CKR_OK);
            SAME(size, EVP_PKEY_get_size(pair->file));
        }
        CHECK(EVP_DigestVerifyInit_ex(context, NULL, NULL, NULL, NULL, pair->file, params) == 1);
        CHECK(EVP_DigestVerify(context, signature, size, message, len) == 1);
        EVP_MD_CTX_reset(context);
    }

    CHECK(EVP_DigestSignInit_ex(context, NULL, NULL, NULL, NULL, pair->file, params) == 1);
    CHECK(EVP_DigestSign(context, signature, &size, message, len) == 1);
    EVP_MD_CTX_free(context);
    OK(C_VerifyInit(s, mechanism, pair->public));
    FAILS(C_Verify(s, message, len, signature, size), len <= 1 << 20 ? CKR_OK : CKR_DATA_LEN_RANGE);
    if (len > 1 << 20)
        return;
    OK(C_VerifySignatureInit(s, mechanism, pair->public, signature, size));
    FAILS(C_VerifyUpdate(s, message, 1), CKR_OPERATION_NOT_INITIALIZED);
    OK(C_VerifySignatureUpdate(s, message, len / 2));
    OK(C_VerifySignatureUpdate(s, message + len / 2, len - len / 2));
    OK(C_VerifySignatureFinal(s));
    signature[3] ^= 1;
    OK(C_VerifySignatureInit(s, mechanism, pair->public, signature, size));
    FAILS(C_VerifySignature(s, message, len), CKR_SIGNATURE_INVALID);
}

static void test_ed25519(const struct pair *pair)
{
    CK_EDDSA_PARAMS eddsa = {0};
    CK_ULONG size = sizeof signature;

    cross(pair, WITH(CKM_EDDSA, eddsa), NULL, 5);
    OK(C_SignInit(s, PLAIN(CKM_EDDSA), pair->private));
    FAILS(C_Sign(s, message, (1 << 20) + 1, signature, &size), CKR_DATA_LEN_RANGE);
    eddsa = (CK_EDDSA_PARAMS){CK_FALSE, 1, message};
    FAILS(C_SignInit(s, WITH(CKM_EDDSA, eddsa), pair->private), CKR_MECHANISM_PARAM_INVALID);
    eddsa = (CK_EDDSA_PARAMS){CK_TRUE, 0, NULL};
    FAILS(C_SignInit(s, WITH(CKM_EDDSA, eddsa), pair->private), CKR_MECHANISM_PARAM_INVALID);
    FAILS(C_SignInit(s, PLAIN(CKM_ML_DSA), pair->private), CKR_KEY_TYPE_INCONSISTENT);
}

static void test_ml_dsa(const struct pair *pair)
{
    CK_SIGN_ADDITIONAL_CONTEXT context = {CKH_HEDGE_REQUIRED, message + 9, 255};
    const OSSL_PARAM params[] = {OSSL_PARAM_octet_string(OSSL_SIGNATURE_PARAM_CONTEXT_STRING, message + 9, 255), OSSL_PARAM_END};
    CK_BYTE again[sizeof signature], value[2592];
    CK_ULONG size = sizeof signature, set;

    cross(pair, WITH(CKM_ML_DSA, context), params, 1 << 20);
    cross(pair, WITH(CKM_ML_DSA, context), params, sizeof message);
    for (context.hedgeVariant = CKH_HEDGE_PREFERRED; context.hedgeVariant <= CKH_DETERMINISTIC_REQUIRED; context.hedgeVariant++) {
        for (int turn = 0; turn < 2; turn++) {
            OK(C_SignInit(s, WITH(CKM_ML_DSA, context), pair->private));
            OK(C_Sign(s, message, 10, turn ? again : signature, &size));
        }
        SAME(memcmp(again, signature, size) == 0, context.hedgeVariant == CKH_DETERMINISTIC_REQUIRED);
    }
    FAILS(C_SignInit(s, WITH(CKM_ML_DSA, context), pair->private), CKR_MECHANISM_PARAM_INVALID);
    context = (CK_SIGN_ADDITIONAL_CONTEXT){CKH_HEDGE_PREFERRED, message, 256};
    FAILS(C_SignInit(s, WITH(CKM_ML_DSA, context), pair->private), CKR_MECHANISM_PARAM_INVALID);
    FAILS(C_GetAttributeValue(s, pair->private, &(CK_ATTRIBUTE){CKA_SEED, again, 32}, 1), CKR_ATTRIBUTE_SENSITIVE);

    /* The public key as a session's own, and then a session pair of the same parameter set. */
    CK_ATTRIBUTE template[] = {{CKA_PARAMETER_SET, &set, sizeof set}, {CKA_VALUE, value, sizeof value},
                               NUMBER(CKA_CLASS, CKO_PUBLIC_KEY), NUMBER(CKA_KEY_TYPE, CKK_ML_DSA)};
    struct pair made = *pair;
    OK(C_GetAttributeValue(s, pair->public, template, 2));
    SAME(set, size == 2420 ? CKP_ML_DSA_44 : size == 3309 ? CKP_ML_DSA_65 : CKP_ML_DSA_87);
    SAME(value[0], 0);
    OK(C_CreateObject(s, template, COUNT(template), &made.public));
    cross(&made, PLAIN(CKM_ML_DSA), NULL, 100);
    OK(C_GenerateKeyPair(s, PLAIN(CKM_ML_DSA_KEY_PAIR_GEN), template, 1, NULL, 0, &made.public, &made.private));
    OK(C_GetAttributeValue(s, made.private, &(CK_ATTRIBUTE){CKA_SEED, again, 32}, 1));
    EVP_PKEY_CTX *maker = EVP_PKEY_CTX_new_from_name(NULL, EVP_PKEY_get0_type_name(pair->file), NULL);
    made.file = NULL;
    CHECK(EVP_PKEY_fromdata_init(maker) == 1 &&
          EVP_PKEY_fromdata(maker, &made.file, EVP_PKEY_KEYPAIR,
                            (OSSL_PARAM[]){OSSL_PARAM_octet_string(OSSL_PKEY_PARAM_ML_DSA_SEED, again, 32), OSSL_PARAM_END}) == 1);
    cross(&made, PLAIN(CKM_ML_DSA), NULL, 100);
    cross(&made, PLAIN(CKM_ML_DSA), NULL, (1 << 20) + 1);
    set = 4;
    FAILS(C_GenerateKeyPair(s, PLAIN(CKM_ML_DSA_KEY_PAIR_GEN), template, 1, NULL, 0, &made.public, &made.private),
          CKR_PARAMETER_SET_NOT_SUPPORTED);
    EVP_PKEY_CTX_free(maker);
    EVP_PKEY_free(made.file);
}

int main(int argc, char **argv)
{
    void *module = argc > 2 ? dlopen(argv[1], RTLD_NOW) : NULL;
    CK_INTERFACE *interface;

    CHECK(module);
    SAME(((CK_C_GetInterface)dlsym(module, "C_GetInterface"))(NULL, NULL, &interface, 0), CKR_OK);
    p11 = interface->pFunctionList;
    CHECK(p11->version.major == 3 && p11->version.minor == 2);
    OK(C_Initialize(NULL));
    OK(C_OpenSession(0, CKF_SERIAL_SESSION, NULL, NULL, &s));
    test_interfaces(module);

    for (size_t i = 0; i < sizeof message; i++)
        message[i] = (CK_BYTE)(i * 31 + (i >> 9));
    for (char **name = argv + 2; *name; name++) {
        char path[64];
        snprintf(path, sizeof path, "%s.key", *name);
        FILE *input = fopen(path, "r");
        CHECK(input);
        const struct pair pair = {find(*name, CKO_PRIVATE_KEY), find(*name, CKO_PUBLIC_KEY), PEM_read_PrivateKey(input, NULL, NULL, NULL)};
        const bool is_ed25519 = EVP_PKEY_is_a(pair.file, "ED25519");
        const CK_ULONG lens[] = {0, 1, 64, 65537, (1 << 20) - 1, 1 << 20};

        for (size_t i = 0; i < COUNT(lens); i++)
            cross(&pair, PLAIN(is_ed25519 ? CKM_EDDSA : CKM_ML_DSA), NULL, lens[i]);
        is_ed25519 ? test_ed25519(&pair) : test_ml_dsa(&pair);
        EVP_PKEY_free(pair.file);
        fclose(input);
    }
    OK(C_Finalize(NULL));
    return 0;
}
