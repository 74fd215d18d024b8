/* The ENGINE in a program that has its own keys and its own ways. */
#include "host_scenarios.h"

#include <errno.h>
#include <pthread.h>

static const uint8_t digest[32] = "a digest";

static EC_KEY *new_ec(int curve)
{
    EC_KEY *ec = EC_KEY_new_method(engine);
    EC_GROUP *group = EC_GROUP_new_by_curve_name(curve);

    CHECK(EC_KEY_set_group(ec, group) && EC_KEY_generate_key(ec));
    EC_GROUP_free(group);
    return ec;
}

static bool signs(EC_KEY *ec)
{
    ECDSA_SIG *signature = ECDSA_do_sign(digest, sizeof digest, ec);
    bool valid = signature && ECDSA_do_verify(digest, sizeof digest, signature, ec) == 1;
    ECDSA_SIG_free(signature);
    return valid;
}

/* Signs until the daemon's count of signatures is seen to move, or to stand still. */
static void sign_until(EC_KEY *ec, bool sent)
{
    for (int tries = 0;; tries++) {
        CHECK(tries < 600);
        ask("mark");
        CHECK(signs(ec));
        if (whether("rose ecdsasign") == sent)
            return;
        usleep(100 * 1000);
    }
}

/* The daemon starts with `offload: when-faster`. */
void follows_reloads(void)
{
    EC_KEY *ec = new_ec(NID_X9_62_prime256v1), *other = new_ec(NID_secp256k1);

    CHECK(signs(other) && signs(ec) && signs(ec));
    ask("done ecdsasign 0");
    ask("status transparent_keys 0");
    ask("configure offload: always");
    sign_until(ec, true);
    ask("configure offload: when-faster");
    sign_until(ec, false);

    ask("configure offload: when-faster; require_hardware: true");
    for (int tries = 0; signs(ec); tries++) {
        CHECK(tries < 600);
        usleep(100 * 1000);
    }
    CHECK(error_says("require_hardware"));
    ask("missed ecdsasign 0");
    EC_KEY_free(ec), EC_KEY_free(other);
}

/* With a timeout far longer than the test's, one wait for the daemon would fail it. */
void keeps_through_outages(void)
{
    EC_KEY *ec = new_ec(NID_X9_62_prime256v1);
    static const char *const steps[] = {"freeze", "thaw", "kill"};

    CHECK(signs(ec));
    for (size_t i = 0; i < COUNT(steps); i++) {
        ask("%s", steps[i]);
        usleep(2100 * 1000); /* the advice grows old */
        errno = EDOM;
        CHECK(signs(ec) && errno == EDOM);
    }
    ask("start");
    ask("missed ecdsasign 0");
    EC_KEY_free(ec);
}

static bool finished;

static void *work_while_cancelled(void *unused)
{
    static const uint8_t large[200 << 10];
    uint8_t hash[EVP_MAX_MD_SIZE];
    EC_KEY *ec = new_ec(NID_X9_62_prime256v1);

    pthread_cancel(pthread_self());
    finished = signs(ec) && EVP_Digest(large, sizeof large, hash, NULL, EVP_sha256(), engine);
    EC_KEY_free(ec);
    pthread_setcancelstate(PTHREAD_CANCEL_DISABLE, NULL);
    return unused;
}

static void run_cancelled(void)
{
    pthread_t thread;
    void *outcome;

    finished = false;
    CHECK(pthread_create(&thread, NULL, work_while_cancelled, NULL) == 0 && pthread_join(thread, &outcome) == 0);
    CHECK(outcome != PTHREAD_CANCELED && finished);
}

/* A pending cancellation meets a call, a stream, a release, a lost connection, a notice and a new connection. */
void cancelled(void)
{
    run_cancelled();
    ask("done ecdsasign 1");
    ask("kill");
    run_cancelled();
    ask("start");
    run_cancelled();
    ask("done ecdsasign 1");
}

static EC_KEY *site_key;

static void sign_in_jail(void)
{
    CHECK(chroot(getenv("JAIL")) == 0 && signs(site_key));
}

/* As a server that forks for each connection. */
void jailed_children(void)
{
    site_key = new_ec(NID_X9_62_prime256v1);
    for (int i = 0; i < 3; i++) {
        CHECK(signs(site_key));
        in_child(sign_in_jail);
    }
    EC_KEY_free(site_key);
}

struct outcome {
    int len;
    uint8_t message[128];
    unsigned long errors[8];
};

static void decrypt(RSA *rsa, const uint8_t *input, int len, int padding, struct outcome *outcome)
{
    memset(outcome, 0, sizeof *outcome);
    outcome->len = RSA_private_decrypt(len, input, outcome->message, rsa, padding);
    for (size_t i = 0; i < COUNT(outcome->errors); i++)
        outcome->errors[i] = ERR_get_error();
}

/* Results and errors are the host's, for good padding and bad. */
void unpads_as_host(void)
{
    static const int paddings[] = {RSA_PKCS1_PADDING, RSA_PKCS1_OAEP_PADDING, RSA_X931_PADDING};
    RSA *plain = RSA_new(), *ours = RSA_new_method(engine);
    BIGNUM *exponent = BN_new();
    uint8_t *der = NULL, inputs[5][128] = {{0}, {1, 2, 3}};
    struct outcome want, got;

    CHECK(BN_set_word(exponent, RSA_F4) && RSA_generate_key_ex(plain, 1024, exponent, NULL));
    int len = i2d_RSAPrivateKey(plain, &der);
    CHECK(d2i_RSAPrivateKey(&ours, &(const uint8_t *){der}, len));
    CHECK(RSA_public_encrypt(32, digest, inputs[2], plain, RSA_PKCS1_PADDING) == 128 &&
          RSA_public_encrypt(32, digest, inputs[3], plain, RSA_PKCS1_OAEP_PADDING) == 128);
    memset(inputs[4], 0xff, 128); /* above the modulus */

    for (size_t i = 0; i < COUNT(inputs); i++) {
        for (size_t p = 0; p < COUNT(paddings); p++) {
            decrypt(plain, inputs[i], 128, paddings[p], &want);
            decrypt(ours, inputs[i], 128, paddings[p], &got);
            CHECK(memcmp(&want, &got, sizeof want) == 0);
        }
    }
    ask("done rsaprivate 12");
    ask("missed rsaprivate 0");

    CHECK(ENGINE_ctrl_cmd_string(engine, "fallback", "no", 0));
    decrypt(ours, inputs[1], 128, RSA_PKCS1_PADDING, &got);
    CHECK(got.len >= 0 && !got.errors[0]); /* the substitute */
    OPENSSL_free(der), BN_free(exponent), RSA_free(plain), RSA_free(ours);
}
