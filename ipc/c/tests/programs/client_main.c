/* The client against a real daemon that has the P-256 key "www". */
#include "check.h"
#include "client/client.h"

#include <fcntl.h>
#include <openssl/ecdsa.h>
#include <openssl/hmac.h>
#include <openssl/sha.h>
#include <openssl/x509.h>
#include <pthread.h>
#include <sys/resource.h>
#include <sys/socket.h>
#include <sys/stat.h>

enum { NOBODY = 65534, FIRST_FD = 3, LAST_FD = 16 };

size_t __sanitizer_get_current_allocated_bytes(void);

static _Thread_local struct p11a_error error;
static struct p11a_key *www;
static const uint8_t secret[16] = "sixteen byte key";

static void open_www(void)
{
    CHECK(p11a_key_open("www", (struct p11a_bytes){0}, &www, &error));
}

static bool try_signing(struct p11a_key *key)
{
    uint8_t *digest = noise(32), pair[64];
    const struct p11a_request request = {.algorithm = P11A_ECDSA, .verb = P11A_SIGN, .input = {digest, 32}};
    bool ok = p11a_operate(key, &request, &(struct p11a_result){.output = pair, .room = sizeof pair}, &error);

    if (ok) {
        struct p11a_bytes spki = p11a_key_info(key)->spki;
        EC_KEY *public_key = d2i_EC_PUBKEY(NULL, &spki.data, (long)spki.len);
        ECDSA_SIG *signature = ECDSA_SIG_new();
        ECDSA_SIG_set0(signature, BN_bin2bn(pair, 32, NULL), BN_bin2bn(pair + 32, 32, NULL));
        CHECK(ECDSA_do_verify(digest, 32, signature, public_key) == 1);
        ECDSA_SIG_free(signature);
        EC_KEY_free(public_key);
    }
    free(digest);
    return ok;
}

static void sign(void)
{
    CHECK(try_signing(www));
}

static struct p11a_key *new_secret(const uint8_t *bytes)
{
    const struct p11a_key_parts parts = {.type = P11A_KEY_HMAC, .private_count = 1, .private_parts = {{bytes, 16}}};
    struct p11a_key *key;
    CHECK(p11a_key_new(&parts, &key, &error));
    return key;
}

static bool try_mac(struct p11a_key *key, struct p11a_options options)
{
    const struct p11a_request request = {.algorithm = P11A_HMAC_SHA256, .verb = P11A_DIGEST, .input = {secret, 5}};
    uint8_t got[32], want[32];
    bool ok = p11a_operate_with(key, &request, &(struct p11a_result){.output = got, .room = 32}, options, &error);
    if (!ok) /* shown only if the test fails */
        fprintf(stderr, "error %d: %s\n", error.code, error.message);
    CHECK(!ok || memcmp(got, HMAC(EVP_sha256(), secret, 16, secret, 5, want, NULL), 32) == 0);
    return ok;
}

static void names(void)
{
    struct p11a_key_list list;
    struct p11a_key *other;
    struct p11a_result small = {.output = (uint8_t[8]){0}, .room = 8};

    open_www();
    CHECK(p11a_list_keys(&list, &error) && list.count == 1);
    CHECK(list.keys[0].key.type == P11A_KEY_P256 && memcmp(list.keys[0].id.data, p11a_key_info(www)->id.data, 32) == 0);
    p11a_key_list_free(&list);
    CHECK(FAILS(p11a_key_open("ww", (struct p11a_bytes){0}, &other, &error), P11A_ERR_UNKNOWN_KEY) &&
          strstr(error.message, "\"ww\""));
    CHECK(FAILS(p11a_key_open("www", (struct p11a_bytes){secret, 16}, &other, &error), P11A_ERR_KEY_CHANGED));
    CHECK(FAILS(p11a_operate(www, &(struct p11a_request){.algorithm = P11A_ECDSA, .verb = P11A_SIGN, .input = {secret, 16}},
                       &small, &error), P11A_ERR_SHORT_BUFFER) &&
          small.len == 64);
    sign();
}

static void *sign_often(void *unused)
{
    for (int i = 0; i < 40; i++) {
        struct p11a_key *key = new_secret(secret);
        sign();
        CHECK(try_mac(key, (struct p11a_options){0}));
        p11a_key_free(key);
    }
    return unused;
}

