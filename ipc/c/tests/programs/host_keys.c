/* Private keys through the ENGINE, with and without ASYNC jobs. The daemon has the P-256 key "www". */
#include "host_scenarios.h"

#include <openssl/async.h>
#include <poll.h>
#include <sanitizer/lsan_interface.h>

static const uint8_t digest[32] = "a digest";

/* Makes pair[0] the host's key and pair[1] the same key under the ENGINE. */
static void generate_rsa(RSA *pair[2], int bits, int primes)
{
    BIGNUM *exponent = BN_new();
    uint8_t *der = NULL;

    pair[0] = RSA_new();
    CHECK(BN_set_word(exponent, RSA_F4) && RSA_generate_multi_prime_key(pair[0], bits, primes, exponent, NULL));
    int len = i2d_RSAPrivateKey(pair[0], &der);
    if (!pair[1])
        pair[1] = RSA_new_method(engine);
    CHECK(d2i_RSAPrivateKey(&pair[1], &(const uint8_t *){der}, len));
    OPENSSL_free(der);
    BN_free(exponent);
}

static bool signs_alike(RSA *pair[2], int padding)
{
    uint8_t want[256], got[256];
    int len = RSA_private_encrypt(20, digest, want, pair[0], padding);
    return len > 0 && RSA_private_encrypt(20, digest, got, pair[1], padding) == len &&
           memcmp(got, want, (size_t)len) == 0;
}

static bool signs_on(int curve)
{
    EC_KEY *ec = EC_KEY_new_method(engine);
    EC_GROUP *group = EC_GROUP_new_by_curve_name(curve);

    CHECK(EC_KEY_set_group(ec, group) && EC_KEY_generate_key(ec));
    EC_KEY *copy = EC_KEY_dup(ec);
    ECDSA_SIG *first = ECDSA_do_sign(digest, 32, ec);
    CHECK(EC_KEY_copy(ec, copy) && EC_KEY_generate_key(ec)); /* the same object, and now another key */
    ECDSA_SIG *second = ECDSA_do_sign(digest, 32, ec);
    bool valid = ECDSA_do_verify(digest, 32, first, copy) == 1 && ECDSA_do_verify(digest, 32, second, ec) == 1;
    ECDSA_SIG_free(first), ECDSA_SIG_free(second), EC_KEY_free(ec), EC_KEY_free(copy), EC_GROUP_free(group);
    return valid;
}

void keys(void)
{
    RSA *pair[2] = {0};
    uint8_t message[128] = {[127] = 1}, block[128];

    generate_rsa(pair, 1024, 2);
    CHECK(signs_alike(pair, RSA_PKCS1_PADDING));
    RSA_free(pair[0]);
    generate_rsa(pair, 1024, 3); /* into the same object */
    CHECK(signs_alike(pair, RSA_PKCS1_PADDING));
    CHECK(RSA_private_decrypt(1, message + 127, block, pair[1], RSA_NO_PADDING) == 128 &&
          memcmp(block, message, 128) == 0);
    ask("done rsaprivate 3");
    CHECK(RSA_private_decrypt(BN_bn2bin(RSA_get0_n(pair[0]), message), message, block, pair[1], RSA_NO_PADDING) == -1);
    CHECK(ERR_GET_REASON(ERR_get_error()) == RSA_R_DATA_TOO_LARGE_FOR_MODULUS && !ERR_peek_error());

    CHECK(signs_alike(pair, RSA_X931_PADDING));
    RSA_free(pair[0]), RSA_free(pair[1]);
    pair[1] = NULL;
    generate_rsa(pair, 512, 2);
    CHECK(signs_alike(pair, RSA_PKCS1_PADDING) && signs_alike(pair, RSA_PKCS1_PADDING));
    ask("missed rsaprivate 3");
    RSA_free(pair[0]), RSA_free(pair[1]);

    CHECK(signs_on(NID_X9_62_prime256v1) && signs_on(NID_secp384r1) && signs_on(NID_secp521r1) &&
          signs_on(NID_secp256k1));
    ask("done ecdsasign 6");
    ask("missed ecdsasign 2");
    ask("status transparent_keys 0");
}

/* What is listed but not offloaded must stay with OpenSSL's providers. */
void defaults(void)
{
    EVP_PKEY_CTX *ctx;

    CHECK(ENGINE_get_RAND(engine) && ENGINE_get_cipher(engine, NID_aes_128_gcm));
    CHECK(ENGINE_set_default(engine, ENGINE_METHOD_ALL));
    CHECK(!ENGINE_get_cipher_engine(NID_aes_128_gcm) && !ENGINE_get_digest_engine(NID_sha256) &&
          !ENGINE_get_default_RAND());
    CHECK((ctx = EVP_PKEY_CTX_new_from_name(NULL, "RSA", NULL)) && EVP_PKEY_fromdata_init(ctx) == 1);
    EVP_PKEY_CTX_free(ctx);
}

void outage(void)
{
    RSA *pair[2] = {0};

    generate_rsa(pair, 1024, 2);
    CHECK(signs_alike(pair, RSA_PKCS1_PADDING));
    ask("kill");
    for (int i = 0; i < 5; i++)
        CHECK(signs_alike(pair, RSA_PKCS1_PADDING));
    ask("start");
    CHECK(signs_alike(pair, RSA_PKCS1_PADDING));
    ask("done rsaprivate 1");
    ask("missed rsaprivate 5");
    RSA_free(pair[0]), RSA_free(pair[1]);
}

/* Run where something forbids fallback, which FORBIDDER names. */
/* Successes and fallbacks take turns, as they do under overload. */
void flapping(void)
{
    for (int i = 0; i < 3; i++) {
        ask("kill");
        CHECK(signs_on(NID_X9_62_prime256v1));
        ask("start");
        CHECK(signs_on(NID_X9_62_prime256v1));
    }
}

