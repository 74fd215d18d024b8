/* A caller's mistakes, and a daemon's. Any answer but a crash will do, unless a check says more. */
#include "check.h"

#define ABSURD CK_UNAVAILABLE_INFORMATION
#define REFUSES(call) CHECK(p11->call != CKR_OK)

static CK_BYTE in[4096] = {0, 1}, out[8192];

/* Each kind of operation, with one signature for its calls. */
static CK_RV digest_init(CK_SESSION_HANDLE session, CK_MECHANISM *mechanism, CK_OBJECT_HANDLE key)
{
    (void)key;
    return p11->C_DigestInit(session, mechanism);
}

static CK_RV verify(CK_SESSION_HANDLE session, CK_BYTE *input, CK_ULONG len, CK_BYTE *signature, CK_ULONG *signature_len)
{
    return p11->C_Verify(session, input, len, signature_len ? signature : NULL, signature_len ? len : 1);
}

struct calls {
    CK_C_SignInit init;
    CK_C_Sign whole;
};
#define CALLS                                                                                                 \
    {{p11->C_EncryptInit, p11->C_Encrypt}, {p11->C_DecryptInit, p11->C_Decrypt}, {p11->C_SignInit, p11->C_Sign}, \
     {p11->C_VerifyInit, verify}, {digest_init, p11->C_Digest}}

/* Gives a mechanism a parameter that suits it. */
static CK_MECHANISM with_parameter(CK_MECHANISM_TYPE type)
{
    static CK_RSA_PKCS_PSS_PARAMS pss = {CKM_SHA256, CKG_MGF1_SHA256, 32};
    static CK_RSA_PKCS_OAEP_PARAMS oaep = {CKM_SHA256, CKG_MGF1_SHA256, CKZ_DATA_SPECIFIED, NULL, 0};
    static CK_GCM_PARAMS gcm = {in, 12, 96, NULL, 0, 128};
    static CK_AES_CTR_PARAMS ctr = {128, {0}};

    switch (type) {
    case CKM_RSA_PKCS_PSS: case CKM_SHA256_RSA_PKCS_PSS:
        return *WITH(type, pss);
    case CKM_RSA_PKCS_OAEP:
        return *WITH(type, oaep);
    case CKM_AES_GCM:
        return *WITH(type, gcm);
    case CKM_AES_CTR:
        return *WITH(type, ctr);
    case CKM_AES_CBC: case CKM_AES_CBC_PAD: case CKM_DH_PKCS_DERIVE:
        return (CK_MECHANISM){type, in, 16};
    case CKM_DES_CBC: case CKM_DES_CBC_PAD: case CKM_DES3_CBC: case CKM_DES3_CBC_PAD:
        return (CK_MECHANISM){type, in, 8};
    default:
        return *PLAIN(type);
    }
}

