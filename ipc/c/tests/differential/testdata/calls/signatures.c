/* Signing and verifying: every way to start, with copies, reuse, empty input and too little room. */
#include "calls.h"

#include <stdbool.h>

struct pair {
    const char *name;
    EVP_PKEY *key, *public;
};

/* settings is a list of names and values that ends in NULL. */
struct scheme {
    const char *name, *digest;
    bool random;
    const char *settings[7];
};

static const struct scheme rsa_schemes[] = {
    {"sha256", "SHA256", false, {NULL}},
    {"md4", "MD4", false, {NULL}},
    {"md5-sha1", "MD5-SHA1", false, {NULL}},
    {"x931", "SHA1", false, {"rsa_padding_mode", "x931"}},
    {"pss", "SHA256", true, {"rsa_padding_mode", "pss", "rsa_pss_saltlen", "digest", "rsa_mgf1_md", "sha1"}},
    {"pss unsalted", "SHA384", false, {"rsa_padding_mode", "pss", "rsa_pss_saltlen", "0"}},
    {"pss oversalted", "SHA256", false, {"rsa_padding_mode", "pss", "rsa_pss_saltlen", "999"}},
    {"shake", "SHAKE256", false, {NULL}},
    {NULL},
}, pss_schemes[] = {
    {"its own digest", NULL, true, {NULL}},
    {"refused settings", "SHA256", true, {"rsa_padding_mode", "pkcs1", "rsa_pss_saltlen", "2"}},
    {"another digest", "SHA1", true, {NULL}},
    {NULL},
}, pair_schemes[] = {
    {"default digest", NULL, true, {NULL}},
    {"sha512", "SHA512", true, {NULL}},
    {"deterministic", "SHA256", OPENSSL_VERSION_NUMBER < 0x30200000, {"nonce-type", "1"}},
    {"no such digest", "nonsense", true, {NULL}},
    {NULL},
}, brief_schemes[] = {{"sha512", "SHA512", true, {NULL}}, {NULL}};

static void apply(EVP_PKEY_CTX *ctx, const struct scheme *scheme)
{
    unsigned one = 1;
    const OSSL_PARAM deterministic[] = {OSSL_PARAM_uint("nonce-type", &one), OSSL_PARAM_END};

    /* DSA takes this one during a message, but does not list it, so it cannot be given as text. */
    for (const char *const *setting = scheme->settings; *setting != NULL; setting += 2)
        note(setting[0], strcmp(setting[0], "nonce-type") == 0 ? EVP_PKEY_CTX_set_params(ctx, deterministic)
                                                               : EVP_PKEY_CTX_ctrl_str(ctx, setting[0], setting[1]));
}

static void note_signature(const char *what, int status, const struct scheme *scheme, struct bytes *signature)
{
    if (status <= 0)
        signature->len = 0;
    note_bytes(what, status, signature->data, scheme->random ? 0 : signature->len);
}

static void verify_message(const char *what, const struct pair *pair, const struct scheme *scheme,
                           const struct bytes *signature, size_t message_len)
{
    EVP_MD_CTX *ctx = EVP_MD_CTX_new();
    EVP_PKEY_CTX *inner;
    int status = EVP_DigestVerifyInit_ex(ctx, &inner, scheme->digest, NULL, NULL, pair->public, NULL);

    if (status > 0) {
        apply(inner, scheme);
        status = EVP_DigestVerify(ctx, signature->data, signature->len, sample, message_len);
    }
    note(what, status);
    EVP_MD_CTX_free(ctx);
}

static void finish(const char *what, EVP_MD_CTX *ctx, const struct pair *pair, const struct scheme *scheme,
                   size_t message_len)
{
    struct bytes signature = {.len = ROOM};

    note_signature(what, EVP_DigestSignFinal(ctx, signature.data, &signature.len), scheme, &signature);
    verify_message("it verifies", pair, scheme, &signature, message_len);
}

