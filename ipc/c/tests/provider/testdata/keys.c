#include <dirent.h>
#include <openssl/async.h>
#include <openssl/rsa.h>
#include <openssl/store.h>
#include <openssl/x509.h>
#include <poll.h>
#include <pthread.h>

#include "driver.h"

static const unsigned char message[] = "a message";

struct work {
    EVP_PKEY *key, *public; /* the second is in the stock context */
    int rounds;
};

static struct work load(const char *uri, int rounds)
{
    OSSL_STORE_CTX *store = OSSL_STORE_open(uri, NULL, NULL, NULL, NULL);
    OSSL_STORE_INFO *info = store != NULL ? OSSL_STORE_load(store) : NULL;
    CHECK(info != NULL);
    struct work work = {.key = OSSL_STORE_INFO_get1_PKEY(info), .rounds = rounds};
    OSSL_STORE_INFO_free(info);
    OSSL_STORE_close(store);

    unsigned char *der = NULL;
    int len = i2d_PUBKEY(work.key, &der);
    const unsigned char *cursor = der;
    CHECK(len > 0 && (work.public = d2i_PUBKEY_ex(NULL, &cursor, len, stock, NULL)) != NULL);
    OPENSSL_free(der);
    return work;
}

static void unload(struct work work)
{
    EVP_PKEY_free(work.key);
    EVP_PKEY_free(work.public);
}

static void sign(const struct work *work)
{
    unsigned char signature[512];
    size_t len = sizeof signature;
    EVP_MD_CTX *signer = EVP_MD_CTX_new(), *verifier = EVP_MD_CTX_new();

    CHECK(EVP_DigestSignInit_ex(signer, NULL, "SHA256", NULL, NULL, work->key, NULL) == 1);
    CHECK(EVP_DigestSign(signer, signature, &len, message, sizeof message) == 1);
    CHECK(EVP_DigestVerifyInit_ex(verifier, NULL, "SHA256", stock, NULL, work->public, NULL) == 1);
    CHECK(EVP_DigestVerify(verifier, signature, len, message, sizeof message) == 1);
    CHECK(ERR_peek_error() == 0);
    EVP_MD_CTX_free(signer);
    EVP_MD_CTX_free(verifier);
}

void sign_composite(const char *uri, const char *algorithm, const char *digest)
{
#if OPENSSL_VERSION_NUMBER >= 0x30400000
    struct work work = load(uri, 1);
    unsigned char signature[512];
    size_t len = sizeof signature;
    EVP_SIGNATURE *composite = EVP_SIGNATURE_fetch(NULL, algorithm, NULL);
    EVP_PKEY_CTX *signer = EVP_PKEY_CTX_new(work.key, NULL);
    EVP_MD_CTX *verifier = EVP_MD_CTX_new();

    CHECK(EVP_PKEY_sign_message_init(signer, composite, NULL) == 1);
    CHECK(EVP_PKEY_sign(signer, signature, &len, message, sizeof message) == 1 && ERR_peek_error() == 0);
    CHECK(EVP_DigestVerifyInit_ex(verifier, NULL, digest, stock, NULL, work.public, NULL) == 1);
    CHECK(EVP_DigestVerify(verifier, signature, len, message, sizeof message) == 1);
    EVP_MD_CTX_free(verifier);
    EVP_PKEY_CTX_free(signer);
    EVP_SIGNATURE_free(composite);
    unload(work);
#else
    (void)uri, (void)algorithm, (void)digest;
    CHECK(!"OpenSSL 3.4 or later");
#endif
}

static int descriptors(void)
{
    int count = 0;
    DIR *folder = opendir("/proc/self/fd");

    while (readdir(folder) != NULL)
        count++;
    closedir(folder);
    return count;
}

/* Each round signs with a copy that has outlived its original. */
void churn(const char *uri, int rounds)
{
    int first = 0;

    for (int i = 0; i < rounds; i++) {
        struct work work = load(uri, 1);
        EVP_PKEY *copy = EVP_PKEY_dup(work.key);

        CHECK(copy != NULL && EVP_PKEY_eq(copy, work.key) == 1);
        EVP_PKEY_free(work.key);
        work.key = copy;
        sign(&work);
        unload(work);
        first = first != 0 ? first : descriptors();
    }
    CHECK(descriptors() == first);
}

