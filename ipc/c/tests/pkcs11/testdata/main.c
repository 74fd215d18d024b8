/* States, objects, threads, forks and restarts. */
#include "check.h"

#include <dlfcn.h>
#include <pthread.h>
#include <sys/wait.h>

CK_FUNCTION_LIST *p11;
CK_SESSION_HANDLE s;
bool on_softhsm;

static void ask(const char *request)
{
    puts(request);
    fflush(stdout);
    SAME(getchar(), '\n');
}

CK_OBJECT_HANDLE find(const char *label, CK_OBJECT_CLASS class)
{
    CK_ATTRIBUTE template[] = {{CKA_LABEL, (char *)label, strlen(label)}, NUMBER(CKA_CLASS, class)};
    CK_OBJECT_HANDLE found[2] = {CK_INVALID_HANDLE};
    CK_ULONG n;

    OK(C_FindObjectsInit(s, template, 2));
    FAILS(C_FindObjectsInit(s, template, 2), CKR_OPERATION_ACTIVE);
    OK(C_FindObjects(s, found, 2, &n));
    OK(C_FindObjectsFinal(s));
    CHECK(n <= 1);
    return found[0];
}

CK_OBJECT_HANDLE secret_key(CK_KEY_TYPE type, CK_BYTE *key, CK_ULONG len)
{
    CK_ATTRIBUTE template[] = {NUMBER(CKA_CLASS, CKO_SECRET_KEY), NUMBER(CKA_KEY_TYPE, type), {CKA_VALUE, key, len}};
    CK_OBJECT_HANDLE object;

    OK(C_CreateObject(s, template, 3, &object));
    return object;
}

static void test_start(void)
{
    CK_SLOT_ID slot;
    CK_SESSION_INFO info;
    CK_ULONG n = 0;

    FAILS(C_GetSlotList(CK_TRUE, NULL, &n), CKR_CRYPTOKI_NOT_INITIALIZED);
    FAILS(C_Finalize(NULL), CKR_CRYPTOKI_NOT_INITIALIZED);
    FAILS(C_Initialize(&(CK_C_INITIALIZE_ARGS){.pReserved = &n}), CKR_ARGUMENTS_BAD);
    OK(C_Initialize(&(CK_C_INITIALIZE_ARGS){.flags = CKF_OS_LOCKING_OK}));
    FAILS(C_Initialize(NULL), CKR_CRYPTOKI_ALREADY_INITIALIZED);
    FAILS(C_GetSlotList(CK_TRUE, &slot, &n), CKR_BUFFER_TOO_SMALL);
    SAME(n, 1);
    OK(C_GetSlotList(CK_TRUE, &slot, &n));
    FAILS(C_OpenSession(slot + 1, CKF_SERIAL_SESSION, NULL, NULL, &s), CKR_SLOT_ID_INVALID);
    FAILS(C_OpenSession(slot, 0, NULL, NULL, &s), CKR_SESSION_PARALLEL_NOT_SUPPORTED);
    OK(C_OpenSession(slot, CKF_SERIAL_SESSION, NULL, NULL, &s));
    FAILS(C_Logout(s), CKR_USER_NOT_LOGGED_IN);
    OK(C_Login(s, CKU_USER, NULL, 0));
    FAILS(C_Login(s, CKU_USER, NULL, 0), CKR_USER_ALREADY_LOGGED_IN);
    OK(C_GetSessionInfo(s, &info));
    SAME(info.state, CKS_RO_USER_FUNCTIONS);
    FAILS(C_GetSessionInfo(s + 1, &info), CKR_SESSION_HANDLE_INVALID);
    FAILS(C_FindObjectsFinal(s), CKR_OPERATION_NOT_INITIALIZED);
}

