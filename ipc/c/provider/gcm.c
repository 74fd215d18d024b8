/*
 * AES-GCM, as ossl/gcm.h lays it out, with the record formats of TLS 1.2 and SSH.
 * The host's own GCM follows each message, ready to take over the data.
 */
#include <openssl/rand.h>
#include <string.h>

#include "cipher.h"
#include "operations.h"
#include "ossl/gcm.h"
#include "ossl/gcm_record.h"

enum { COUNTER = P11A_RECORD_NONCE }; /* the end of the IV, which TLS 1.2 sends with each record */

struct gcm {
    struct p11a_gcm message;
    EVP_CIPHER_CTX *host;
    bool keyed;
    /* A message begins at its first use, since the key and the IV may come in either order. */
    enum { IV_UNSET, IV_FRESH, IV_USED } iv_state;

    /* TLS 1.2 and SSH count their IVs. */
    bool counts;
    uint8_t next_iv[sizeof((struct p11a_gcm){0}).iv];
    struct p11a_gcm_record record;
};

static void free_gcm(struct gcm *g)
{
    if (g == NULL)
        return;
    p11a_gcm_wipe(&g->message);
    EVP_CIPHER_CTX_free(g->host);
    OPENSSL_clear_free(g, sizeof *g);
}

static struct gcm *new_gcm(enum p11a_algorithm algorithm)
{
    struct gcm *g = OPENSSL_zalloc(sizeof *g);

    if (g == NULL)
        return NULL;
    g->message.algorithm = algorithm;
    g->message.iv_len = p11a_algorithm_info(algorithm)->iv_size;
    if ((g->host = p11a_host_cipher(algorithm, true)) != NULL)
        return g;
    free_gcm(g);
    return NULL;
}

static struct gcm *copy_gcm(const struct gcm *g)
{
    struct gcm *copy = OPENSSL_memdup(g, sizeof *g);

    if (copy == NULL)
        return NULL;
    copy->host = EVP_CIPHER_CTX_new();
    if (p11a_gcm_detach(&copy->message) && copy->host != NULL && EVP_CIPHER_CTX_copy(copy->host, g->host))
        return copy;
    free_gcm(copy);
    return NULL;
}

static void set_iv(struct gcm *g, const uint8_t *iv)
{
    memmove(g->message.iv, iv, g->message.iv_len);
    g->message.phase = P11A_GCM_IDLE;
    g->iv_state = IV_FRESH;
}

static bool set_tag(struct gcm *g, const uint8_t *tag, size_t len)
{
    if (g->message.encrypt || len == 0 || len > P11A_MAX_TAG)
        return p11a_raise("GCM takes a tag of 1 to 16 bytes, and only to decrypt");
    memcpy(g->message.tag, tag, g->message.tag_len = len);
    return true;
}

/* Sets the next counted IV. A sender moves the count on; a receiver is told it. */
static bool set_counted_iv(struct gcm *g, struct p11a_bytes received)
{
    size_t len = g->message.iv_len;

    if (!g->counts || len < COUNTER || received.len > len)
        return p11a_raise("GCM's fixed IV is not set");
    if (received.data != NULL)
        memcpy(g->next_iv + len - received.len, received.data, received.len);
    set_iv(g, g->next_iv);
    for (size_t i = 1; received.data == NULL && i <= COUNTER && ++g->next_iv[len - i] == 0; i++)
        continue;
    return true;
}

/* Succeeds if a message is under way, or can begin. */
static bool ready(struct gcm *g)
{
    struct p11a_gcm *m = &g->message;

    /* OpenSSL makes up an IV for a sender that sets none. */
    if (g->iv_state == IV_UNSET && m->encrypt && m->iv_len >= 12 && RAND_bytes_ex(p11a_private_host()->library, m->iv, m->iv_len, 0) > 0)
        g->iv_state = IV_FRESH;
    if (g->iv_state == IV_FRESH && g->keyed) {
        const OSSL_PARAM params[] = {OSSL_PARAM_size_t(OSSL_CIPHER_PARAM_AEAD_IVLEN, &m->iv_len), OSSL_PARAM_END};

        g->iv_state = IV_USED;
        if (!EVP_CIPHER_CTX_set_params(g->host, params) || !EVP_CipherInit_ex2(g->host, NULL, NULL, m->iv, m->encrypt, NULL))
            return false;
        p11a_gcm_begin(m);
    }
    return m->phase != P11A_GCM_IDLE || p11a_raise("GCM needs a key, and a new IV for each message");
}