/* Starts whatever the key allows, and gives it bad arguments, then input of each of lens. Returns how many started. */
static size_t try_key(CK_OBJECT_HANDLE key, const CK_MECHANISM_TYPE *types, CK_ULONG count, const CK_ULONG *lens, size_t lens_count)
{
    const struct calls kinds[] = CALLS;
    size_t started = 0;

    for (CK_ULONG i = 0; i < count; i++) {
        CK_MECHANISM mechanism = with_parameter(types[i]);
        for (const struct calls *calls = kinds; calls < kinds + COUNT(kinds) - (key != CK_INVALID_HANDLE); calls++) {
            if (calls->init(s, &mechanism, key) != CKR_OK)
                continue;
            started++;
            /* Each Init that follows shows that the error ended the operation. */
            SAME(calls->whole(s, NULL, 1, out, &(CK_ULONG){sizeof out}), CKR_ARGUMENTS_BAD);
            CHECK(calls->init(s, &(CK_MECHANISM){types[i], NULL, 16}, key) != CKR_OK);
            CHECK(calls->init(s, &(CK_MECHANISM){types[i], in, ABSURD}, key) != CKR_OK);
            SAME(calls->init(s, &mechanism, key), CKR_OK);
            SAME(calls->whole(s, in, 16, out, NULL), CKR_ARGUMENTS_BAD);
            SAME(calls->init(s, &mechanism, key), CKR_OK);
            CHECK(calls->whole(s, in, ABSURD, out, &(CK_ULONG){ABSURD}) != CKR_OK);
            for (size_t j = 0; j < lens_count; j++) {
                CK_ULONG len = sizeof out;
                SAME(calls->init(s, &mechanism, key), CKR_OK);
                CK_RV rv = calls->whole(s, lens[j] ? in : NULL, lens[j], out, &len);
                CHECK(rv != CKR_BUFFER_TOO_SMALL && len <= sizeof out);
            }
        }
        CK_OBJECT_HANDLE made;
        if (types[i] == CKM_DH_PKCS_DERIVE)
            p11->C_DeriveKey(s, &mechanism, key, NULL, 0, &made);
        if (types[i] == CKM_RSA_PKCS || types[i] == CKM_RSA_X_509) {
            p11->C_UnwrapKey(s, &mechanism, key, in, 256, NULL, 0, &made);
            REFUSES(C_WrapKey(s, &mechanism, key, key, NULL, NULL));
        }
    }
    return started;
}

/* Reads and uses all that the token lists. */
static void try_objects(const CK_ULONG *lens, size_t lens_count)
{
    static CK_OBJECT_HANDLE objects[4096];
    CK_MECHANISM_TYPE types[128];
    CK_ULONG count = COUNT(types), found;

    OK(C_GetMechanismList(0, types, &count));
    OK(C_FindObjectsInit(s, NULL, 0));
    OK(C_FindObjects(s, objects, COUNT(objects), &found));
    OK(C_FindObjectsFinal(s));
    CHECK(try_key(CK_INVALID_HANDLE, types, count, lens, lens_count) > 0);
    size_t started = 0;
    for (CK_ULONG i = 0; i < found; i++) {
        for (CK_ATTRIBUTE_TYPE type = 0; type <= CKA_EC_POINT; type++)
            p11->C_GetAttributeValue(s, objects[i], &(CK_ATTRIBUTE){type, out, sizeof out}, 1);
        started += try_key(objects[i], types, count, lens, lens_count);
    }
    CHECK(started > 20);
}

void test_every_object(void)
{
    try_objects((CK_ULONG[]){0, 32, 256}, 3);
}

static void test_templates(void)
{
    CK_OBJECT_HANDLE key = secret_key(CKK_AES, in, 16), made;
    const struct {
        CK_ATTRIBUTE *attributes;
        CK_ULONG len;
    } templates[] = {
        {NULL, 1}, {&(CK_ATTRIBUTE){CKA_LABEL, NULL, 1}, 1}, {&(CK_ATTRIBUTE){CKA_LABEL, in, 1}, ABSURD},
        {&(CK_ATTRIBUTE){CKA_SENSITIVE, NULL, 0}, 1}, {&(CK_ATTRIBUTE){CKA_LABEL, in, ABSURD}, 1},
    };

    for (size_t i = 0; i < COUNT(templates); i++) {
        CK_ATTRIBUTE *template = templates[i].attributes;
        CK_ULONG len = templates[i].len;
        REFUSES(C_CreateObject(s, template, len, &made));
        REFUSES(C_CopyObject(s, key, template, len, &made));
        REFUSES(C_SetAttributeValue(s, key, template, len));
        REFUSES(C_GenerateKey(s, PLAIN(CKM_AES_KEY_GEN), template, len, &made));
        if (p11->C_FindObjectsInit(s, template, len) == CKR_OK)
            OK(C_FindObjectsFinal(s));
    }
    REFUSES(C_GetAttributeValue(s, key, NULL, 1));
    REFUSES(C_GetAttributeValue(s, key, &(CK_ATTRIBUTE){CKA_LABEL, NULL, 0}, ABSURD));

    /* Keys of sizes that no buffer was made for. */
    static CK_BYTE huge[40000] = {0xff};
    for (CK_ULONG *len = (CK_ULONG[]){1, sizeof huge, 0}; *len; len++) {
        CK_ATTRIBUTE rsa[] = {NUMBER(CKA_CLASS, CKO_PUBLIC_KEY), NUMBER(CKA_KEY_TYPE, CKK_RSA), {CKA_MODULUS, huge, *len},
                              {CKA_PUBLIC_EXPONENT, NULL, 0}};
        OK(C_CreateObject(s, rsa, COUNT(rsa), &made));
        FAILS(C_EncryptInit(s, PLAIN(CKM_RSA_X_509), made), CKR_KEY_SIZE_RANGE);
    }
}

