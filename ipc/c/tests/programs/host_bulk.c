/* Ciphers, digests and HMAC through the ENGINE, on random lengths and splits, against OpenSSL's own. */
#include "host_scenarios.h"

#include <openssl/hmac.h>
#include <openssl/provider.h>
#include <openssl/rand.h>

static const size_t lengths[] = {1, 16, 1000, 70001, (1 << 20) + 33};

/* Each piece goes to a fresh copy of the context. between runs after the first. */
static size_t transform(const EVP_CIPHER *cipher, ENGINE *through, int encrypt, const uint8_t *key, const uint8_t *iv,
                        const uint8_t *input, size_t len, uint8_t *output, void (*between)(void))
{
    EVP_CIPHER_CTX *ctx = EVP_CIPHER_CTX_new();
    size_t total = 0;
    int written;

    CHECK(EVP_CipherInit_ex(ctx, cipher, through, key, iv, encrypt));
    for (size_t done = 0, piece; done < len; done += piece, total += (size_t)written) {
        piece = below(3) == 0 && done ? len - done : 1 + below(len - done < 40 || below(2) ? len - done : 40);
        CHECK(EVP_CipherUpdate(ctx, output + total, &written, input + done, (int)piece));
        if (between && done == 0)
            between();
        if (through) {
            EVP_CIPHER_CTX *copy = EVP_CIPHER_CTX_new();
            CHECK(EVP_CIPHER_CTX_copy(copy, ctx));
            EVP_CIPHER_CTX_free(ctx);
            ctx = copy;
        }
    }
    CHECK(EVP_CipherFinal_ex(ctx, output + total, &written));
    EVP_CIPHER_CTX_free(ctx);
    return total + (size_t)written;
}

static void compare_cipher(const EVP_CIPHER *cipher, size_t len, void (*between)(void))
{
    uint8_t *key = noise(32), *iv = noise(16), *input = noise(len), *want = noise(len + 32), *got = noise(len + 32);

    if (below(2)) /* so that CTR's counter wraps, at 32 bits or at 128 */
        memset(iv + 12 * (len % 2), 0xff, 15 - 12 * (len % 2));
    size_t sealed = transform(cipher, NULL, 1, key, iv, input, len, want, NULL);
    CHECK(transform(cipher, engine, 1, key, iv, input, len, got, between) == sealed && memcmp(got, want, sealed) == 0);
    CHECK(transform(cipher, engine, 0, key, iv, want, sealed, got, NULL) == len && memcmp(got, input, len) == 0);
    free(key), free(iv), free(input), free(want), free(got);
}

void ciphers(void)
{
    OSSL_PROVIDER *legacy = OSSL_PROVIDER_try_load(NULL, "legacy", 1);
    const int *nids;
    int count = ENGINE_get_ciphers(engine)(engine, NULL, &nids, 0);

    CHECK(legacy && count == 17);
    for (int i = 0; i < count; i++) {
        const EVP_CIPHER *cipher = EVP_get_cipherbynid(nids[i]);
        bool slow = EVP_CIPHER_get_block_size(cipher) == 8 || EVP_CIPHER_get_key_length(cipher) > 16;
        for (size_t j = 0; j < COUNT(lengths) - slow && EVP_CIPHER_get_mode(cipher) != EVP_CIPH_GCM_MODE; j++)
            compare_cipher(cipher, lengths[j], NULL);
    }
    compare_cipher(EVP_aes_128_ofb(), 100, NULL); /* not ours */
    ask("moved aes des des3 rc4");
    ask("missed aes 0");
    OSSL_PROVIDER_unload(legacy);
}

struct message {
    size_t len, first_piece;
    int iv_len, tag_len;
    bool tag_last;
};

