/*
 * RSA's EVP_PKEY_METHOD, which sees PSS and OAEP before OpenSSL pads them. A token
 * without raw RSA needs that, and so does a named key without the use `raw`.
 */
#include "keys.h"

typedef int init_fn(EVP_PKEY_CTX *ctx);
typedef int operation_fn(EVP_PKEY_CTX *ctx, uint8_t *output, size_t *output_len, const uint8_t *input, size_t len);

EVP_PKEY_METHOD *p11a_padded_method;

static struct {
    const EVP_PKEY_METHOD *method;
    init_fn *sign_init, *decrypt_init;
    operation_fn *sign, *decrypt;
    int (*control)(EVP_PKEY_CTX *ctx, int command, int number, void *pointer);
} host;

/* Returns the key if this is a real operation with that padding, on a key of ours. */
static RSA *our_key(EVP_PKEY_CTX *ctx, const uint8_t *output, int wanted)
{
    int padding = 0;
    if (!output || host.control(ctx, EVP_PKEY_CTRL_GET_RSA_PADDING, 0, &padding) <= 0 || padding != wanted)
        return NULL;
    RSA *rsa = (RSA *)EVP_PKEY_get0_RSA(EVP_PKEY_CTX_get0_pkey(ctx));
    return rsa && RSA_get_method(rsa) == p11a_rsa_method ? rsa : NULL;
}

static const EVP_MD *digest_of(EVP_PKEY_CTX *ctx, int command)
{
    const EVP_MD *digest = NULL;
    return host.control(ctx, command, 0, &digest) > 0 ? digest : NULL;
}

static enum p11a_hash hash_of(const EVP_MD *digest)
{
    return digest ? p11a_ossl_hash(EVP_MD_get_type(digest)) : P11A_HASH_NONE;
}

static int perform(operation_fn *on_host, EVP_PKEY_CTX *ctx, RSA *rsa, const struct p11a_request *request,
                   uint8_t *output, size_t *output_len)
{
    struct p11a_result result = {.output = output, .room = *output_len};
    struct p11a_error error;

    if (p11a_rsa_operate(rsa, request, &result, &error)) {
        *output_len = result.len;
        return 1;
    }
    if (error.code != P11A_ERR_USE_HOST)
        return 0;
    p11a_rsa_on_host = true;
    int status = on_host(ctx, output, output_len, request->input.data, request->input.len);
    p11a_rsa_on_host = false;
    return status;
}

/* Whatever is not done here reaches the RSA_METHOD instead. */
static int sign(EVP_PKEY_CTX *ctx, uint8_t *output, size_t *output_len, const uint8_t *input, size_t len)
{
    struct p11a_request request = {
        .algorithm = P11A_RSA, .verb = P11A_SIGN, .padding = P11A_PAD_PSS, .input = {input, len}};
    RSA *rsa = our_key(ctx, output, RSA_PKCS1_PSS_PADDING);
    int salt = 0;

    if (rsa && host.control(ctx, EVP_PKEY_CTRL_GET_RSA_PSS_SALTLEN, 0, &salt) > 0) {
        request.hash = hash_of(digest_of(ctx, EVP_PKEY_CTRL_GET_MD));
        request.mgf_hash = hash_of(digest_of(ctx, EVP_PKEY_CTRL_GET_RSA_MGF1_MD));
        request.size = salt == RSA_PSS_SALTLEN_DIGEST ? (int32_t)len : salt < 0 ? P11A_SALT_AUTO : salt;
    }
    if (!request.hash || !request.mgf_hash)
        return host.sign(ctx, output, output_len, input, len);
    return perform(host.sign, ctx, rsa, &request, output, output_len);
}

static int decrypt(EVP_PKEY_CTX *ctx, uint8_t *output, size_t *output_len, const uint8_t *input, size_t len)
{
    struct p11a_request request = {
        .algorithm = P11A_RSA, .verb = P11A_DECRYPT, .padding = P11A_PAD_OAEP, .input = {input, len}};
    RSA *rsa = our_key(ctx, output, RSA_PKCS1_OAEP_PADDING);
    if (rsa && p11a_rsa_unpads_on_host(rsa) && !p11a_daemon().no_raw_rsa)
        rsa = NULL;
    int label_len = rsa ? host.control(ctx, EVP_PKEY_CTRL_GET_RSA_OAEP_LABEL, 0, &request.extra.data) : -1;

    if (label_len >= 0) {
        request.hash = hash_of(digest_of(ctx, EVP_PKEY_CTRL_GET_RSA_OAEP_MD));
        request.mgf_hash = hash_of(digest_of(ctx, EVP_PKEY_CTRL_GET_RSA_MGF1_MD));
        request.extra.len = (size_t)label_len;
    }
    if (!request.hash || !request.mgf_hash)
        return host.decrypt(ctx, output, output_len, input, len);
    return perform(host.decrypt, ctx, rsa, &request, output, output_len);
}

EVP_PKEY_METHOD *p11a_padded_method_new(void)
{
    int flags;

    EVP_PKEY_meth_get0_info(NULL, &flags, host.method);
    EVP_PKEY_METHOD *method = EVP_PKEY_meth_new(EVP_PKEY_RSA, flags);
    if (method) {
        EVP_PKEY_meth_copy(method, host.method);
        EVP_PKEY_meth_set_sign(method, host.sign_init, sign);
        EVP_PKEY_meth_set_decrypt(method, host.decrypt_init, decrypt);
    }
    return method;
}

bool p11a_padded_setup(void)
{
    host.method = EVP_PKEY_meth_find(EVP_PKEY_RSA);
    if (!host.method)
        return false;
    EVP_PKEY_meth_get_sign(host.method, &host.sign_init, &host.sign);
    EVP_PKEY_meth_get_decrypt(host.method, &host.decrypt_init, &host.decrypt);
    EVP_PKEY_meth_get_ctrl(host.method, &host.control, NULL);
    return (p11a_padded_method = p11a_padded_method_new()) != NULL;
}