static void threads(void)
{
    pthread_t callers[8];

    open_www();
    int before = open_descriptors();
    for (size_t i = 0; i < COUNT(callers); i++)
        CHECK(pthread_create(&callers[i], NULL, sign_often, NULL) == 0);
    for (size_t i = 0; i < COUNT(callers); i++)
        pthread_join(callers[i], NULL);
    CHECK(open_descriptors() < before + (int)COUNT(callers));
    ask("done ecdsasign 320");
    ask("status transparent_keys 0");
}

static int parent_descriptors;

static void sign_as_child(void)
{
    CHECK(open_descriptors() == parent_descriptors - 1);
    sign();
}

static void sign_after_raw_fork(void)
{
    int status;
    pid_t child = _Fork(); /* runs no handlers */
    if (child == 0) {
        sign();
        ask("status connections 3"); /* the parent's, ours, and the one that asks */
        _exit(0);
    }
    CHECK(waitpid(child, &status, 0) == child && status == 0);
}

static void forks(void)
{
    open_www();
    parent_descriptors = open_descriptors();
    p11a_count_fallback(P11A_RSA, P11A_SIGN);
    in_child(sign_as_child);
    sign_after_raw_fork();
    sign();
    ask("done ecdsasign 3");
    ask("missed rsaprivate 1");
}

static int decoy[2];

static void replace_descriptors(void)
{
    for (int fd = FIRST_FD; fd <= LAST_FD; fd++)
        CHECK(dup2(decoy[0], fd) == fd);
}

static void sign_and_spare_decoys(void)
{
    char byte;
    sign();
    p11a_disconnect();
    for (int fd = FIRST_FD; fd <= LAST_FD; fd++)
        CHECK(fcntl(fd, F_GETFD) == 0);
    CHECK(recv(decoy[1], &byte, 1, MSG_DONTWAIT) < 0);
}

static void sign_without_stdin(void)
{
    close(STDIN_FILENO);
    sign();
    CHECK(fcntl(STDIN_FILENO, F_GETFD) < 0);
}

/* A host closes everything and opens its own sockets, which get the numbers that ours had. */
static void reused_descriptors(void)
{
    open_www();
    in_child(sign_without_stdin);
    CHECK(socketpair(AF_UNIX, SOCK_STREAM, 0, decoy) == 0);
    decoy[0] = fcntl(decoy[0], F_DUPFD, LAST_FD + 1);
    decoy[1] = fcntl(decoy[1], F_DUPFD, LAST_FD + 1);
    replace_descriptors();
    in_child(sign_and_spare_decoys);
    sign_and_spare_decoys();
}

static void churn(void)
{
    size_t memory = 0;
    int descriptors = 0;

    for (int i = 0; i < 10000; i++) {
        struct p11a_key *key = new_secret(secret);
        CHECK(try_mac(key, (struct p11a_options){0}));
        p11a_key_free(key);
        if (i == 100) {
            descriptors = open_descriptors();
            memory = __sanitizer_get_current_allocated_bytes();
        }
    }
    CHECK(open_descriptors() == descriptors && __sanitizer_get_current_allocated_bytes() <= memory);
    ask("status transparent_keys 0");
}

static void restart(void)
{
    struct p11a_key *key = new_secret(secret);

    open_www();
    CHECK(try_mac(key, (struct p11a_options){0}));
    ask("kill");
    CHECK(FAILS(p11a_connect(&error), P11A_ERR_UNAVAILABLE) && strstr(error.message, getenv("P11ACCEL_SOCKET")));
    CHECK(FAILS(try_mac(key, (struct p11a_options){.has_fallback = true}), P11A_ERR_UNAVAILABLE));
    p11a_count_fallback(P11A_HMAC_SHA256, P11A_DIGEST);
    ask("start-soon");
    sign();
    CHECK(try_mac(key, (struct p11a_options){0}));
    ask("missed sha256hmac 1");
    p11a_key_free(key);
}