static void test_objects(void)
{
    CK_OBJECT_HANDLE key = find("www", CKO_PRIVATE_KEY), made;
    CK_BYTE id[32], certificate_id[32], bytes[32];
    CK_ATTRIBUTE mixed[] = {
        {CKA_PRIVATE_EXPONENT, NULL, 0}, {CKA_ID, id, 32}, {CKA_MODULUS, bytes, 32}, {CKA_MODULUS, NULL, 0}, {CKA_URL, NULL, 0},
    };

    FAILS(C_GetAttributeValue(s, key, mixed, COUNT(mixed)), CKR_ATTRIBUTE_SENSITIVE);
    for (size_t i = 0; i < COUNT(mixed); i++)
        SAME(mixed[i].ulValueLen, i == 1 ? 32 : i == 3 ? 256 : CK_UNAVAILABLE_INFORMATION);
    OK(C_GetAttributeValue(s, find("www", CKO_CERTIFICATE), &(CK_ATTRIBUTE){CKA_ID, certificate_id, 32}, 1));
    CHECK(memcmp(id, certificate_id, 32) == 0);
    FAILS(C_DestroyObject(s, key), CKR_ACTION_PROHIBITED);
    FAILS(C_GetAttributeValue(s, find("bulk", CKO_SECRET_KEY), &(CK_ATTRIBUTE){CKA_VALUE, bytes, 32}, 1), CKR_ATTRIBUTE_SENSITIVE);

    SAME(find("later", CKO_PRIVATE_KEY), CK_INVALID_HANDLE);
    ask("add key");
    CHECK(find("later", CKO_PRIVATE_KEY));
    SAME(find("www", CKO_PRIVATE_KEY), key);

    CK_ATTRIBUTE aes[] = {NUMBER(CKA_CLASS, CKO_SECRET_KEY), NUMBER(CKA_KEY_TYPE, CKK_AES), {CKA_VALUE, id, 17}, FLAG(CKA_TOKEN, 1)};
    FAILS(C_CreateObject(s, aes, 2, &made), CKR_TEMPLATE_INCOMPLETE);
    FAILS(C_CreateObject(s, aes, 3, &made), CKR_ATTRIBUTE_VALUE_INVALID);
    FAILS(C_CreateObject(s, aes, 4, &made), CKR_TOKEN_WRITE_PROTECTED);

    CK_SESSION_HANDLE other;
    CK_ATTRIBUTE generated[] = {NUMBER(CKA_VALUE_LEN, 32), FLAG(CKA_SENSITIVE, 1), {CKA_LABEL, "mine", 4}};
    OK(C_OpenSession(0, CKF_SERIAL_SESSION, NULL, NULL, &other));
    OK(C_GenerateKey(other, PLAIN(CKM_AES_KEY_GEN), generated, 3, &made));
    SAME(find("mine", CKO_SECRET_KEY), made);
    FAILS(C_GetAttributeValue(s, made, &(CK_ATTRIBUTE){CKA_VALUE, bytes, 32}, 1), CKR_ATTRIBUTE_SENSITIVE);
    OK(C_CloseSession(other));
    FAILS(C_DestroyObject(s, made), CKR_OBJECT_HANDLE_INVALID);
}

static void sign(CK_SESSION_HANDLE session, CK_OBJECT_HANDLE key)
{
    CK_BYTE message[36] = {1}, signature[256]; /* TLS's two digests, which a key that only signs takes too */
    CK_ULONG len = sizeof signature;

    OK(C_SignInit(session, PLAIN(CKM_RSA_PKCS), key));
    OK(C_Sign(session, message, sizeof message, signature, &len));
    OK(C_VerifyInit(session, PLAIN(CKM_RSA_PKCS), key + 1)); /* the public half comes next */
    OK(C_Verify(session, message, sizeof message, signature, len));
}

static void *sign_often(void *key)
{
    for (int i = 0; i < 10; i++) {
        CK_SESSION_HANDLE session;
        OK(C_OpenSession(0, CKF_SERIAL_SESSION, NULL, NULL, &session));
        sign(session, *(CK_OBJECT_HANDLE *)key);
        OK(C_CloseSession(session));
    }
    return NULL;
}

