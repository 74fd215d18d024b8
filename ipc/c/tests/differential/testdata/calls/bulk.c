/* The contexts of ciphers, digests, HMAC and generators: getters, copies, reuse and empty input. */
#include "calls.h"

#include <openssl/hmac.h>
#include <openssl/rand.h>

static int get_from_cipher(void *ctx, OSSL_PARAM *params)
{
    return EVP_CIPHER_CTX_get_params(ctx, params);
}

/* Notes all of a message's output at once, and each call's share of it. */
static void run_cipher(const char *what, EVP_CIPHER_CTX *ctx, const unsigned char *input, int len, struct bytes *output)
{
    int written = 0, last = 0;
    int status = EVP_CipherUpdate(ctx, output->data, &written, input, len);

    note("written by update", status > 0 ? written : -1);
    status = status > 0 && EVP_CipherFinal_ex(ctx, output->data + written, &last);
    output->len = status ? (size_t)(written + last) : 0;
    note_bytes(what, status, output->data, output->len);
}

static void try_cipher(const char *name)
{
    EVP_CIPHER *cipher = EVP_CIPHER_fetch(NULL, name, NULL);
    EVP_CIPHER_CTX *ctx = EVP_CIPHER_CTX_new(), *copy = EVP_CIPHER_CTX_new();
    const unsigned char *key = sample + 200, *iv = sample + 300;
    unsigned char tag[16] = {0}, next_iv[EVP_MAX_IV_LENGTH] = {0};
    struct bytes ciphertext, output;
    int written, aead = EVP_CIPHER_get_mode(cipher) == EVP_CIPH_GCM_MODE;

    topic("cipher %s", name);
    note("flags", (long)EVP_CIPHER_get_flags(cipher));
    note("type", EVP_CIPHER_get_type(cipher));
    note("init without a key", EVP_CipherInit_ex2(ctx, cipher, NULL, NULL, 1, NULL));
    note("init", EVP_CipherInit_ex2(ctx, NULL, key, iv, 1, NULL));
    note("key length", EVP_CIPHER_CTX_get_key_length(ctx));
    note("iv length", EVP_CIPHER_CTX_get_iv_length(ctx));
    note("block size", EVP_CIPHER_CTX_get_block_size(ctx));
    note("empty update", EVP_CipherUpdate(ctx, output.data, &written, sample, 0));
    note("update", EVP_CipherUpdate(ctx, output.data, &written, sample, 21) > 0 ? written : -1);
    note("position", EVP_CIPHER_CTX_get_num(ctx));
    note_bytes("first iv", EVP_CIPHER_CTX_get_original_iv(ctx, next_iv, sizeof next_iv), next_iv, sizeof next_iv);
    note_bytes("next iv", EVP_CIPHER_CTX_get_updated_iv(ctx, next_iv, sizeof next_iv), next_iv, sizeof next_iv);
    note_names("settable", EVP_CIPHER_CTX_settable_params(ctx));
    note_names("gettable", EVP_CIPHER_CTX_gettable_params(ctx));
    if (!aead && EVP_CIPHER_get_iv_length(cipher) == 16)
        note_values(EVP_CIPHER_CTX_gettable_params(ctx), get_from_cipher, ctx);
    if (note("copy", EVP_CIPHER_CTX_copy(copy, ctx)) > 0)
        run_cipher("rest in the copy", copy, sample + 21, 30, &output);
    run_cipher("rest", ctx, sample + 21, 40, &output);

    for (int len = 0; len <= 48; len += 48) {
        topic("cipher %s, %d bytes", name, len);
        note("start again", EVP_CipherInit_ex2(ctx, NULL, key, iv, 1, NULL));
        run_cipher("encrypt", ctx, sample, len, &ciphertext);
        if (aead)
            note_bytes("tag", EVP_CIPHER_CTX_ctrl(ctx, EVP_CTRL_AEAD_GET_TAG, 16, tag), tag, 16);
        for (int wrong = 0; wrong <= 1; wrong++) {
            note("start decrypting", EVP_CipherInit_ex2(ctx, NULL, key + wrong, iv, 0, NULL));
            if (aead)
                note("set tag", EVP_CIPHER_CTX_ctrl(ctx, EVP_CTRL_AEAD_SET_TAG, 16, tag));
            run_cipher(wrong ? "decrypt with another key" : "decrypt", ctx, ciphertext.data, (int)ciphertext.len, &output);
        }
    }
    topic("cipher %s", name);
    note("no padding", EVP_CipherInit_ex2(ctx, NULL, key, iv, 1, NULL) && EVP_CIPHER_CTX_set_padding(ctx, 0));
    run_cipher("part of a block", ctx, sample, 5, &output);
    note("new iv only", EVP_CipherInit_ex2(ctx, NULL, NULL, iv + 1, 1, NULL));
    run_cipher("with the new iv", ctx, sample, 32, &output);
    note("random key", EVP_CIPHER_CTX_rand_key(ctx, output.data));
    if (strncmp(name, "DES", 3) == 0)
        note("its parity", __builtin_parity(output.data[0]) + __builtin_parity(output.data[7]));
    note("another key length", EVP_CIPHER_CTX_set_key_length(ctx, 5));
    EVP_CIPHER_CTX_free(ctx);
    EVP_CIPHER_CTX_free(copy);
    EVP_CIPHER_free(cipher);
}