static void key_replaced(void)
{
    struct p11a_key *renewed;

    open_www();
    ask("renew");
    CHECK(p11a_key_open("www", (struct p11a_bytes){0}, &renewed, &error));
    CHECK(memcmp(p11a_key_info(renewed)->id.data, p11a_key_info(www)->id.data, 32) != 0);
    in_child(sign);
    ask("kill");
    ask("start");
    CHECK(FAILS(try_signing(www), P11A_ERR_KEY_CHANGED) && try_signing(renewed));
    p11a_key_free(renewed);
}

static void set_timeout(const char *timeout)
{
    CHECK(p11a_configure("timeout", timeout, &error));
}

static void timeouts(void)
{
    struct p11a_key *key = new_secret(secret);

    open_www();
    ask("freeze");
    set_timeout("100ms");
    CHECK(FAILS(try_signing(www), P11A_ERR_DEADLINE) && strstr(error.message, "P11ACCEL_TIMEOUT"));
    CHECK(FAILS(try_mac(key, (struct p11a_options){.has_fallback = true}), P11A_ERR_DEADLINE));
    ask("thaw");
    set_timeout("15s");
    sign();
    ask("kill");
    set_timeout("100ms");
    CHECK(FAILS(try_signing(www), P11A_ERR_UNAVAILABLE));
    p11a_key_free(key);
}

static bool try_digest(size_t len)
{
    uint8_t *input = noise(len), got[32], sum[32];
    const struct p11a_request request = {.algorithm = P11A_SHA256, .verb = P11A_DIGEST, .input = {input, len}};
    bool ok = p11a_operate(NULL, &request, &(struct p11a_result){.output = got, .room = 32}, &error);
    CHECK(!ok || memcmp(got, SHA256(input, len, sum), 32) == 0);
    free(input);
    return ok;
}

static void without_shared_memory(void)
{
    CHECK(setrlimit(RLIMIT_FSIZE, &(struct rlimit){4096, 4096}) == 0);
    CHECK(try_digest(1 << 20));
    CHECK(FAILS(try_digest(2 << 20), P11A_ERR_UNSUPPORTED));
}

static void large_input(void)
{
    CHECK(try_digest(P11A_MAX_INPUT));
    CHECK(FAILS(try_digest(P11A_MAX_INPUT + 1), P11A_ERR_UNSUPPORTED));
    CHECK(try_digest(40000));
    in_child(without_shared_memory);
}

static struct p11a_stream *stream;

static void stream_is_cut_off(void)
{
    CHECK(FAILS(p11a_stream_update(stream, (struct p11a_bytes){secret, 1}, false, &(struct p11a_result){0}, &error),
                P11A_ERR_UNAVAILABLE));
    p11a_stream_free(stream);
}

static void streams(void)
{
    const struct p11a_request request = {.algorithm = P11A_SHA256, .verb = P11A_DIGEST};
    const size_t len = (3 << 20) + 5;
    uint8_t *input = noise(len), got[32], sum[32];
    struct p11a_result result = {.output = got, .room = sizeof got};
    struct p11a_stream *copy, *unfinished;

    CHECK(p11a_stream_open(NULL, &request, (struct p11a_options){0}, &stream, &error));
    CHECK(p11a_stream_update(stream, (struct p11a_bytes){input, 7}, false, &result, &error));
    CHECK(p11a_stream_copy(stream, &copy, &error) &&
          p11a_stream_copy(stream, &unfinished, &error));
    in_child(stream_is_cut_off);
    CHECK(p11a_stream_update(copy, (struct p11a_bytes){input + 7, len - 7}, true, &result, &error));
    CHECK(result.len == 32 && memcmp(got, SHA256(input, len, sum), 32) == 0);
    CHECK(FAILS(p11a_stream_update(copy, (struct p11a_bytes){0}, true, &result, &error), P11A_ERR_INVALID));
    p11a_stream_free(copy);
    p11a_stream_free(unfinished);
    ask("status streams 1");
    ask("kill");
    ask("start");
    stream_is_cut_off();
    free(input);
}

