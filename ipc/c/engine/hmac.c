/*
 * HMAC for callers that make an EVP_PKEY_HMAC key by number, as `openssl dgst -hmac`
 * does. libssl asks by name and so keeps the host's HMAC, which alone can check
 * a CBC record in constant time; the digests under that one are still offloaded.
 */
#include "engine.h"

#include <openssl/hmac.h>
#include <string.h>

/* Once input has begun, exactly one of remote and host is set. */
struct state {
    const EVP_MD *digest;
    struct p11a_digest *remote;
    HMAC_CTX *host;
};

EVP_PKEY_METHOD *p11a_hmac_method;

/*
 * The key type is registered under a name that libssl does not ask for. Programs
 * print a key's type, so each key is moved to a second type called HMAC as it is made.
 */
static EVP_PKEY_ASN1_METHOD *renamed_type;
static _Thread_local bool renaming;

EVP_PKEY_ASN1_METHOD *p11a_hmac_key_method(EVP_PKEY_ASN1_METHOD *registered)
{
    return renaming ? renamed_type : registered;
}

static struct p11a_bytes secret_of(const EVP_PKEY *pkey)
{
    const ASN1_OCTET_STRING *secret = EVP_PKEY_get0(pkey);
    if (!secret)
        return (struct p11a_bytes){0};
    return (struct p11a_bytes){ASN1_STRING_get0_data(secret), (size_t)ASN1_STRING_length(secret)};
}

static int set_secret(EVP_PKEY *pkey, const uint8_t *bytes, size_t len)
{
    ASN1_OCTET_STRING *secret = len <= INT_MAX ? ASN1_OCTET_STRING_new() : NULL;

    /* libcrypto looks a type up again only if the key has had another in between. */
    renaming = true;
    bool assigned = secret && ASN1_OCTET_STRING_set(secret, bytes, (int)len) &&
                    EVP_PKEY_set_type(pkey, EVP_PKEY_X25519) && EVP_PKEY_assign(pkey, EVP_PKEY_HMAC, secret);
    renaming = false;
    if (!assigned)
        ASN1_STRING_clear_free(secret);
    return assigned;
}

static int get_secret(const EVP_PKEY *pkey, uint8_t *bytes, size_t *len)
{
    struct p11a_bytes secret = secret_of(pkey);
    if (!secret.data || (bytes && *len < secret.len))
        return 0;
    if (bytes)
        memcpy(bytes, secret.data, secret.len);
    *len = secret.len;
    return 1;
}

static void free_secret(EVP_PKEY *pkey)
{
    ASN1_STRING_clear_free(EVP_PKEY_get0(pkey));
}

static int largest_output(const EVP_PKEY *pkey)
{
    (void)pkey;
    return EVP_MAX_MD_SIZE;
}

/* Like OpenSSL's, it has no default digest, which libcrypto would also put in place of a name that it does not know. */
static EVP_PKEY_ASN1_METHOD *new_key_type(const char *name)
{
    EVP_PKEY_ASN1_METHOD *method = EVP_PKEY_asn1_new(EVP_PKEY_HMAC, 0, name, "p11accel HMAC key");
    if (method) {
        EVP_PKEY_asn1_set_public(method, NULL, NULL, NULL, NULL, largest_output, NULL);
        EVP_PKEY_asn1_set_set_priv_key(method, set_secret);
        EVP_PKEY_asn1_set_get_priv_key(method, get_secret);
        EVP_PKEY_asn1_set_free(method, free_secret);
    }
    return method;
}

EVP_PKEY_ASN1_METHOD *p11a_hmac_key_method_new(void)
{
    return new_key_type("p11accel-HMAC");
}

static int init(EVP_PKEY_CTX *ctx)
{
    struct state *s = OPENSSL_zalloc(sizeof *s);
    EVP_PKEY_CTX_set_data(ctx, s);
    return s != NULL;
}

static void reset(struct state *s)
{
    p11a_digest_free(s->remote);
    HMAC_CTX_free(s->host);
    *s = (struct state){.digest = s->digest};
}

static void clean_up(EVP_PKEY_CTX *ctx)
{
    struct state *s = EVP_PKEY_CTX_get_data(ctx);
    if (s)
        reset(s);
    OPENSSL_free(s);
    EVP_PKEY_CTX_set_data(ctx, NULL);
}

