/*
 * The message itself is sent if it fits, since every provider takes that. For a
 * longer one ML-DSA sends mu, the hash that FIPS 204 signs, which only some take.
 */
#include "whole.h"

#include <strings.h>

#include "client/buffer.h"

struct p11a_whole {
    const struct p11a_host *host;
    struct p11a_pkey *key;
    const struct p11a_algorithm_info *algorithm;

    uint8_t context[UINT8_MAX];
    size_t context_len;
    int deterministic, encodes, is_mu; /* as OpenSSL's parameters have them */
    bool has_entropy, is_variant;

    struct p11a_buffer gathered;
    EVP_MD_CTX *mu; /* takes over from gathered */
};

struct p11a_whole *p11a_whole_new(const struct p11a_host *host, struct p11a_pkey *key)
{
    const struct p11a_whole state = {
        .host = host, .key = key, .algorithm = &p11a_algorithms[key->kind->algorithm], .encodes = 1};

    return OPENSSL_memdup(&state, sizeof state);
}

struct p11a_whole *p11a_whole_copy(const struct p11a_whole *original)
{
    struct p11a_whole *w = OPENSSL_memdup(original, sizeof *original);

    if (w == NULL)
        return NULL;
    w->gathered = (struct p11a_buffer){.failed = original->gathered.failed};
    w->mu = NULL;
    p11a_buffer_append(&w->gathered, p11a_buffer_bytes(&original->gathered));
    if (!w->gathered.failed &&
        (original->mu == NULL || ((w->mu = EVP_MD_CTX_new()) != NULL && EVP_MD_CTX_copy_ex(w->mu, original->mu))))
        return w;
    p11a_whole_free(w);
    return NULL;
}

static void drop_message(struct p11a_whole *w)
{
    p11a_buffer_free(&w->gathered);
    EVP_MD_CTX_free(w->mu);
    w->mu = NULL;
}

void p11a_whole_free(struct p11a_whole *w)
{
    if (w != NULL)
        drop_message(w);
    OPENSSL_free(w);
}

void p11a_whole_restart(struct p11a_whole *w)
{
    drop_message(w);
    w->is_mu = 0;
}

static bool take_int(const OSSL_PARAM params[], const char *name, int *value)
{
    const OSSL_PARAM *param = OSSL_PARAM_locate_const(params, name);

    return param == NULL || OSSL_PARAM_get_int(param, value);
}

bool p11a_whole_set_params(struct p11a_whole *w, const OSSL_PARAM params[])
{
    const OSSL_PARAM *context = OSSL_PARAM_locate_const(params, OSSL_SIGNATURE_PARAM_CONTEXT_STRING);
    const char *instance = p11a_take_text(params, OSSL_SIGNATURE_PARAM_INSTANCE);
    void *kept = w->context;

    if (context != NULL && !OSSL_PARAM_get_octet_string(context, &kept, sizeof w->context, &w->context_len))
        return p11a_raise("a context has at most %zu bytes", sizeof w->context);
    if (!w->algorithm->takes_mu) {
        if (instance != NULL)
            w->is_variant = strcasecmp(instance, w->algorithm->name) != 0;
        return true;
    }
    w->has_entropy |= OSSL_PARAM_locate_const(params, OSSL_SIGNATURE_PARAM_TEST_ENTROPY) != NULL;
    return take_int(params, OSSL_SIGNATURE_PARAM_DETERMINISTIC, &w->deterministic) &&
           take_int(params, OSSL_SIGNATURE_PARAM_MESSAGE_ENCODING, &w->encodes) &&
           take_int(params, OSSL_SIGNATURE_PARAM_MU, &w->is_mu);
}

static bool absorb(struct p11a_whole *w, struct p11a_bytes part)
{
    return part.len == 0 || EVP_DigestUpdate(w->mu, part.data, part.len);
}