void test_bad_arguments(void)
{
    CK_OBJECT_HANDLE key = find("www", CKO_PRIVATE_KEY), made;
    CK_ULONG len = sizeof out;

    REFUSES(C_GetFunctionList(NULL));
    REFUSES(C_GetInfo(NULL));
    REFUSES(C_GetSlotList(CK_TRUE, NULL, NULL));
    REFUSES(C_GetSlotInfo(0, NULL));
    REFUSES(C_GetTokenInfo(0, NULL));
    REFUSES(C_GetMechanismList(0, NULL, NULL));
    REFUSES(C_GetMechanismInfo(0, CKM_RSA_PKCS, NULL));
    REFUSES(C_WaitForSlotEvent(CKF_DONT_BLOCK, NULL, NULL));
    REFUSES(C_OpenSession(0, CKF_SERIAL_SESSION, NULL, NULL, NULL));
    for (size_t i = 0; i < 3; i++) {
        CK_SESSION_HANDLE session = (CK_SESSION_HANDLE[]){s, CK_INVALID_HANDLE, ABSURD}[i];
        REFUSES(C_GetSessionInfo(session, NULL));
        REFUSES(C_GetOperationState(session, NULL, NULL));
        REFUSES(C_SetOperationState(session, NULL, 100, 0, 0));
        REFUSES(C_SetOperationState(session, in, ABSURD, 0, 0));
        REFUSES(C_CreateObject(session, NULL, 0, NULL));
        REFUSES(C_CopyObject(session, key, NULL, 0, NULL));
        REFUSES(C_CopyObject(session, ABSURD, NULL, 0, &made));
        REFUSES(C_SetAttributeValue(session, ABSURD, NULL, 0));
        REFUSES(C_DestroyObject(session, ABSURD));
        REFUSES(C_GetObjectSize(session, key, NULL));
        REFUSES(C_FindObjects(session, NULL, 1, NULL));
        REFUSES(C_SignInit(session, NULL, key));
        REFUSES(C_SignInit(session, PLAIN(CKM_RSA_PKCS), ABSURD));
        REFUSES(C_GenerateKey(session, NULL, NULL, 0, &made));
        REFUSES(C_DeriveKey(session, NULL, key, NULL, 0, &made));
        REFUSES(C_WrapKey(session, NULL, key, key, out, &len));
        REFUSES(C_UnwrapKey(session, NULL, key, in, 256, NULL, 0, &made));
        REFUSES(C_UnwrapKey(session, PLAIN(CKM_RSA_PKCS), key, NULL, 256, NULL, 0, &made));
        REFUSES(C_UnwrapKey(session, PLAIN(CKM_RSA_PKCS), key, in, ABSURD, NULL, 0, &made));
        REFUSES(C_GenerateRandom(session, NULL, 1));
        REFUSES(C_GenerateRandom(session, out, ABSURD));
    }
    test_templates();
    try_objects((CK_ULONG[]){0}, 1);
}