static void finish_digest(const char *what, EVP_MD_CTX *ctx)
{
    unsigned char digest[EVP_MAX_MD_SIZE];
    unsigned len = 0;
    int status = EVP_DigestFinal_ex(ctx, digest, &len);

    note_bytes(what, status, digest, status > 0 ? len : 0);
}

static void try_digest(const char *name)
{
    EVP_MD *md = EVP_MD_fetch(NULL, name, NULL);
    EVP_MD_CTX *ctx = EVP_MD_CTX_new(), *copy = EVP_MD_CTX_new();

    topic("digest %s", name);
    note("flags", (long)EVP_MD_get_flags(md));
    note("type", EVP_MD_get_type(md));
    note("block size", EVP_MD_get_block_size(md));
    note("init", EVP_DigestInit_ex2(ctx, md, NULL));
    note_names("settable", EVP_MD_CTX_settable_params(ctx));
    note("copy", EVP_MD_CTX_copy_ex(copy, ctx));
    finish_digest("empty", copy);
    note("update", EVP_DigestUpdate(ctx, NULL, 0) && EVP_DigestUpdate(ctx, sample, 100));
    note("copy", EVP_MD_CTX_copy_ex(copy, ctx));
    finish_digest("final", ctx);
    note("update the copy", EVP_DigestUpdate(copy, sample, ROOM));
    finish_digest("final of the copy", copy);
    note("start again", EVP_DigestInit_ex2(ctx, NULL, NULL) && EVP_DigestUpdate(ctx, sample, 1));
    note("as a XOF", EVP_DigestFinalXOF(ctx, (unsigned char[8]){0}, 8));
    note("start again", EVP_DigestInit_ex2(ctx, md, NULL) && EVP_DigestUpdate(ctx, sample, 1));
    note("SSL 3 secret", EVP_MD_CTX_ctrl(ctx, EVP_CTRL_SSL3_MASTER_SECRET, 48, sample));
    finish_digest("after the SSL 3 secret", ctx);
    EVP_MD_CTX_free(ctx);
    EVP_MD_CTX_free(copy);
    EVP_MD_free(md);
}

static int get_from_mac(void *ctx, OSSL_PARAM *params)
{
    return EVP_MAC_CTX_get_params(ctx, params);
}