/* Brings the host to where the daemon had got. */
static bool catch_up(struct gcm *g)
{
    return p11a_host_update(g->host, g->message.sent.data, p11a_buffer_bytes(&g->message.sent));
}

/* With no output, the input is additional data. */
static bool feed(struct gcm *g, uint8_t *output, struct p11a_bytes input, bool whole)
{
    struct p11a_error error;

    if (!ready(g))
        return false;
    if (output == NULL)
        return p11a_gcm_add_extra(&g->message, input) ? p11a_host_update(g->host, NULL, input)
                                                      : p11a_raise("GCM's additional data must come first");
    bool ok = p11a_gcm_update(&g->message, input, output, whole, &error);
    if (!ok && error.code == P11A_ERR_USE_HOST)
        return catch_up(g) && p11a_host_update(g->host, output, input);
    return ok || p11a_raise_error(&error);
}

static bool final_on_host(struct gcm *g)
{
    struct p11a_gcm *m = &g->message;
    uint8_t nothing[1];
    int len;

    if (!m->encrypt)
        return m->tag_len > 0 && EVP_CIPHER_CTX_ctrl(g->host, EVP_CTRL_AEAD_SET_TAG, (int)m->tag_len, m->tag) > 0 &&
               EVP_CipherFinal_ex(g->host, nothing, &len);
    if (!EVP_CipherFinal_ex(g->host, nothing, &len) || EVP_CIPHER_CTX_ctrl(g->host, EVP_CTRL_AEAD_GET_TAG, P11A_MAX_TAG, m->tag) <= 0)
        return false;
    m->tag_len = P11A_MAX_TAG;
    return true;
}

static int final(struct gcm *g, uint8_t *output, size_t *written, size_t room)
{
    struct p11a_error error;

    (void)output, (void)room;
    *written = 0;
    if (!ready(g))
        return 0;
    bool ok = p11a_gcm_final(&g->message, &error);
    if (!ok && error.code == P11A_ERR_USE_HOST)
        return catch_up(g) && final_on_host(g);
    /* OpenSSL queues no error for a wrong tag. */
    return ok || (!p11a_is_rejection(&error) && p11a_raise_error(&error));
}

struct p11a_gcm_context {
    struct gcm *g;
};

static bool begin_sending(struct p11a_gcm_context *context, uint8_t nonce[P11A_RECORD_NONCE])
{
    const struct p11a_gcm *m = &context->g->message;

    if (!set_counted_iv(context->g, (struct p11a_bytes){0}))
        return false;
    memcpy(nonce, m->iv + m->iv_len - P11A_RECORD_NONCE, P11A_RECORD_NONCE);
    return true;
}

static bool begin_receiving(struct p11a_gcm_context *context, uint8_t nonce[P11A_RECORD_NONCE],
                            uint8_t tag[P11A_RECORD_TAG])
{
    return set_counted_iv(context->g, (struct p11a_bytes){nonce, P11A_RECORD_NONCE}) &&
           set_tag(context->g, tag, P11A_RECORD_TAG);
}

static bool transform(struct p11a_gcm_context *context, struct p11a_bytes header, uint8_t *payload, size_t len)
{
    struct gcm *g = context->g;

    return feed(g, NULL, header, true) && feed(g, payload, (struct p11a_bytes){payload, len}, true) &&
           final(g, NULL, &len, 0);
}

static bool get_tag(struct p11a_gcm_context *context, uint8_t tag[P11A_RECORD_TAG])
{
    memcpy(tag, context->g->message.tag, P11A_RECORD_TAG);
    return true;
}

static bool update_record(struct gcm *g, uint8_t *output, struct p11a_bytes input, size_t *written)
{
    static const struct p11a_gcm_steps steps = {begin_sending, begin_receiving, transform, get_tag};
    struct p11a_error error;

    if (!p11a_gcm_record_accept(&g->record, input, output, &error))
        return p11a_raise_error(&error);
    *written = input.len;
    return p11a_gcm_record_transform(&g->record, g->message.encrypt, output, written, &steps,
                                     &(struct p11a_gcm_context){g});
}

static int update(struct gcm *g, uint8_t *output, size_t *written, size_t room, const uint8_t *input, size_t len)
{
    *written = len;
    if (len == 0)
        return 1;
    if (input == NULL || (output != NULL && room < len))
        return p11a_raise("GCM needs input, and room for %zu bytes", len);
    if (g->record.expected)
        return update_record(g, output, (struct p11a_bytes){input, len}, written);
    return feed(g, output, (struct p11a_bytes){input, len}, false);
}