static bool run_gcm(ENGINE *through, int encrypt, struct message m, const uint8_t *input, uint8_t *output, uint8_t *tag)
{
    static const uint8_t key[32] = "key", iv[16] = "iv";
    EVP_CIPHER_CTX *ctx = EVP_CIPHER_CTX_new(), *copy = EVP_CIPHER_CTX_new();
    int written;

    CHECK(EVP_CipherInit_ex(ctx, EVP_aes_256_gcm(), through, NULL, NULL, encrypt));
    CHECK(EVP_CIPHER_CTX_ctrl(ctx, EVP_CTRL_AEAD_SET_IVLEN, m.iv_len, NULL) &&
          EVP_CipherInit_ex(ctx, NULL, NULL, key, iv, encrypt));
    CHECK(encrypt || m.tag_last || EVP_CIPHER_CTX_ctrl(ctx, EVP_CTRL_AEAD_SET_TAG, m.tag_len, tag));
    CHECK(EVP_CipherUpdate(ctx, NULL, &written, key, 3) && EVP_CipherUpdate(ctx, NULL, &written, iv, 9));
    CHECK(EVP_CipherUpdate(ctx, output, &written, input, (int)m.first_piece) && written == (int)m.first_piece);
    CHECK(EVP_CIPHER_CTX_copy(copy, ctx));
    EVP_CIPHER_CTX_free(ctx);
    CHECK(
        EVP_CipherUpdate(copy, output + m.first_piece, &written, input + m.first_piece, (int)(m.len - m.first_piece)));
    CHECK(encrypt || !m.tag_last || EVP_CIPHER_CTX_ctrl(copy, EVP_CTRL_AEAD_SET_TAG, m.tag_len, tag));
    bool accepted = EVP_CipherFinal_ex(copy, output + m.len, &written) > 0;
    CHECK(!encrypt || EVP_CIPHER_CTX_ctrl(copy, EVP_CTRL_AEAD_GET_TAG, m.tag_len, tag) > 0);
    CHECK(!through || !EVP_CipherUpdate(copy, output, &written, input, 1)); /* the IV is spent */
    EVP_CIPHER_CTX_free(copy);
    return accepted;
}

static void compare_gcm(struct message m, bool forge)
{
    uint8_t *input = noise(m.len), *want = noise(m.len), *got = noise(m.len), want_tag[16], tag[16];

    CHECK(run_gcm(NULL, 1, m, input, want, want_tag) && run_gcm(engine, 1, m, input, got, tag));
    CHECK(memcmp(got, want, m.len) == 0 && memcmp(tag, want_tag, (size_t)m.tag_len) == 0);
    tag[1] ^= forge;
    CHECK(run_gcm(engine, 0, m, got, got, tag) == !forge && (forge || memcmp(got, input, m.len) == 0));
    free(input), free(want), free(got);
}

void gcm(void)
{
    static const struct message whole[] = {
        {0, 0, 12, 16, false}, {33, 33, 16, 12, false}, {3 << 20, 3 << 20, 12, 16, false}};
    static const struct message awkward[] = {
        {100, 37, 12, 16, false}, {100, 100, 12, 16, true}, {100, 100, 12, 8, false}};

    for (size_t i = 0; i < COUNT(whole); i++)
        compare_gcm(whole[i], false);
    ask("done aes 6");
    ask("missed aes 0");
    for (size_t i = 0; i < COUNT(awkward); i++)
        compare_gcm(awkward[i], false);
    ask("missed aes 4");
    for (size_t i = 0; i < COUNT(awkward); i++) {
        compare_gcm(whole[i], true);
        compare_gcm(awkward[i], true);
    }
}

static EVP_CIPHER_CTX *record_layer(ENGINE *through, int encrypt)
{
    EVP_CIPHER_CTX *ctx = EVP_CIPHER_CTX_new();
    CHECK(EVP_CipherInit_ex(ctx, EVP_aes_128_gcm(), through, (const uint8_t *)"sixteen byte key", NULL, encrypt));
    CHECK(EVP_CIPHER_CTX_ctrl(ctx, EVP_CTRL_GCM_SET_IV_FIXED, 4, "salt") > 0);
    return ctx;
}

