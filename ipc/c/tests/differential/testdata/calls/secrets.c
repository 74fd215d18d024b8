/* RSA encryption, and key agreement. */
#include "calls.h"

#include <openssl/ec.h>

struct padding {
    const char *name;
    const char *settings[9]; /* names and values, ending in NULL */
};

static const struct padding paddings[] = {
    {"v1.5", {NULL}},
    {"v1.5 with errors", {"rsa_pkcs1_implicit_rejection", "0"}},
    {"none", {"rsa_padding_mode", "none"}},
    {"oaep", {"rsa_padding_mode", "oaep"}},
    {"oaep with a label", {"rsa_padding_mode", "oaep", "rsa_oaep_md", "sha256", "rsa_mgf1_md", "sha224", "rsa_oaep_label", "0102"}},
    {"oaep md4", {"rsa_padding_mode", "oaep", "rsa_oaep_md", "md4"}},
    {"x931", {"rsa_padding_mode", "x931"}},
};

static void apply(EVP_PKEY_CTX *ctx, const char *const settings[])
{
    for (; *settings != NULL; settings += 2)
        note(settings[0], EVP_PKEY_CTX_ctrl_str(ctx, settings[0], settings[1]));
}

static void try_padding(const char *name, EVP_PKEY *key, const struct padding *padding)
{
    EVP_PKEY_CTX *encrypter = EVP_PKEY_CTX_new(key, NULL), *ctx = EVP_PKEY_CTX_new(key, NULL);
    const size_t width = (size_t)EVP_PKEY_get_size(key), lengths[] = {0, 16, width};
    unsigned char too_large[ROOM], small[ROOM] = {0, 0, 9};
    struct bytes ciphertext, plaintext;

    topic("decrypt %s %s", name, padding->name);
    note("init", EVP_PKEY_encrypt_init(encrypter) > 0 && EVP_PKEY_decrypt_init(ctx) > 0);
    apply(encrypter, padding->settings);
    apply(ctx, padding->settings);
    note_context(ctx);
    for (size_t i = 0; i < COUNT(lengths); i++) {
        ciphertext.len = ROOM;
        if (note("encrypt", EVP_PKEY_encrypt(encrypter, ciphertext.data, &ciphertext.len, small, lengths[i])) <= 0)
            continue;
        NOTE_OUTPUT("decrypt", plaintext, EVP_PKEY_decrypt(ctx, plaintext.data, &plaintext.len, ciphertext.data, ciphertext.len));
        plaintext.len = 20;
        note("little room", EVP_PKEY_decrypt(ctx, plaintext.data, &plaintext.len, ciphertext.data, ciphertext.len));
    }
    memset(too_large, 0xff, sizeof too_large);
    note("size", EVP_PKEY_decrypt(ctx, NULL, &plaintext.len, small, width) > 0 ? (long)plaintext.len : -1);
    NOTE_OUTPUT("bad padding", plaintext, EVP_PKEY_decrypt(ctx, plaintext.data, &plaintext.len, small, width));
    NOTE_OUTPUT("short", plaintext, EVP_PKEY_decrypt(ctx, plaintext.data, &plaintext.len, sample, width - 2));
    NOTE_OUTPUT("long", plaintext, EVP_PKEY_decrypt(ctx, plaintext.data, &plaintext.len, small, width + 1));
    NOTE_OUTPUT("empty", plaintext, EVP_PKEY_decrypt(ctx, plaintext.data, &plaintext.len, sample, 0));
    NOTE_OUTPUT("zero", plaintext, EVP_PKEY_decrypt(ctx, plaintext.data, &plaintext.len, small + 3, width));
    NOTE_OUTPUT("too large", plaintext, EVP_PKEY_decrypt(ctx, plaintext.data, &plaintext.len, too_large, width));
    EVP_PKEY_CTX_free(encrypter);
    EVP_PKEY_CTX_free(ctx);
}

/* TLS answers a bad premaster secret with random bytes, fresh each time. */
static void try_premaster(EVP_PKEY *key)
{
    unsigned version = 0x0303;
    const OSSL_PARAM params[] = {OSSL_PARAM_uint(OSSL_ASYM_CIPHER_PARAM_TLS_CLIENT_VERSION, &version), OSSL_PARAM_END};
    EVP_PKEY_CTX *ctx = EVP_PKEY_CTX_new(key, NULL);
    struct bytes first = {.len = 48}, second = {.len = 48};
    size_t width = (size_t)EVP_PKEY_get_size(key);

    topic("decrypt premaster");
    note("init", EVP_PKEY_decrypt_init(ctx) > 0 && EVP_PKEY_CTX_set_rsa_padding(ctx, RSA_PKCS1_WITH_TLS_PADDING) > 0);
    note("no version", EVP_PKEY_decrypt(ctx, first.data, &first.len, sample, width));
    note("set version", EVP_PKEY_CTX_set_params(ctx, params));

    EVP_PKEY_CTX *copy = EVP_PKEY_CTX_dup(ctx);
    note("bad padding", EVP_PKEY_decrypt(ctx, first.data, &first.len, sample, width));
    EVP_PKEY_CTX_free(ctx);
    note("with a copy", EVP_PKEY_decrypt(copy, second.data, &second.len, sample, width));
    note("the same twice", memcmp(first.data, second.data, 48) == 0);
    EVP_PKEY_CTX_free(copy);
}