static int copy(EVP_PKEY_CTX *to, const EVP_PKEY_CTX *from)
{
    const struct state *original = EVP_PKEY_CTX_get_data(from);
    struct p11a_error error;

    if (!init(to))
        return 0;
    struct state *made = EVP_PKEY_CTX_get_data(to);
    made->digest = original->digest;
    bool copied = original->remote
                      ? p11a_digest_copy(original->remote, &made->remote, &error) || p11a_raise(&error)
                      : !original->host || ((made->host = HMAC_CTX_new()) && HMAC_CTX_copy(made->host, original->host));
    if (!copied)
        clean_up(to);
    return copied;
}

static bool move_to_host(EVP_PKEY_CTX *ctx)
{
    struct state *s = EVP_PKEY_CTX_get_data(ctx);
    const struct p11a_bytes secret = secret_of(EVP_PKEY_CTX_get0_pkey(ctx));
    const struct p11a_bytes held = s->remote ? p11a_digest_held(s->remote) : (struct p11a_bytes){0};

    s->host = HMAC_CTX_new();
    bool moved = s->host && HMAC_Init_ex(s->host, secret.data, (int)secret.len, s->digest, NULL) &&
                 HMAC_Update(s->host, held.data, held.len);
    p11a_digest_free(s->remote);
    s->remote = NULL;
    return moved;
}

static bool begin(EVP_PKEY_CTX *ctx)
{
    struct state *s = EVP_PKEY_CTX_get_data(ctx);
    const struct p11a_bytes secret = secret_of(EVP_PKEY_CTX_get0_pkey(ctx));

    reset(s);
    if (!s->digest || !secret.data)
        return false;
    enum p11a_algorithm algorithm = p11a_hashes[p11a_ossl_hash(EVP_MD_get_type(s->digest))].hmac;
    if (!p11a_ossl_offloads(algorithm, P11A_DIGEST))
        return move_to_host(ctx);
    s->remote = p11a_digest_new(algorithm, secret);
    return s->remote || p11a_raise_no_memory();
}

static int update(EVP_MD_CTX *md_ctx, const void *data, size_t len)
{
    EVP_PKEY_CTX *ctx = EVP_MD_CTX_get_pkey_ctx(md_ctx);
    struct state *s = EVP_PKEY_CTX_get_data(ctx);
    struct p11a_error error;

    if (s->remote) {
        if (p11a_digest_update(s->remote, (struct p11a_bytes){data, len}, &error))
            return 1;
        if (error.code != P11A_ERR_USE_HOST)
            return p11a_raise(&error);
        if (!move_to_host(ctx))
            return 0;
    }
    return s->host && HMAC_Update(s->host, data, len);
}

static int divert_input(EVP_PKEY_CTX *ctx, EVP_MD_CTX *md_ctx)
{
    (void)ctx;
    EVP_MD_CTX_set_flags(md_ctx, EVP_MD_CTX_FLAG_NO_INIT);
    EVP_MD_CTX_set_update_fn(md_ctx, update);
    return 1;
}

static int final(EVP_PKEY_CTX *ctx, uint8_t *output, size_t *output_len, EVP_MD_CTX *md_ctx)
{
    struct state *s = EVP_PKEY_CTX_get_data(ctx);
    struct p11a_error error;

    (void)md_ctx;
    if (!s->digest || (output && *output_len < (size_t)EVP_MD_get_size(s->digest)))
        return 0;
    *output_len = (size_t)EVP_MD_get_size(s->digest);
    if (!output)
        return 1;
    if (s->remote) {
        if (p11a_digest_final(s->remote, output, &error))
            return 1;
        if (error.code != P11A_ERR_USE_HOST)
            return p11a_raise(&error);
        if (!move_to_host(ctx))
            return 0;
    }
    return s->host && HMAC_Final(s->host, output, NULL);
}

static int control(EVP_PKEY_CTX *ctx, int command, int number, void *digest)
{
    struct state *s = EVP_PKEY_CTX_get_data(ctx);

    (void)number;
    if (command == EVP_PKEY_CTRL_DIGESTINIT)
        return begin(ctx);
    if (command != EVP_PKEY_CTRL_MD)
        return -2;
    s->digest = digest;
    return 1;
}

bool p11a_hmac_setup(void)
{
    EVP_PKEY_METHOD *method = p11a_hmac_method = EVP_PKEY_meth_new(EVP_PKEY_HMAC, 0);
    if (method) {
        EVP_PKEY_meth_set_init(method, init);
        EVP_PKEY_meth_set_copy(method, copy);
        EVP_PKEY_meth_set_cleanup(method, clean_up);
        EVP_PKEY_meth_set_signctx(method, divert_input, final);
        EVP_PKEY_meth_set_ctrl(method, control, NULL);
    }
    renamed_type = new_key_type("HMAC");
    return method && renamed_type;
}