void forbidden(void)
{
    RSA *pair[2] = {0};

    generate_rsa(pair, 512, 2);
    CHECK(!signs_alike(pair, RSA_PKCS1_PADDING) && error_says(getenv("FORBIDDER")));
    ask("missed rsaprivate 0");
    ask("kill");
    CHECK(ENGINE_ctrl_cmd_string(engine, "timeout", "50ms", 0));
    CHECK(!signs_alike(pair, RSA_PKCS1_PADDING) && error_says(getenv("FORBIDDER")));
    RSA_free(pair[0]), RSA_free(pair[1]);
}

/* Stands for one TLS connection. */
struct connection {
    ASYNC_WAIT_CTX *waits;
    ASYNC_JOB *job;
    OSSL_ASYNC_FD fd;
    int valid;
};

/* More than may be in flight at once. */
static struct connection connections[300];
static EVP_PKEY *www;

static int sign_twice(void *unused)
{
    EC_KEY *ec = (EC_KEY *)EVP_PKEY_get0_EC_KEY(www);
    int valid = 1;

    (void)unused;
    for (int i = 0; i < 2 && valid; i++) {
        ECDSA_SIG *signature = ECDSA_do_sign(digest, 32, ec);
        valid = signature && ECDSA_do_verify(digest, 32, signature, ec) == 1;
        ECDSA_SIG_free(signature);
    }
    return valid;
}

/* Starts or resumes. A connection must keep one descriptor, and never withdraw it. */
static void step(struct connection *c)
{
    OSSL_ASYNC_FD fd;
    size_t count, added, withdrawn;
    int status = ASYNC_start_job(&c->job, c->waits, &c->valid, sign_twice, NULL, 0);

    CHECK(status == ASYNC_PAUSE || status == ASYNC_FINISH);
    CHECK(ASYNC_WAIT_CTX_get_changed_fds(c->waits, NULL, &added, NULL, &withdrawn) && withdrawn == 0);
    CHECK(ASYNC_WAIT_CTX_get_all_fds(c->waits, NULL, &count) && count == 1 &&
          ASYNC_WAIT_CTX_get_all_fds(c->waits, &fd, &count));
    CHECK(c->fd == -1 || c->fd == fd);
    c->fd = fd;
}

static void start_jobs(size_t count)
{
    for (size_t i = 0; i < count; i++) {
        connections[i] = (struct connection){.waits = ASYNC_WAIT_CTX_new(), .fd = -1};
        step(&connections[i]);
        CHECK(connections[i].job);
    }
}

/* Returns how many made valid signatures. */
static size_t finish_jobs(size_t count)
{
    struct pollfd fds[COUNT(connections)];
    size_t valid = 0;

    for (size_t left = count; left;) {
        for (size_t i = 0; i < count; i++)
            fds[i] = (struct pollfd){.fd = connections[i].job ? connections[i].fd : -1, .events = POLLIN};
        CHECK(poll(fds, count, 30000) > 0);
        for (size_t i = 0; i < count; i++) {
            if (!fds[i].revents)
                continue;
            step(&connections[i]);
            left -= !connections[i].job;
        }
    }
    for (size_t i = 0; i < count; i++) {
        valid += connections[i].valid == 1;
        ASYNC_WAIT_CTX_free(connections[i].waits);
    }
    return valid;
}

static void load_www(void)
{
    CHECK((www = ENGINE_load_private_key(engine, "www", NULL, NULL)));
}

void jobs(void)
{
    load_www();
    ask("freeze"); /* so that starting a job is seen not to block */
    start_jobs(COUNT(connections));
    ask("thaw");
    CHECK(finish_jobs(COUNT(connections)) == COUNT(connections));
    ask("status connections 257"); /* with the one that asks */

    int descriptors = open_descriptors();
    start_jobs(COUNT(connections));
    CHECK(finish_jobs(COUNT(connections)) == COUNT(connections) && open_descriptors() == descriptors);
    ask("done ecdsasign 1200");
    EVP_PKEY_free(www);
}

/* As HAProxy does: wait for the descriptor, free the wait context, and never resume. */
void abandoned_jobs(void)
{
    enum { JOBS = 20 };

    load_www();
    __lsan_disable(); /* OpenSSL has no way to free a paused job */
    start_jobs(JOBS);
    CHECK(finish_jobs(JOBS) == JOBS);
    int descriptors = open_descriptors();

    for (int round = 0; round < 15; round++) {
        start_jobs(JOBS);
        for (size_t i = 0; i < JOBS; i++) {
            CHECK(poll(&(struct pollfd){.fd = connections[i].fd, .events = POLLIN}, 1, 30000) == 1);
            ASYNC_WAIT_CTX_free(connections[i].waits);
        }
        CHECK(open_descriptors() == descriptors);
    }
    start_jobs(JOBS);
    for (size_t i = 0; i < JOBS; i++) /* and as others do, without waiting */
        ASYNC_WAIT_CTX_free(connections[i].waits);
    start_jobs(JOBS);
    CHECK(finish_jobs(JOBS) == JOBS && open_descriptors() == descriptors);
    __lsan_enable();
    EVP_PKEY_free(www);
}

void patient_jobs(void)
{
    load_www();
    ask("kill");
    start_jobs(20);
    ask("start-soon");
    CHECK(finish_jobs(20) == 20);

    ask("freeze");
    CHECK(ENGINE_ctrl_cmd_string(engine, "timeout", "100ms", 0));
    start_jobs(COUNT(connections));
    CHECK(finish_jobs(COUNT(connections)) == 0 && error_says("p11accel status"));
    ask("thaw");
    EVP_PKEY_free(www);
}