static bool pass_record(EVP_CIPHER_CTX *from, EVP_CIPHER_CTX *to, uint8_t payload, bool forge)
{
    uint8_t *record = noise(8 + 200 + 16), original[200], header[13] = {[12] = 8 + payload};
    const unsigned len = 8u + payload + 16;

    memcpy(original, record + 8, payload);
    CHECK(EVP_CIPHER_CTX_ctrl(from, EVP_CTRL_AEAD_TLS1_AAD, 13, header) == 16 &&
          EVP_Cipher(from, record, record, len) > 0);
    record[len - 1] ^= forge;
    header[12] += 16;
    CHECK(EVP_CIPHER_CTX_ctrl(to, EVP_CTRL_AEAD_TLS1_AAD, 13, header) == 16);
    bool arrived = EVP_Cipher(to, record, record, len) >= 0;
    CHECK(payload == 0 || arrived == (memcmp(record + 8, original, payload) == 0));
    free(record);
    return arrived;
}

static void refuse_malformed_records(EVP_CIPHER_CTX *ctx)
{
    enum { SHORTEST = 8 + 16 };
    uint8_t header[13] = {[12] = SHORTEST - 1}, *record = noise(SHORTEST), elsewhere[SHORTEST];

    CHECK(EVP_CIPHER_CTX_ctrl(ctx, EVP_CTRL_AEAD_TLS1_AAD, 13, header) <= 0);
    header[12] = SHORTEST;
    CHECK(EVP_CIPHER_CTX_ctrl(ctx, EVP_CTRL_AEAD_TLS1_AAD, 12, header) <= 0);
    CHECK(EVP_CIPHER_CTX_ctrl(ctx, EVP_CTRL_AEAD_TLS1_AAD, 13, header) == 16 &&
          EVP_Cipher(ctx, record, record, SHORTEST - 1) < 0);
    CHECK(EVP_CIPHER_CTX_ctrl(ctx, EVP_CTRL_AEAD_TLS1_AAD, 13, header) == 16 &&
          EVP_Cipher(ctx, elsewhere, record, SHORTEST) < 0);
    free(record);
}

void records(void)
{
    EVP_CIPHER_CTX *seal = record_layer(engine, 1), *open = record_layer(engine, 0);
    EVP_CIPHER_CTX *host_seal = record_layer(NULL, 1), *host_open = record_layer(NULL, 0);

    refuse_malformed_records(open);
    for (int daemon_up = 1; daemon_up >= 0; daemon_up--) {
        for (uint8_t payload = 0; payload <= 120; payload += 60)
            CHECK(pass_record(seal, host_open, payload, false) && pass_record(host_seal, open, payload, false));
        if (daemon_up)
            ask("done aes 6");
        CHECK(!pass_record(host_seal, open, 50, true));
        ask("kill");
    }
    EVP_CIPHER_CTX_free(seal), EVP_CIPHER_CTX_free(open), EVP_CIPHER_CTX_free(host_seal),
        EVP_CIPHER_CTX_free(host_open);
}

static bool is_digest_of(EVP_MD_CTX *ctx, const EVP_MD *md, const uint8_t *input, size_t len)
{
    uint8_t got[EVP_MAX_MD_SIZE], want[EVP_MAX_MD_SIZE];
    unsigned size;
    CHECK(EVP_Digest(input, len, want, NULL, md, NULL));
    return EVP_DigestFinal_ex(ctx, got, &size) && memcmp(got, want, size) == 0;
}