/* EVP_Cipher, which ends a message by giving no input. */
static int update_or_final(struct gcm *g, uint8_t *output, size_t *written, size_t room, const uint8_t *input, size_t len)
{
    return input != NULL ? update(g, output, written, room, input, len) : final(g, output, written, room);
}

/* Parameters */

static const OSSL_PARAM *find_bytes(const OSSL_PARAM params[], const char *name)
{
    const OSSL_PARAM *param = OSSL_PARAM_locate_const(params, name);

    return param != NULL && param->data_type == OSSL_PARAM_OCTET_STRING && param->data != NULL ? param : NULL;
}

static bool set_header(struct gcm *g, const uint8_t *header, size_t len)
{
    struct p11a_error error;

    return p11a_gcm_record_expect(&g->record, g->message.encrypt, (struct p11a_bytes){header, len}, &error) ||
           p11a_raise_error(&error);
}

/* A length of SIZE_MAX gives the whole IV. Otherwise a sender's count starts at random. */
static bool set_fixed_iv(struct gcm *g, const uint8_t *fixed, size_t len)
{
    if (len == SIZE_MAX)
        len = g->message.iv_len;
    else if (len < EVP_GCM_TLS_FIXED_IV_LEN || g->message.iv_len < COUNTER || len > g->message.iv_len - COUNTER)
        return p11a_raise("GCM does not take a fixed IV of %zu bytes", len);
    memcpy(g->next_iv, fixed, len);
    g->counts = !g->message.encrypt || len == g->message.iv_len || RAND_bytes_ex(p11a_private_host()->library, g->next_iv + len, g->message.iv_len - len, 0) > 0;
    if (g->counts)
        set_iv(g, g->next_iv);
    return g->counts;
}

static bool set_iv_len(struct gcm *g, size_t len)
{
    if (len == 0 || len > sizeof g->next_iv)
        return p11a_raise("GCM does not take an IV of %zu bytes", len);
    if (len != g->message.iv_len && g->iv_state != IV_UNSET) {
        g->iv_state = IV_USED;
        g->message.phase = P11A_GCM_IDLE;
    }
    g->message.iv_len = len;
    return true;
}

static int set_params(struct gcm *g, const OSSL_PARAM params[])
{
    const OSSL_PARAM *p;
    size_t iv_len = g->message.iv_len;

    return p11a_take_size(params, OSSL_CIPHER_PARAM_AEAD_IVLEN, &iv_len) && set_iv_len(g, iv_len) &&
           (!(p = find_bytes(params, OSSL_CIPHER_PARAM_AEAD_TAG)) || set_tag(g, p->data, p->data_size)) &&
           (!(p = find_bytes(params, OSSL_CIPHER_PARAM_AEAD_TLS1_AAD)) || set_header(g, p->data, p->data_size)) &&
           (!(p = find_bytes(params, OSSL_CIPHER_PARAM_AEAD_TLS1_IV_FIXED)) || set_fixed_iv(g, p->data, p->data_size)) &&
           (!(p = find_bytes(params, OSSL_CIPHER_PARAM_AEAD_TLS1_SET_IV_INV)) ||
            (!g->message.encrypt && set_counted_iv(g, (struct p11a_bytes){p->data, p->data_size})));
}

static int get_params(struct gcm *g, OSSL_PARAM params[])
{
    OSSL_PARAM *tag = OSSL_PARAM_locate(params, OSSL_CIPHER_PARAM_AEAD_TAG);
    OSSL_PARAM *next = OSSL_PARAM_locate(params, OSSL_CIPHER_PARAM_AEAD_TLS1_GET_IV_GEN);

    if (tag != NULL && (!g->message.encrypt || g->iv_state != IV_USED || tag->data_size == 0 || tag->data_size > g->message.tag_len))
        return p11a_raise("GCM has a tag of up to 16 bytes, once it has finished encrypting");
    if (next != NULL) {
        size_t len = next->data_size > 0 && next->data_size < g->message.iv_len ? next->data_size : g->message.iv_len;

        if (next->data == NULL || !set_counted_iv(g, (struct p11a_bytes){0}))
            return 0;
        memcpy(next->data, g->message.iv + g->message.iv_len - len, len);
    }
    if (g->iv_state == IV_UNSET && (OSSL_PARAM_locate(params, OSSL_CIPHER_PARAM_IV) || OSSL_PARAM_locate(params, OSSL_CIPHER_PARAM_UPDATED_IV)))
        return 0;
    return (tag == NULL || OSSL_PARAM_set_octet_string(tag, g->message.tag, tag->data_size)) &&
           p11a_give_size(params, OSSL_CIPHER_PARAM_KEYLEN, p11a_algorithm_info(g->message.algorithm)->key_size) &&
           p11a_give_size(params, OSSL_CIPHER_PARAM_IVLEN, g->message.iv_len) &&
           p11a_give_size(params, OSSL_CIPHER_PARAM_AEAD_TAGLEN, g->message.tag_len > 0 ? g->message.tag_len : P11A_MAX_TAG) &&
           p11a_give_size(params, OSSL_CIPHER_PARAM_AEAD_TLS1_AAD_PAD, P11A_RECORD_TAG) &&
           p11a_give_bytes(params, OSSL_CIPHER_PARAM_IV, g->message.iv, g->message.iv_len) &&
           p11a_give_bytes(params, OSSL_CIPHER_PARAM_UPDATED_IV, g->message.iv, g->message.iv_len);
}