static void try_hmac(const char *digest, size_t key_len)
{
    EVP_MAC *mac = EVP_MAC_fetch(NULL, "HMAC", NULL);
    EVP_MAC_CTX *ctx = EVP_MAC_CTX_new(mac);
    const OSSL_PARAM params[] = {OSSL_PARAM_construct_utf8_string(OSSL_MAC_PARAM_DIGEST, (char *)digest, 0), OSSL_PARAM_END};
    struct bytes out;

    topic("hmac %s, key of %zu bytes", digest, key_len);
    note("no digest", EVP_MAC_init(ctx, sample, key_len, NULL));
    if (note("init", EVP_MAC_init(ctx, sample, key_len, params)) > 0) {
        note_names("settable", EVP_MAC_CTX_settable_params(ctx));
        note_values(EVP_MAC_CTX_gettable_params(ctx), get_from_mac, ctx);
        note("update", EVP_MAC_update(ctx, sample, 100));

        EVP_MAC_CTX *copy = EVP_MAC_CTX_dup(ctx);
        NOTE_OUTPUT("final", out, EVP_MAC_final(ctx, out.data, &out.len, ROOM));
        note("little room", EVP_MAC_final(copy, out.data, &out.len, 4));
        NOTE_OUTPUT("final of the copy", out, EVP_MAC_final(copy, out.data, &out.len, ROOM));
        note("start again", EVP_MAC_init(ctx, NULL, 0, NULL));
        NOTE_OUTPUT("empty", out, EVP_MAC_final(ctx, out.data, &out.len, ROOM));
        EVP_MAC_CTX_free(copy);
    }
    EVP_MAC_CTX_free(ctx);
    EVP_MAC_free(mac);

    EVP_PKEY *key = EVP_PKEY_new_raw_private_key(EVP_PKEY_HMAC, NULL, sample, key_len);
    EVP_MD_CTX *signer = EVP_MD_CTX_new();
    if (note("init with a key object", EVP_DigestSignInit_ex(signer, NULL, digest, NULL, NULL, key, NULL)) > 0)
        NOTE_OUTPUT("sign", out, EVP_DigestSign(signer, out.data, &out.len, sample, 100));
    EVP_MD_CTX_free(signer);
    EVP_PKEY_free(key);
}

/* A program may build a generator of its own on known entropy, and expect known bytes. */
static void try_generator(void)
{
    unsigned strength = 256;
    const OSSL_PARAM seed[] = {OSSL_PARAM_uint(OSSL_RAND_PARAM_STRENGTH, &strength),
                               OSSL_PARAM_octet_string(OSSL_RAND_PARAM_TEST_ENTROPY, sample, 64),
                               OSSL_PARAM_octet_string(OSSL_RAND_PARAM_TEST_NONCE, sample, 16), OSSL_PARAM_END};
    const OSSL_PARAM cipher[] = {OSSL_PARAM_construct_utf8_string(OSSL_DRBG_PARAM_CIPHER, "AES-256-CTR", 0), OSSL_PARAM_END};
    EVP_RAND *test = EVP_RAND_fetch(NULL, "TEST-RAND", NULL), *drbg = EVP_RAND_fetch(NULL, "CTR-DRBG", NULL);
    EVP_RAND_CTX *parent = EVP_RAND_CTX_new(test, NULL);
    unsigned char bytes[32] = {0};

    topic("generator");
    note("random bytes", RAND_bytes(bytes, sizeof bytes) > 0 && RAND_priv_bytes(bytes, 1) > 0 && RAND_bytes(bytes, 0) > 0);
    note("status", RAND_status());
    note("seed", EVP_RAND_instantiate(parent, strength, 0, NULL, 0, seed));

    EVP_RAND_CTX *ctx = EVP_RAND_CTX_new(drbg, parent);
    note_names("settable", EVP_RAND_CTX_settable_params(ctx));
    note("instantiate", EVP_RAND_instantiate(ctx, strength, 0, sample, 8, cipher));
    note_bytes("known entropy", EVP_RAND_generate(ctx, bytes, sizeof bytes, strength, 0, NULL, 0), bytes, sizeof bytes);
    EVP_RAND_CTX_free(ctx);
    EVP_RAND_CTX_free(parent);
    EVP_RAND_free(drbg);
    EVP_RAND_free(test);
}

void try_bulk(void)
{
    const char *const ciphers[] = {"AES-128-CBC", "AES-192-ECB", "AES-256-CTR", "AES-128-GCM", "DES-EDE3-CBC", "DES-CBC", "RC4"};
    const char *const digests[] = {"MD5", "SHA1", "SHA256", "SHA512"};

    for (size_t i = 0; i < COUNT(ciphers); i++)
        try_cipher(ciphers[i]);
    for (size_t i = 0; i < COUNT(digests); i++)
        try_digest(digests[i]);
    try_hmac("SHA256", 0);
    try_hmac("SHA384", 200);
    try_hmac("MD4", 16);
    try_hmac("nonsense", 16);
    try_generator();
}