/* www is root's alone. */
static void as_nobody(void)
{
    sign();
    CHECK(seteuid(NOBODY) == 0);
    CHECK(FAILS(try_signing(www), P11A_ERR_DENIED));
    CHECK(seteuid(0) == 0);
    sign();
    CHECK(chmod(getenv("P11ACCEL_SOCKET"), 0600) == 0 && seteuid(NOBODY) == 0);
    CHECK(FAILS(try_signing(www), P11A_ERR_DENIED) && strstr(error.message, "socket_mode"));
}

static void change_of_user(void)
{
    open_www();
    in_child(as_nobody);
}

static void set_socket_mode(mode_t mode)
{
    const uid_t user = geteuid();
    CHECK(seteuid(0) == 0 && chmod(getenv("P11ACCEL_SOCKET"), mode) == 0 && seteuid(user) == 0);
}

/* With a fallback a call never waits, so its error shows whether another would have. */
static bool denial_is_final(void)
{
    CHECK(!try_mac(NULL, (struct p11a_options){.has_fallback = true}) && strstr(error.message, "socket_mode"));
    CHECK(error.code == P11A_ERR_DENIED || error.code == P11A_ERR_UNAVAILABLE);
    return error.code == P11A_ERR_DENIED;
}

static void worker_that_had_access(void)
{
    set_socket_mode(0600);
    pid_t mender = fork();
    if (mender == 0) {
        usleep(200 * 1000);
        _exit(chmod(getenv("P11ACCEL_SOCKET"), 0666));
    }
    CHECK(seteuid(NOBODY) == 0);
    CHECK(try_digest(8));
    CHECK(waitpid(mender, NULL, 0) == mender);

    p11a_disconnect();
    set_socket_mode(0600);
    CHECK(!denial_is_final());
    CHECK(FAILS(try_digest(8), P11A_ERR_DENIED));
    CHECK(denial_is_final());
}

static void worker_that_never_had_access(void)
{
    CHECK(seteuid(NOBODY) == 0);
    CHECK(denial_is_final());
}

static void denials(void)
{
    set_socket_mode(0666);
    CHECK(p11a_connect(&error));
    in_child(worker_that_had_access);
    p11a_disconnect();
    CHECK(p11a_connect(&error));
    in_child(worker_that_never_had_access);
}

static void in_jail(void)
{
    CHECK(chroot(getenv("JAIL")) == 0 && chdir("/") == 0);
    sign();
}

static void jail(void)
{
    open_www();
    in_child(in_jail);
}

/* These face a listener that the Go test plays itself. */
static void untrusted(void)
{
    struct p11a_key *key = new_secret(secret);
    CHECK(FAILS(try_mac(key, (struct p11a_options){0}), P11A_ERR_DENIED) && strstr(error.message, "unknown user"));
    CHECK(!strstr(error.message, "P11ACCEL_TRUST")); /* that is the overflow user */
    CHECK(FAILS(try_mac(NULL, (struct p11a_options){0}), P11A_ERR_DENIED));
    CHECK(p11a_configure("trust", "65534", &error));
    CHECK(FAILS(try_mac(key, (struct p11a_options){0}), P11A_ERR_EXISTS));
    p11a_key_free(key);
}

static void provider_away(void)
{
    CHECK(FAILS(try_mac(NULL, (struct p11a_options){0}), P11A_ERR_UNAVAILABLE));
    CHECK(FAILS(try_mac(NULL, (struct p11a_options){0}), P11A_ERR_UNAVAILABLE));
}

static void garbled(void)
{
    CHECK(FAILS(try_mac(NULL, (struct p11a_options){0}), P11A_ERR_FAILED) && strstr(error.message, "malformed reply"));
}

int main(int argc, char **argv)
{
    static const struct scenario scenarios[] = {
        {"names", names}, {"threads", threads}, {"forks", forks}, {"reused-descriptors", reused_descriptors},
        {"churn", churn}, {"restart", restart}, {"key-replaced", key_replaced}, {"timeouts", timeouts},
        {"large-input", large_input}, {"streams", streams}, {"change-of-user", change_of_user}, {"jail", jail},
        {"untrusted", untrusted}, {"garbled", garbled}, {"denials", denials}, {"provider-away", provider_away},
    };
    CHECK(p11a_init("test", &error));
    int status = run_scenario(scenarios, COUNT(scenarios), argv[argc > 1]);
    p11a_key_free(www);
    return status;
}
