#include "engine.h"

#include <openssl/md5.h>
#include <openssl/sha.h>

/* The host's side uses the low-level functions, since EVP would come back to this ENGINE. */
struct state {
    enum p11a_algorithm algorithm;
    struct p11a_digest *remote; /* NULL while the host is doing it */
    /* libcrypto copies this struct bytewise, and may clean the copy up without having called copy. */
    const struct state *owner;
    union {
        MD5_CTX md5;
        SHA_CTX sha1;
        SHA256_CTX sha256;
        SHA512_CTX sha512;
    } host;
};

/* The digests that the ENGINE has: each one's name, the host's method, and its member of host. */
#define EACH_DIGEST(X)                                                            \
    X(MD5, EVP_md5, md5) X(SHA1, EVP_sha1, sha1) X(SHA224, EVP_sha224, sha256)    \
    X(SHA256, EVP_sha256, sha256) X(SHA384, EVP_sha384, sha512) X(SHA512, EVP_sha512, sha512)

static EVP_MD *digests[P11A_ALGORITHM_END];

static bool host_init(struct state *s)
{
    switch (s->algorithm) {
#define X(NAME, built_in, member) case P11A_##NAME: return NAME##_Init(&s->host.member);
        EACH_DIGEST(X)
#undef X
    default:
        return false;
    }
}

static bool host_update(struct state *s, struct p11a_bytes input)
{
    switch (s->algorithm) {
#define X(NAME, built_in, member) case P11A_##NAME: return NAME##_Update(&s->host.member, input.data, input.len);
        EACH_DIGEST(X)
#undef X
    default:
        return false;
    }
}

static bool host_final(struct state *s, uint8_t *output)
{
    switch (s->algorithm) {
#define X(NAME, built_in, member) case P11A_##NAME: return NAME##_Final(output, &s->host.member);
        EACH_DIGEST(X)
#undef X
    default:
        return false;
    }
}

/* A context that only carries an HMAC has no state of ours. */
static int clean_up(EVP_MD_CTX *ctx)
{
    struct state *s = EVP_MD_CTX_get0_md_data(ctx);
    if (s) {
        if (s->owner == s)
            p11a_digest_free(s->remote);
        s->remote = NULL;
    }
    return 1;
}

static int init(EVP_MD_CTX *ctx)
{
    struct state *s = EVP_MD_CTX_get0_md_data(ctx);

    clean_up(ctx);
    s->owner = s;
    s->algorithm = p11a_algorithm_of(EVP_MD_CTX_get_type(ctx));
    if (!p11a_ossl_offloads(s->algorithm, P11A_DIGEST) || p11a_ossl_stays_on_host(s->algorithm))
        return host_init(s);
    s->remote = p11a_digest_new(s->algorithm, (struct p11a_bytes){0});
    return s->remote || p11a_raise_no_memory();
}

static bool move_to_host(EVP_MD_CTX *ctx)
{
    struct state *s = EVP_MD_CTX_get0_md_data(ctx);
    return host_init(s) && host_update(s, p11a_digest_held(s->remote)) && clean_up(ctx);
}

static int update(EVP_MD_CTX *ctx, const void *data, size_t len)
{
    struct state *s = EVP_MD_CTX_get0_md_data(ctx);
    const struct p11a_bytes input = {data, len};
    struct p11a_error error;

    if (!s->remote)
        return host_update(s, input);
    bool ok = p11a_digest_update(s->remote, input, &error);
    if (!ok && error.code == P11A_ERR_USE_HOST)
        return move_to_host(ctx) && host_update(s, input);
    return ok || p11a_raise(&error);
}

static int final(EVP_MD_CTX *ctx, uint8_t *output)
{
    struct state *s = EVP_MD_CTX_get0_md_data(ctx);
    struct p11a_error error;

    if (!s->algorithm) /* libcrypto has wiped it after an earlier final, or it is a failed copy */
        return 0;
    if (!s->remote)
        return host_final(s, output);
    bool ok = p11a_digest_final(s->remote, output, &error);
    if (!ok && error.code == P11A_ERR_USE_HOST)
        return move_to_host(ctx) && host_final(s, output);
    return ok || p11a_raise(&error);
}

static int copy(EVP_MD_CTX *to, const EVP_MD_CTX *from)
{
    struct state *original = EVP_MD_CTX_get0_md_data(from), *made = EVP_MD_CTX_get0_md_data(to);
    struct p11a_error error;

    if (!original || !original->remote)
        return 1;
    made->owner = made;
    made->remote = NULL;
    if (p11a_digest_copy(original->remote, &made->remote, &error))
        return 1;
    made->algorithm = 0; /* so that it gives no result */
    return p11a_raise(&error);
}

bool p11a_digests_setup(void)
{
#define X(NAME, built_in, member) [P11A_##NAME] = built_in(),
    const EVP_MD *const hosts[P11A_ALGORITHM_END] = {EACH_DIGEST(X)};
#undef X

    for (enum p11a_algorithm algorithm = 0; algorithm < P11A_ALGORITHM_END; algorithm++) {
        const EVP_MD *host = hosts[algorithm];
        if (!host)
            continue;
        EVP_MD *ours = digests[algorithm] = EVP_MD_meth_new(EVP_MD_get_type(host), EVP_MD_get_pkey_type(host));
        p11a_set_nid(algorithm, EVP_MD_get_type(host));
        if (!ours || !EVP_MD_meth_set_result_size(ours, EVP_MD_get_size(host)) ||
            !EVP_MD_meth_set_input_blocksize(ours, EVP_MD_get_block_size(host)) ||
            !EVP_MD_meth_set_flags(ours, EVP_MD_get_flags(host)) ||
            !EVP_MD_meth_set_app_datasize(ours, sizeof(struct state)) || !EVP_MD_meth_set_init(ours, init) ||
            !EVP_MD_meth_set_update(ours, update) || !EVP_MD_meth_set_final(ours, final) ||
            !EVP_MD_meth_set_copy(ours, copy) || !EVP_MD_meth_set_cleanup(ours, clean_up))
            return false;
    }
    return true;
}

const EVP_MD *p11a_digest_method(int nid)
{
    return digests[p11a_algorithm_of(nid)];
}