static void sign_messages(const struct pair *pair, const struct scheme *scheme)
{
    EVP_MD_CTX *ctx = EVP_MD_CTX_new(), *copy = EVP_MD_CTX_new();
    EVP_PKEY_CTX *inner;
    struct bytes signature = {.len = ROOM};
    size_t len = 0;

    topic("sign message %s %s", pair->name, scheme->name);
    if (note("init", EVP_DigestSignInit_ex(ctx, &inner, scheme->digest, NULL, NULL, pair->key, NULL)) > 0) {
        apply(inner, scheme);
        note_context(inner);
        note_names("digest's settable", EVP_MD_CTX_settable_params(ctx));
        note("change the digest", EVP_PKEY_CTX_set_signature_md(inner, EVP_sha3_224()));
        note("empty update", EVP_DigestSignUpdate(ctx, NULL, 0));
        note("update", EVP_DigestSignUpdate(ctx, sample, 100));
        note("copy", EVP_MD_CTX_copy_ex(copy, ctx));
        note("size", EVP_DigestSignFinal(ctx, NULL, &len) > 0 ? (long)len : -1);
        finish("final", ctx, pair, scheme, 100);
        note("update after final", EVP_DigestSignUpdate(ctx, sample + 100, 50));
        finish("second final", ctx, pair, scheme, 150);
        len = 8;
        note("too little room", EVP_DigestSignFinal(copy, signature.data, &len));
        finish("final of the copy", copy, pair, scheme, 100);

        note("start again", EVP_DigestSignInit_ex(ctx, &inner, NULL, NULL, NULL, NULL, NULL));
        apply(inner, scheme);
        note_signature("empty message", EVP_DigestSign(ctx, signature.data, &signature.len, NULL, 0), scheme, &signature);
        verify_message("it verifies", pair, scheme, &signature, 0);
        verify_message("another message", pair, scheme, &signature, 1);
        signature.len++;
        verify_message("long signature", pair, scheme, &signature, 0);
        signature.len = 0;
        verify_message("empty signature", pair, scheme, &signature, 0);
    }
    EVP_MD_CTX_free(ctx);
    EVP_MD_CTX_free(copy);
}

static void sign_digests(const struct pair *pair, const struct scheme *scheme, const EVP_MD *digest)
{
    const size_t lengths[] = {0, 20, 32, 100, 256, 300};
    EVP_PKEY_CTX *signer = EVP_PKEY_CTX_new(pair->key, NULL), *verifier = EVP_PKEY_CTX_new(pair->public, NULL);
    struct bytes signature = {.len = ROOM}, recovered;

    topic("sign digest %s %s", pair->name, scheme->name);
    note("before init", EVP_PKEY_sign(signer, signature.data, &signature.len, sample, 32));
    note("init", EVP_PKEY_sign_init(signer) > 0 && EVP_PKEY_verify_init(verifier) > 0);
    apply(signer, scheme);
    apply(verifier, scheme);
    if (digest != NULL)
        note("digest", EVP_PKEY_CTX_set_signature_md(signer, digest) > 0 && EVP_PKEY_CTX_set_signature_md(verifier, digest) > 0);

    EVP_PKEY_CTX *copy = EVP_PKEY_CTX_dup(signer);
    EVP_PKEY_CTX_free(signer);
    note_context(copy);
    for (size_t i = 0; i < COUNT(lengths); i++) {
        topic("sign digest %s %s, %zu bytes", pair->name, scheme->name, lengths[i]);
        signature.len = ROOM;
        note_signature("sign", EVP_PKEY_sign(copy, signature.data, &signature.len, sample, lengths[i]), scheme, &signature);
        note("verify", EVP_PKEY_verify(verifier, signature.data, signature.len, sample, lengths[i]));
        note("verify another", EVP_PKEY_verify(verifier, signature.data, signature.len, sample + 1, lengths[i]));
    }
    topic("sign digest %s %s", pair->name, scheme->name);
    signature.len = ROOM;
    note_signature("sign", EVP_PKEY_sign(copy, signature.data, &signature.len, sample, 32), scheme, &signature);
    if (note("recover init", EVP_PKEY_verify_recover_init(verifier)) > 0)
        NOTE_OUTPUT("recover", recovered,
                    EVP_PKEY_verify_recover(verifier, recovered.data, &recovered.len, signature.data, signature.len));
    EVP_PKEY_CTX_free(copy);
    EVP_PKEY_CTX_free(verifier);
}