static void test_threads_and_forks(void)
{
    CK_OBJECT_HANDLE key = find("signer", CKO_PRIVATE_KEY);
    pthread_t threads[16];
    int status;

    for (size_t i = 0; i < COUNT(threads); i++)
        SAME(pthread_create(&threads[i], NULL, sign_often, &key), 0);
    for (size_t i = 0; i < COUNT(threads); i++) {
        SAME(find("signer", CKO_PRIVATE_KEY), key);
        pthread_join(threads[i], NULL);
    }
    pid_t child = fork();
    if (child == 0) {
        sign(s, key);
        OK(C_Initialize(NULL));
        FAILS(C_SignInit(s, PLAIN(CKM_RSA_PKCS), key), CKR_SESSION_HANDLE_INVALID);
        OK(C_OpenSession(0, CKF_SERIAL_SESSION, NULL, NULL, &s));
        sign(s, find("www", CKO_PRIVATE_KEY));
        OK(C_Finalize(NULL));
        _exit(0);
    }
    sign_often(&key);
    SAME(waitpid(child, &status, 0), child);
    SAME(status, 0);
}

/* A cipher in parts goes on across a restart. A long digest fails, and is never replayed. */
static void test_restart(void)
{
    static CK_BYTE large[1 << 20];
    CK_OBJECT_HANDLE key = find("www", CKO_PRIVATE_KEY), aes = find("bulk", CKO_SECRET_KEY);
    CK_BYTE iv[16] = {0}, whole[32], parts[32];
    CK_ULONG len = 32;

    OK(C_EncryptInit(s, WITH(CKM_AES_CBC, iv), aes));
    OK(C_Encrypt(s, large, 32, whole, &len));
    OK(C_EncryptInit(s, WITH(CKM_AES_CBC, iv), aes));
    OK(C_EncryptUpdate(s, large, 16, parts, &len));
    OK(C_DigestInit(s, PLAIN(CKM_SHA256)));
    OK(C_DigestUpdate(s, large, sizeof large));
    ask("restart");
    sign(s, key);
    OK(C_EncryptUpdate(s, large, 16, parts + 16, &len));
    CHECK(memcmp(whole, parts, 32) == 0);
    FAILS(C_DigestFinal(s, whole, &(CK_ULONG){32}), CKR_DEVICE_ERROR);
}

static void log_in(char *pin)
{
    CK_SLOT_ID slots[8];

    OK(C_Initialize(NULL));
    OK(C_GetSlotList(CK_TRUE, slots, &(CK_ULONG){COUNT(slots)}));
    OK(C_OpenSession(slots[0], CKF_SERIAL_SESSION | CKF_RW_SESSION, NULL, NULL, &s));
    OK(C_Login(s, CKU_USER, (CK_BYTE *)pin, strlen(pin)));
}

/* The arguments are MODULE, MODULE softhsm PIN, or MODULE objects PIN. */
int main(int argc, char **argv)
{
    CHECK(argc == 2 || argc == 4);
    void *module = dlopen(argv[1], RTLD_NOW);
    CHECK(module);
    SAME(((CK_C_GetFunctionList)dlsym(module, "C_GetFunctionList"))(&p11), CKR_OK);

    if (argc == 4) {
        log_in(argv[3]);
        on_softhsm = strcmp(argv[2], "softhsm") == 0;
        on_softhsm ? test_rules() : test_every_object();
        OK(C_Finalize(NULL));
        return 0;
    }
    test_start();
    test_objects();
    test_bad_arguments(); /* early, since it tries every object */
    test_rules();
    test_saved_state();
    test_cancellation();
    test_key_pairs();
    test_bulk();
    test_generated();
    test_threads_and_forks();
    test_restart();

    OK(C_Finalize(NULL));
    FAILS(C_CloseSession(s), CKR_CRYPTOKI_NOT_INITIALIZED);
    /* Start again, and leave without C_Finalize, in the middle of an operation. */
    test_start();
    OK(C_SignInit(s, PLAIN(CKM_ECDSA), find("ec", CKO_PRIVATE_KEY)));
    return dlclose(module);
}
