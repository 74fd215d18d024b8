/* Saved digests, and threads that are cancelled. */
#include "check.h"

#include <pthread.h>

static CK_BYTE message[600 << 10], state[300 << 10];

static void finish(CK_SESSION_HANDLE session, size_t done, size_t more)
{
    CK_BYTE got[32], want[32];

    OK(C_DigestUpdate(session, message + done, more));
    OK(C_DigestFinal(session, got, &(CK_ULONG){sizeof got}));
    CHECK(EVP_Digest(message, done + more, want, NULL, EVP_sha256(), NULL) && memcmp(got, want, sizeof got) == 0);
}

/* Hashes so much in two parts, and returns the length of the state. */
static CK_ULONG save(CK_SESSION_HANDLE session, size_t done)
{
    CK_ULONG len, too_little;

    OK(C_DigestInit(session, PLAIN(CKM_SHA256)));
    OK(C_DigestUpdate(session, message, done - done / 8));
    OK(C_DigestUpdate(session, message + done - done / 8, done / 8));
    OK(C_GetOperationState(session, NULL, &len));
    too_little = len - 1;
    FAILS(C_GetOperationState(session, state, &too_little), CKR_BUFFER_TOO_SMALL);
    OK(C_GetOperationState(session, state, &len));
    return len;
}

void test_saved_state(void)
{
    static const size_t sizes[] = {0, 1, 1000, 256 << 10, (256 << 10) + 1, 500 << 10};
    CK_OBJECT_HANDLE hmac = secret_key(CKK_GENERIC_SECRET, message, 32);
    CK_SESSION_HANDLE other;
    CK_ULONG len = sizeof state;

    for (size_t i = 0; i < sizeof message; i++)
        message[i] = (CK_BYTE)(i % 251);
    FAILS(C_GetOperationState(s, state, &len), CKR_OPERATION_NOT_INITIALIZED);
    for (size_t i = 0; i < COUNT(sizes); i++) {
        OK(C_OpenSession(0, CKF_SERIAL_SESSION, NULL, NULL, &other));
        len = save(other, sizes[i]);
        finish(other, sizes[i], 3);
        OK(C_CloseSession(other));

        /* A state outlives its session, serves more than once, and replaces what was in progress. */
        OK(C_SignInit(s, PLAIN(CKM_SHA256_HMAC), hmac));
        FAILS(C_GetOperationState(s, NULL, &(CK_ULONG){0}), CKR_STATE_UNSAVEABLE);
        OK(C_SetOperationState(s, state, len, 0, 0));
        FAILS(C_SignUpdate(s, message, 1), CKR_OPERATION_NOT_INITIALIZED);
        finish(s, sizes[i], 70);
        OK(C_SetOperationState(s, state, len, 0, 0));
        FAILS(C_SetOperationState(s, state, len, 0, hmac), CKR_KEY_NOT_NEEDED);
        FAILS(C_SetOperationState(s, state, len - 1, 0, 0), CKR_SAVED_STATE_INVALID);
        for (size_t at = 0; at < len && at < 40; at++) {
            state[at] ^= 1;
            FAILS(C_SetOperationState(s, state, len, 0, 0), CKR_SAVED_STATE_INVALID);
            state[at] ^= 1;
        }
        finish(s, sizes[i], 0);
    }

    /* The last state was of a long digest. It goes stale once 64 more have been saved. */
    static CK_BYTE later[sizeof state];
    for (int i = 0; i < 64; i++) {
        OK(C_SetOperationState(s, state, len, 0, 0));
        OK(C_GetOperationState(s, later, &(CK_ULONG){sizeof later}));
    }
    FAILS(C_SetOperationState(s, state, len, 0, 0), CKR_SAVED_STATE_INVALID);
    finish(s, 500 << 10, 1);
}

/* With a cancellation pending, any cancellation point under a lock would leave that lock held. */
static void *work_while_cancelled(void *reached)
{
    CK_SESSION_HANDLE other;
    CK_OBJECT_HANDLE made;
    CK_BYTE signature[256];

    OK(C_OpenSession(0, CKF_SERIAL_SESSION, NULL, NULL, &other));
    pthread_cancel(pthread_self());
    OK(C_SignInit(s, PLAIN(CKM_SHA256_RSA_PKCS), find("www", CKO_PRIVATE_KEY)));
    OK(C_Sign(s, message, 10, signature, &(CK_ULONG){sizeof signature}));
    OK(C_GenerateKey(other, PLAIN(CKM_AES_KEY_GEN), &(CK_ATTRIBUTE)NUMBER(CKA_VALUE_LEN, 16), 1, &made));
    OK(C_DigestInit(other, PLAIN(CKM_SHA256)));
    OK(C_DigestUpdate(other, message, sizeof message));
    OK(C_CloseSession(other));

    int cancel_state;
    pthread_setcancelstate(PTHREAD_CANCEL_DISABLE, &cancel_state);
    *(bool *)reached = cancel_state == PTHREAD_CANCEL_ENABLE;
    return NULL;
}

void test_cancellation(void)
{
    bool reached = false;
    pthread_t thread;

    SAME(pthread_create(&thread, NULL, work_while_cancelled, &reached), 0);
    SAME(pthread_join(thread, NULL), 0);
    CHECK(reached);
}