static void compare_digest(const EVP_MD *md, size_t len)
{
    EVP_MD_CTX *ctx = EVP_MD_CTX_new(), *copy = EVP_MD_CTX_new();
    uint8_t *input = noise(len);

    CHECK(EVP_DigestInit_ex(ctx, md, engine) && EVP_DigestUpdate(ctx, input, len) &&
          EVP_DigestInit_ex(ctx, md, engine));
    for (size_t done = 0, piece; done < len; done += piece) {
        piece = 1 + below(len - done);
        CHECK(EVP_DigestUpdate(ctx, input + done, piece));
        CHECK(EVP_MD_CTX_copy_ex(copy, ctx) && is_digest_of(copy, md, input, done + piece));
    }
    CHECK(is_digest_of(ctx, md, input, len));
    EVP_MD_CTX_free(ctx), EVP_MD_CTX_free(copy), free(input);
}

void digests(void)
{
    const int *nids;
    int count = ENGINE_get_digests(engine)(engine, NULL, &nids, 0);

    CHECK(count == 6);
    for (int i = 0; i < count; i++) {
        compare_digest(EVP_get_digestbynid(nids[i]), 0);
        compare_digest(EVP_get_digestbynid(nids[i]), 1000);
        compare_digest(EVP_get_digestbynid(nids[i]), 200001);
    }
    ask("moved md5 sha1 sha224 sha256 sha384 sha512");
    ask("missed sha256 0");
    ask("status streams 0");
}

/* SoftHSM cannot save a digest's state. */
void uncopyable(void)
{
    EVP_MD_CTX *ctx = EVP_MD_CTX_new(), *copy = EVP_MD_CTX_new();
    uint8_t *input = noise(100000);

    CHECK(EVP_DigestInit_ex(ctx, EVP_sha256(), engine) && EVP_DigestUpdate(ctx, input, 100000));
    CHECK(EVP_MD_CTX_copy_ex(copy, ctx) && is_digest_of(copy, EVP_sha256(), input, 100000));
    CHECK(!is_digest_of(ctx, EVP_sha256(), input, 100000) && error_says("P11ACCEL_OFFLOAD"));
    EVP_MD_CTX_free(ctx), EVP_MD_CTX_free(copy), free(input);
}

/* A caller that misses a failed update must not get the digest of the rest. */
void digest_gap(void)
{
    EVP_MD_CTX *ctx = EVP_MD_CTX_new(), *copy = EVP_MD_CTX_new();
    uint8_t *input = noise(100000), output[EVP_MAX_MD_SIZE];

    CHECK(EVP_DigestInit_ex(ctx, EVP_sha256(), engine) && EVP_DigestUpdate(ctx, input, 10));
    ask("kill");
    CHECK(ENGINE_ctrl_cmd_string(engine, "fallback", "no", 0) && ENGINE_ctrl_cmd_string(engine, "timeout", "1ms", 0));
    CHECK(!EVP_DigestUpdate(ctx, input, 100000));
    CHECK(ENGINE_ctrl_cmd_string(engine, "timeout", "15s", 0));
    ask("start");
    CHECK(!EVP_DigestUpdate(ctx, input, 10) && !EVP_MD_CTX_copy_ex(copy, ctx));
    CHECK(!EVP_DigestFinal_ex(ctx, output, NULL) && error_says("start it again"));
    CHECK(EVP_DigestInit_ex(ctx, EVP_sha256(), engine) && is_digest_of(ctx, EVP_sha256(), input, 0));
    EVP_MD_CTX_free(ctx), EVP_MD_CTX_free(copy), free(input);
}

/* libcrypto cannot copy a key generator, and finds that out half way through copying the digest. */
void failed_copy(void)
{
    EVP_MD_CTX *ctx = EVP_MD_CTX_new(), *copy = EVP_MD_CTX_new();
    EVP_PKEY_CTX *generator = EVP_PKEY_CTX_new_from_name(NULL, "ED25519", NULL);
    const uint8_t input[] = "a message";

    CHECK(EVP_DigestInit_ex(ctx, EVP_sha256(), engine) && EVP_DigestUpdate(ctx, input, sizeof input));
    CHECK(EVP_PKEY_keygen_init(generator) == 1);
    EVP_MD_CTX_set_pkey_ctx(ctx, generator);
    CHECK(!EVP_MD_CTX_copy_ex(copy, ctx) && is_digest_of(ctx, EVP_sha256(), input, sizeof input));
    EVP_MD_CTX_free(ctx), EVP_MD_CTX_free(copy), EVP_PKEY_CTX_free(generator);
}