#if OPENSSL_VERSION_NUMBER >= 0x30400000
static void sign_composite(const struct pair *pair, const char *name)
{
    const struct scheme scheme = {.random = !EVP_PKEY_is_a(pair->key, "RSA")};
    EVP_SIGNATURE *algorithm = EVP_SIGNATURE_fetch(NULL, name, NULL);
    EVP_PKEY_CTX *ctx = EVP_PKEY_CTX_new(pair->key, NULL), *verifier = EVP_PKEY_CTX_new(pair->public, NULL);
    struct bytes signature = {.len = ROOM}, other = {.len = ROOM};

    topic("composite %s %s", pair->name, name);
    note_names("algorithm's settable", EVP_SIGNATURE_settable_ctx_params(algorithm));
    if (note("init", EVP_PKEY_sign_message_init(ctx, algorithm, NULL)) > 0) {
        note_context(ctx);
        note("update", EVP_PKEY_sign_message_update(ctx, sample, 100));

        EVP_PKEY_CTX *copy = EVP_PKEY_CTX_dup(ctx);
        note_signature("final", EVP_PKEY_sign_message_final(ctx, signature.data, &signature.len), &scheme, &signature);
        note("update after final", EVP_PKEY_sign_message_update(ctx, sample, 1));
        note("second final", EVP_PKEY_sign_message_final(ctx, other.data, &other.len));
        other.len = ROOM;
        note_signature("one shot after update", EVP_PKEY_sign(copy, other.data, &other.len, sample + 100, 1), &scheme, &other);
        EVP_PKEY_CTX_free(copy);

        for (size_t len = 100; len <= 101; len++) {
            note("verify init", EVP_PKEY_verify_message_init(verifier, algorithm, NULL));
            note("set signature", EVP_PKEY_CTX_set_signature(verifier, signature.data, signature.len));
            note("verify update", EVP_PKEY_verify_message_update(verifier, sample, len));
            note("verify final", EVP_PKEY_verify_message_final(verifier));
            note("second verify final", EVP_PKEY_verify_message_final(verifier));
        }
        note("no signature set", EVP_PKEY_verify_message_init(verifier, algorithm, NULL) > 0 ? EVP_PKEY_verify_message_final(verifier) : -9);

        signature.len = ROOM;
        note("start again", EVP_PKEY_sign_message_init(ctx, algorithm, NULL));
        note_signature("empty message", EVP_PKEY_sign(ctx, signature.data, &signature.len, NULL, 0), &scheme, &signature);
        note("verify init", EVP_PKEY_verify_message_init(verifier, algorithm, NULL));
        note("verify in one shot", EVP_PKEY_verify(verifier, signature.data, signature.len, NULL, 0));
        note("second shot", EVP_PKEY_verify(verifier, signature.data, signature.len, NULL, 0));

        note("init for a digest", EVP_PKEY_sign_init_ex2(ctx, algorithm, NULL) > 0 && EVP_PKEY_verify_init_ex2(verifier, algorithm, NULL) > 0);
        for (size_t len = 31; len <= 32; len++) {
            signature.len = ROOM;
            note_signature("sign a digest", EVP_PKEY_sign(ctx, signature.data, &signature.len, sample, len), &scheme, &signature);
            note("verify a digest", EVP_PKEY_verify(verifier, signature.data, signature.len, sample, len));
        }
    }
    EVP_PKEY_CTX_free(ctx);
    EVP_PKEY_CTX_free(verifier);
    EVP_SIGNATURE_free(algorithm);
}
#endif

static void try_key(const char *name, const struct scheme *schemes, const char *composite)
{
    struct pair pair = {.name = name, .key = read_key(name)};
    bool random = !EVP_PKEY_is_a(pair.key, "RSA");

    pair.public = public_half(pair.key);
    for (const struct scheme *scheme = schemes; scheme->name != NULL; scheme++)
        sign_messages(&pair, scheme);
    sign_digests(&pair, &(struct scheme){.name = "no digest", .random = random}, NULL);
    sign_digests(&pair, &(struct scheme){.name = "sha256", .random = random}, EVP_sha256());
    if (!random)
        sign_digests(&pair, &(struct scheme){.name = "raw", .settings = {"rsa_padding_mode", "none"}}, NULL);
#if OPENSSL_VERSION_NUMBER >= 0x30400000
    sign_composite(&pair, composite);
    sign_composite(&pair, "RSA-SM3");
#endif
    (void)composite;
    EVP_PKEY_free(pair.key);
    EVP_PKEY_free(pair.public);
}

/* The program's policy decides which digests there are, whether it comes with the call or holds for all. */
static void try_policies(void)
{
    EVP_PKEY *key = read_key("rsa");
    const char *const queries[] = {"provider!=legacy", "fips=yes", "?provider=legacy", NULL};
    struct bytes signature;

    for (size_t i = 0; i < COUNT(queries); i++) {
        EVP_MD_CTX *ctx = EVP_MD_CTX_new();

        topic("policy %s", queries[i] != NULL ? queries[i] : "of the program");
        if (queries[i] == NULL)
            note("set", EVP_set_default_properties(NULL, "?p11accel.offload=yes,provider!=legacy"));
        if (note("init", EVP_DigestSignInit_ex(ctx, NULL, "MD4", NULL, queries[i], key, NULL)) > 0)
            NOTE_OUTPUT("sign", signature, EVP_DigestSign(ctx, signature.data, &signature.len, sample, 10));
        EVP_MD_CTX_free(ctx);
    }
    EVP_PKEY_free(key);
}

void try_signatures(void)
{
    try_key("rsa", rsa_schemes, "RSA-SHA256");
    try_key("rsa512", brief_schemes, "RSA-SHA256");
    try_key("pss", pss_schemes, "RSA-SHA256");
    try_key("p256", pair_schemes, "ECDSA-SHA256");
    try_key("explicit", brief_schemes, "ECDSA-SHA3-256");
    try_key("k1", brief_schemes, "ECDSA-SHA256");
    try_key("dsa", pair_schemes, "DSA-SHA256");
    try_policies();
}
