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

static EVP_MD *digests[P11A_ALGORITHM_END];

static bool host_init(struct state *s)
{
    switch (s->algorithm) {
    case P11A_MD5:
        return MD5_Init(&s->host.md5);
    case P11A_SHA1:
        return SHA1_Init(&s->host.sha1);
    case P11A_SHA224:
        return SHA224_Init(&s->host.sha256);
    case P11A_SHA256:
        return SHA256_Init(&s->host.sha256);
    case P11A_SHA384:
        return SHA384_Init(&s->host.sha512);
    default:
        return SHA512_Init(&s->host.sha512);
    }
}

static bool host_update(struct state *s, struct p11a_bytes input)
{
    if (s->algorithm == P11A_MD5)
        return MD5_Update(&s->host.md5, input.data, input.len);
    if (s->algorithm == P11A_SHA1)
        return SHA1_Update(&s->host.sha1, input.data, input.len);
    if (s->algorithm <= P11A_SHA256)
        return SHA256_Update(&s->host.sha256, input.data, input.len);
    return SHA512_Update(&s->host.sha512, input.data, input.len);
}

static bool host_final(struct state *s, uint8_t *output)
{
    if (s->algorithm == P11A_MD5)
        return MD5_Final(output, &s->host.md5);
    if (s->algorithm == P11A_SHA1)
        return SHA1_Final(output, &s->host.sha1);
    return s->algorithm <= P11A_SHA256 ? SHA256_Final(output, &s->host.sha256) : SHA512_Final(output, &s->host.sha512);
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
    if (!p11a_ossl_offloads(s->algorithm, P11A_DIGEST))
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
    const EVP_MD *const built_in[] = {EVP_md5(), EVP_sha1(), EVP_sha224(), EVP_sha256(), EVP_sha384(), EVP_sha512()};

    for (size_t i = 0; i < sizeof built_in / sizeof *built_in; i++) {
        const EVP_MD *host = built_in[i];
        EVP_MD *ours = EVP_MD_meth_new(EVP_MD_get_type(host), EVP_MD_get_pkey_type(host));
        digests[p11a_algorithm_of(EVP_MD_get_type(host))] = ours;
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