static void compare_hmac(const EVP_MD *md, size_t key_len, size_t len)
{
    uint8_t *key = noise(key_len), *input = noise(len), got[EVP_MAX_MD_SIZE], want[EVP_MAX_MD_SIZE];
    EVP_PKEY *pkey = EVP_PKEY_new_raw_private_key(EVP_PKEY_HMAC, NULL, key, key_len);
    EVP_MD_CTX *ctx = EVP_MD_CTX_new();
    size_t size = sizeof got;

    CHECK(pkey && strcmp(EVP_PKEY_get0_type_name(pkey), "HMAC") == 0 && EVP_DigestSignInit(ctx, NULL, md, NULL, pkey));
    CHECK(EVP_DigestSignUpdate(ctx, input, len / 3) && EVP_DigestSignUpdate(ctx, input + len / 3, len - len / 3));
    CHECK(EVP_DigestSignFinal(ctx, got, &size) && size == (size_t)EVP_MD_get_size(md));
    CHECK(memcmp(got, HMAC(md, key, (int)key_len, input, len, want, NULL), size) == 0);
    EVP_MD_CTX_free(ctx), EVP_PKEY_free(pkey), free(key), free(input);
}

static void refuse_hmac(const char *digest)
{
    EVP_PKEY *pkey = EVP_PKEY_new_raw_private_key(EVP_PKEY_HMAC, NULL, (const uint8_t *)"key", 3);
    EVP_MD_CTX *ctx = EVP_MD_CTX_new();

    CHECK(pkey && ctx && EVP_DigestSignInit_ex(ctx, NULL, digest, NULL, NULL, pkey, NULL) <= 0);
    ERR_clear_error();
    EVP_MD_CTX_free(ctx), EVP_PKEY_free(pkey);
}

void hmacs(void)
{
    const EVP_MD *const mds[] = {EVP_md5(),    EVP_sha1(),   EVP_sha224(),  EVP_sha256(),
                                 EVP_sha384(), EVP_sha512(), EVP_sha3_256()};

    CHECK(ENGINE_set_default_pkey_asn1_meths(engine));
    for (size_t i = 0; i < COUNT(mds); i++) {
        compare_hmac(mds[i], 0, 0);
        compare_hmac(mds[i], 20, 1000);
        compare_hmac(mds[i], 300, 200001);
    }
    refuse_hmac("nonsense");
    refuse_hmac(NULL);
    ask("moved md5hmac sha1hmac sha224hmac sha256hmac sha384hmac sha512hmac");
}

static void kill_daemon(void)
{
    ask("kill");
}

void bulk_outage(void)
{
    uint8_t first[32], second[32];

    CHECK(ENGINE_set_default_pkey_asn1_meths(engine) && RAND_set_rand_engine(engine));
    CHECK(RAND_bytes(first, 32) == 1);
    ask("done rng 1");
    compare_cipher(EVP_aes_128_cbc(), 70001, kill_daemon);
    ask("start");
    compare_cipher(EVP_aes_128_ctr(), 70001, kill_daemon);
    compare_digest(EVP_sha1(), 100);
    compare_digest(EVP_sha512(), 200001);
    compare_hmac(EVP_sha256(), 20, 100);
    compare_hmac(EVP_sha256(), 20, 200001);
    CHECK(RAND_bytes(second, 32) == 1 && memcmp(first, second, 32) != 0);
    ask("start");
    CHECK(RAND_bytes(first, 32) == 1);
    ask("missed rng 1");
    ask("missed sha256hmac 2");
}