static void try_encapsulation(const char *name, EVP_PKEY *key, const char *operation)
{
    EVP_PKEY_CTX *ctx = EVP_PKEY_CTX_new(key, NULL);
    struct bytes wrapped = {.len = ROOM}, secret = {.len = ROOM}, unwrapped = {.len = ROOM};

    topic("encapsulate %s", name);
    if (note("init", EVP_PKEY_encapsulate_init(ctx, NULL)) > 0 && note("set", EVP_PKEY_CTX_set_kem_op(ctx, operation)) > 0 &&
        note("encapsulate", EVP_PKEY_encapsulate(ctx, wrapped.data, &wrapped.len, secret.data, &secret.len)) > 0)
        note("decapsulate", EVP_PKEY_decapsulate_init(ctx, NULL) > 0 && EVP_PKEY_CTX_set_kem_op(ctx, operation) > 0 &&
                                EVP_PKEY_decapsulate(ctx, unwrapped.data, &unwrapped.len, wrapped.data, wrapped.len) > 0 &&
                                memcmp(secret.data, unwrapped.data, secret.len) == 0);
    EVP_PKEY_CTX_free(ctx);
}

void try_encryption(void)
{
    const char *const others[] = {"rsa512", "rsa1025", "primes3"};
    EVP_PKEY *key = read_key("rsa"), *public = public_half(key), *rebuilt = rebuild(key);

    for (size_t i = 0; i < COUNT(paddings); i++)
        try_padding("rsa", key, &paddings[i]);
    try_premaster(key);
    if (rebuilt != NULL) {
        try_padding("rsa rebuilt", rebuilt, &paddings[0]);
        try_encapsulation("rsa", rebuilt, "RSASVE");
    }
    try_padding("public half", public, &paddings[0]);
    EVP_PKEY_free(rebuilt);
    EVP_PKEY_free(public);
    EVP_PKEY_free(key);
    for (size_t i = 0; i < COUNT(others); i++) {
        key = read_key(others[i]);
        try_padding(others[i], key, &paddings[0]);
        EVP_PKEY_free(key);
    }
}

static void try_exchange(const char *name, const char *peer_name, const char *how, const char *const settings[])
{
    EVP_PKEY *key = read_key(name), *peer = read_key(peer_name);
    EVP_PKEY_CTX *ctx = EVP_PKEY_CTX_new(key, NULL);
    struct bytes secret;

    topic("derive %s with %s, %s", name, peer_name, how);
    note("init", EVP_PKEY_derive_init(ctx));
    apply(ctx, settings);
    NOTE_OUTPUT("no peer", secret, EVP_PKEY_derive(ctx, secret.data, &secret.len));
    if (note("peer", EVP_PKEY_derive_set_peer_ex(ctx, peer, 0)) > 0) {
        EVP_PKEY_CTX *copy = EVP_PKEY_CTX_dup(ctx);

        note_context(ctx);
        note("size", EVP_PKEY_derive(ctx, NULL, &secret.len) > 0 ? (long)secret.len : -1);
        NOTE_OUTPUT("derive", secret, EVP_PKEY_derive(ctx, secret.data, &secret.len));
        NOTE_OUTPUT("derive with a copy", secret, EVP_PKEY_derive(copy, secret.data, &secret.len));
        secret.len = 8;
        note("little room", EVP_PKEY_derive(ctx, secret.data, &secret.len));
        EVP_PKEY_CTX_free(copy);
    }
    EVP_PKEY_CTX_free(ctx);
    EVP_PKEY_free(peer);
    EVP_PKEY_free(key);
}

#define EXCHANGE(name, peer, how, ...) try_exchange(name, peer, how, (const char *const[]){__VA_ARGS__, NULL})

void try_exchanges(void)
{
    EVP_PKEY *key = EVP_EC_gen("P-256");

    try_encapsulation("p256", key, "DHKEM");
    EVP_PKEY_free(key);
    EXCHANGE("p256", "p256", "plain", NULL);
    EXCHANGE("p256", "k1", "plain", NULL);
    EXCHANGE("p256", "p256", "with a KDF", "kdf-type", "X963KDF", "kdf-digest", "md4", "kdf-outlen", "40");
    EXCHANGE("dh", "dh", "plain", NULL);
    EXCHANGE("dh", "dh", "padded", "dh_pad", "1");
    EXCHANGE("dh", "p256", "plain", NULL);
}