static void *sign_rounds(void *work)
{
    for (int i = 0; i < ((struct work *)work)->rounds; i++)
        sign(work);
    return NULL;
}

void sign_in_threads(const char *uri, int rounds)
{
    struct work work = load(uri, rounds);
    pthread_t threads[8];

    for (int i = 0; i < 8; i++)
        CHECK(pthread_create(&threads[i], NULL, sign_rounds, &work) == 0);
    for (int i = 0; i < 8; i++)
        pthread_join(threads[i], NULL);
    unload(work);
}

static int sign_job(void *work)
{
    sign(work);
    return 1;
}

/* All the jobs must be paused at once, in one thread, before any is resumed. */
void sign_in_jobs(const char *uri, int count)
{
    struct work work = load(uri, 1);
    struct { ASYNC_JOB *job; ASYNC_WAIT_CTX *wait; } *jobs = calloc(count, sizeof *jobs);
    int result, status;

    for (int i = 0; i < count; i++) {
        jobs[i].wait = ASYNC_WAIT_CTX_new();
        CHECK(ASYNC_start_job(&jobs[i].job, jobs[i].wait, &result, sign_job, &work, sizeof work) == ASYNC_PAUSE);
    }
    for (int i = 0; i < count; i++) {
        do {
            struct pollfd ready = {.events = POLLIN};
            size_t waiting;

            CHECK(ASYNC_WAIT_CTX_get_all_fds(jobs[i].wait, NULL, &waiting) && waiting == 1);
            CHECK(ASYNC_WAIT_CTX_get_all_fds(jobs[i].wait, &ready.fd, &waiting) && poll(&ready, 1, 30000) == 1);
            status = ASYNC_start_job(&jobs[i].job, jobs[i].wait, &result, sign_job, &work, sizeof work);
        } while (status == ASYNC_PAUSE);
        CHECK(status == ASYNC_FINISH && result == 1);
        ASYNC_WAIT_CTX_free(jobs[i].wait);
    }
    free(jobs);
    unload(work);
}

static void decrypt_premaster(EVP_PKEY *key, const unsigned char ciphertext[256], unsigned version,
                              unsigned char secret[48])
{
    OSSL_PARAM params[] = {OSSL_PARAM_uint(OSSL_ASYM_CIPHER_PARAM_TLS_CLIENT_VERSION, &version), OSSL_PARAM_END};
    EVP_PKEY_CTX *ctx = EVP_PKEY_CTX_new_from_pkey(NULL, key, NULL);
    size_t len = 48;

    CHECK(EVP_PKEY_decrypt_init(ctx) == 1 && EVP_PKEY_CTX_set_rsa_padding(ctx, RSA_PKCS1_WITH_TLS_PADDING) == 1);
    CHECK(EVP_PKEY_CTX_set_params(ctx, params) == 1);
    CHECK(EVP_PKEY_decrypt(ctx, secret, &len, ciphertext, 256) == 1 && len == 48 && ERR_peek_error() == 0);
    EVP_PKEY_CTX_free(ctx);
}

/* A wrong version or bad padding gives 48 bytes, no error, and the same bytes each time. */
void decrypt_premasters(const char *uri)
{
    struct work work = load(uri, 1);
    unsigned char secret[48] = {3, 3, 42}, ciphertext[256], first[48], second[48];
    size_t len = sizeof ciphertext;
    EVP_PKEY_CTX *ctx = EVP_PKEY_CTX_new_from_pkey(stock, work.public, NULL);

    CHECK(EVP_PKEY_encrypt_init(ctx) == 1 && EVP_PKEY_encrypt(ctx, ciphertext, &len, secret, sizeof secret) == 1);
    decrypt_premaster(work.key, ciphertext, 0x0303, first);
    CHECK(memcmp(first, secret, 48) == 0);
    decrypt_premaster(work.key, ciphertext, 0x0302, first);
    CHECK(memcmp(first + 2, secret + 2, 46) != 0);
    ciphertext[255] ^= 1;
    decrypt_premaster(work.key, ciphertext, 0x0303, first);
    decrypt_premaster(work.key, ciphertext, 0x0303, second);
    CHECK(memcmp(first, secret, 48) != 0 && memcmp(first, second, 48) == 0);
    EVP_PKEY_CTX_free(ctx);
    unload(work);
}