/* mu is H(H(public key) || 0 || the context's length || context || message). A program may encode the middle itself. */
static bool start_mu(struct p11a_whole *w)
{
    const uint8_t prefix[] = {0, (uint8_t)w->context_len};
    uint8_t key_hash[P11A_MU_SIZE];
    EVP_MD *shake = EVP_MD_fetch(w->host->library, "SHAKE256", NULL);
    bool ok = shake != NULL && (w->mu = EVP_MD_CTX_new()) != NULL && EVP_DigestInit_ex2(w->mu, shake, NULL) &&
              absorb(w, p11a_key_info(w->key->named)->key.public_parts[0]) &&
              EVP_DigestFinalXOF(w->mu, key_hash, sizeof key_hash) && EVP_DigestInit_ex2(w->mu, shake, NULL) &&
              absorb(w, (struct p11a_bytes){key_hash, sizeof key_hash}) &&
              (!w->encodes || (absorb(w, (struct p11a_bytes){prefix, sizeof prefix}) &&
                               absorb(w, (struct p11a_bytes){w->context, w->context_len}))) &&
              absorb(w, p11a_buffer_bytes(&w->gathered));

    EVP_MD_free(shake);
    p11a_buffer_free(&w->gathered);
    return ok;
}

static bool needs_mu(const struct p11a_whole *w, struct p11a_bytes part)
{
    return w->mu != NULL || (!w->encodes && !w->is_mu) || part.len > P11A_MAX_MESSAGE - w->gathered.len;
}

static bool add(struct p11a_whole *w, struct p11a_bytes part)
{
    if (!needs_mu(w, part)) {
        p11a_buffer_append(&w->gathered, part);
        return !w->gathered.failed || p11a_raise("out of memory");
    }
    if (w->is_mu)
        return p11a_raise("mu has %d bytes", P11A_MU_SIZE);
    if (!w->algorithm->takes_mu)
        return p11a_raise("a named %s key signs at most %d bytes: sign the message's digest, or use an ML-DSA key",
                          w->algorithm->name, P11A_MAX_MESSAGE);
    return (w->mu != NULL || start_mu(w)) && absorb(w, part);
}

bool p11a_whole_update(struct p11a_whole *w, struct p11a_bytes part)
{
    /* A message that has lost a part must never be signed. */
    if (w->gathered.failed)
        return p11a_raise("this message has failed or been signed: start another");
    w->gathered.failed = !add(w, part);
    return !w->gathered.failed;
}

/* A clause for what the program asks and the daemon does not do, or NULL. */
static const char *obstacle(const struct p11a_whole *w)
{
    if (w->is_variant || w->context_len > w->algorithm->max_context)
        return "the daemon makes only pure Ed25519 signatures, with no context";
    if (w->has_entropy)
        return "the daemon does not take a signature's randomness from its caller";
    return NULL;
}

/* Sets the request's input, which points into last, w or mu. */
static bool finish_message(struct p11a_whole *w, struct p11a_bytes last, uint8_t mu[P11A_MU_SIZE],
                           struct p11a_request *request)
{
    bool is_all = w->gathered.len == 0 && !w->gathered.failed && !needs_mu(w, last);

    if (!is_all && !p11a_whole_update(w, last))
        return false;
    if (w->mu != NULL)
        request->input = (struct p11a_bytes){mu, P11A_MU_SIZE};
    else
        request->input = is_all ? last : p11a_buffer_bytes(&w->gathered);
    if (w->mu != NULL || w->is_mu)
        request->hash = P11A_HASH_MU;
    else
        request->extra = (struct p11a_bytes){w->context, w->context_len};
    return w->mu == NULL || EVP_DigestFinalXOF(w->mu, mu, P11A_MU_SIZE);
}

bool p11a_whole_sign(struct p11a_whole *w, struct p11a_bytes last, uint8_t *signature, size_t *len, size_t room)
{
    struct p11a_request request = {
        .algorithm = w->key->kind->algorithm, .verb = P11A_SIGN, .size = w->deterministic == 1 ? P11A_DETERMINISTIC : 0};
    struct p11a_result result = {.output = signature, .room = room};
    struct p11a_error error;
    uint8_t mu[P11A_MU_SIZE];

    *len = w->algorithm->signature_size;
    if (signature == NULL)
        return true;
    if (room < *len)
        return p11a_raise_reason(PROV_R_OUTPUT_BUFFER_TOO_SMALL);
    if (obstacle(w) != NULL)
        return p11a_pkey_decline(w->key, P11A_SIGN, obstacle(w), &error) || p11a_raise_error(&error);

    bool came_in_parts = w->gathered.len > 0 || w->gathered.failed || w->mu != NULL;
    bool ok = finish_message(w, last, mu, &request) &&
              (p11a_pkey_operate(w->key, &request, &result, &error) || p11a_raise_error(&error));
    drop_message(w);
    w->gathered.failed = came_in_parts; /* or a second final call would sign an empty message */
    *len = result.len;
    return ok;
}