/* The parameters are the default provider's, so its lists serve. */
#define HOST(name, ID) P11A_HOST(p11a_host_algorithm(OSSL_OP_CIPHER, "AES-128-GCM"), cipher_##name, CIPHER_##ID)

static const OSSL_PARAM *gettable(struct gcm *g, void *provider)
{
    (void)g, (void)provider;
    return HOST(gettable_ctx_params, GETTABLE_CTX_PARAMS)(NULL, p11a_private_host()->context);
}

static const OSSL_PARAM *settable(struct gcm *g, void *provider)
{
    (void)g, (void)provider;
    return HOST(settable_ctx_params, SETTABLE_CTX_PARAMS)(NULL, p11a_private_host()->context);
}

static bool init(struct gcm *g, bool encrypt, struct p11a_bytes key, struct p11a_bytes iv, const OSSL_PARAM params[])
{
    /* A message that has begun belongs to its key and direction. */
    if (key.data != NULL || encrypt != g->message.encrypt)
        g->message.phase = P11A_GCM_IDLE;
    if (encrypt != g->message.encrypt)
        g->message.tag_len = 0;
    g->message.encrypt = encrypt;
    if (key.data != NULL) {
        if (key.len != p11a_algorithm_info(g->message.algorithm)->key_size)
            return p11a_raise("%s does not take a key of %zu bytes", p11a_algorithm_info(g->message.algorithm)->name, key.len);
        memcpy(g->message.key, key.data, key.len);
        g->keyed = EVP_CipherInit_ex2(g->host, NULL, key.data, NULL, encrypt, NULL);
        if (!g->keyed)
            return false;
    }
    if (iv.data != NULL) {
        if (!set_iv_len(g, iv.len))
            return false;
        set_iv(g, iv.data);
    }
    return set_params(g, params);
}

static int encrypt_init(struct gcm *g, const uint8_t *key, size_t key_len, const uint8_t *iv, size_t iv_len,
                        const OSSL_PARAM params[])
{
    return init(g, true, (struct p11a_bytes){key, key_len}, (struct p11a_bytes){iv, iv_len}, params);
}

static int decrypt_init(struct gcm *g, const uint8_t *key, size_t key_len, const uint8_t *iv, size_t iv_len,
                        const OSSL_PARAM params[])
{
    return init(g, false, (struct p11a_bytes){key, key_len}, (struct p11a_bytes){iv, iv_len}, params);
}

#define GCM(NAME)                                                                                               \
    P11A_CIPHER(NAME, gcm, P11A_FUNCTION(CIPHER_DUPCTX, copy_gcm), P11A_FUNCTION(CIPHER_FREECTX, free_gcm), \
                P11A_FUNCTION(CIPHER_ENCRYPT_INIT, encrypt_init), P11A_FUNCTION(CIPHER_DECRYPT_INIT, decrypt_init), \
                P11A_FUNCTION(CIPHER_UPDATE, update), P11A_FUNCTION(CIPHER_FINAL, final),                       \
                P11A_FUNCTION(CIPHER_CIPHER, update_or_final), P11A_FUNCTION(CIPHER_GET_CTX_PARAMS, get_params), \
                P11A_FUNCTION(CIPHER_GETTABLE_CTX_PARAMS, gettable), P11A_FUNCTION(CIPHER_SET_CTX_PARAMS, set_params), \
                P11A_FUNCTION(CIPHER_SETTABLE_CTX_PARAMS, settable))

P11A_EACH_MODE_GCM(GCM)
const OSSL_DISPATCH *const p11a_gcm_functions[P11A_ALGORITHM_END] = {P11A_EACH_MODE_GCM(P11A_BY_ALGORITHM)};
