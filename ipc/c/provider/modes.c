/* ECB, CBC, CTR and RC4: buffering, padding and TLS records here, and the cipher itself in the daemon. */
#include <openssl/err.h>
#include <openssl/prov_ssl.h>
#include <openssl/rand.h>
#include <string.h>

#include "cipher.h"
#include "operations.h"
#include "ossl/bulk.h"

struct mode {
    const struct p11a_algorithm_info *info;
    struct p11a_cipher state;
    bool keyed;
    size_t key_len, padding;
    uint8_t first_iv[P11A_MAX_BLOCK];
    uint8_t held[P11A_MAX_BLOCK]; /* a partial block, or the last one, which may be padding */
    size_t held_len;

    /* libssl sets the version, and each update is then one record. */
    size_t tls_version, mac_size;
    uint8_t mac[P11A_MAX_DIGEST];

    /* RC4's state cannot be carried here, so it stays wherever the first update ran. */
    uint8_t rc4_key[P11A_MAX_RC4_KEY];
    struct p11a_stream *stream;
    EVP_CIPHER_CTX *host;
};

static struct mode *new_mode(enum p11a_algorithm algorithm)
{
    struct mode *m = OPENSSL_zalloc(sizeof *m);

    if (m == NULL)
        return NULL;
    m->info = p11a_algorithm_info(algorithm);
    m->state.algorithm = algorithm;
    m->key_len = p11a_cipher_key_size(m->info);
    m->padding = 1;
    return m;
}

static void end_stream(struct mode *m)
{
    p11a_stream_free(m->stream);
    EVP_CIPHER_CTX_free(m->host);
    m->stream = NULL;
    m->host = NULL;
}

static void free_mode(struct mode *m)
{
    if (m != NULL)
        end_stream(m);
    OPENSSL_clear_free(m, sizeof *m);
}

static struct mode *copy_mode(struct mode *m)
{
    struct p11a_error error;
    struct mode *copy = OPENSSL_memdup(m, sizeof *m);
    bool ok = true;

    if (copy == NULL)
        return NULL;
    copy->stream = NULL;
    copy->host = NULL;
    if (m->stream != NULL)
        ok = p11a_stream_copy(m->stream, &copy->stream, &error) || p11a_raise_error(&error);
    if (m->host != NULL)
        ok = (copy->host = EVP_CIPHER_CTX_new()) != NULL && EVP_CIPHER_CTX_copy(copy->host, m->host);
    if (ok)
        return copy;
    free_mode(copy);
    return NULL;
}

/* Parameters */

/* A DES key has odd parity in each byte. */
static bool give_random_key(const struct mode *m, OSSL_PARAM params[])
{
    OSSL_PARAM *param = OSSL_PARAM_locate(params, OSSL_CIPHER_PARAM_RANDOM_KEY);

    if (param == NULL || !p11a_cipher_is_des(m->info))
        return true;

    uint8_t *key = param->data;
    /* EVP_CIPHER_CTX_rand_key gives no size. */
    if (key == NULL || (param->data_size != 0 && param->data_size < m->key_len) ||
        RAND_priv_bytes_ex(p11a_private_host()->library, key, m->key_len, 0) <= 0)
        return p11a_raise_reason(PROV_R_FAILED_TO_GENERATE_KEY);
    for (size_t i = 0; i < m->key_len; i++)
        key[i] ^= (uint8_t)!__builtin_parity(key[i]);
    return true;
}

static int get_params(struct mode *m, OSSL_PARAM params[])
{
    return give_random_key(m, params) && p11a_give_size(params, OSSL_CIPHER_PARAM_KEYLEN, m->key_len) &&
           p11a_give_size(params, OSSL_CIPHER_PARAM_IVLEN, m->info->iv_size) &&
           p11a_give_size(params, OSSL_CIPHER_PARAM_PADDING, m->padding) &&
           p11a_give_size(params, OSSL_CIPHER_PARAM_NUM, m->state.spent) &&
           p11a_give_bytes(params, OSSL_CIPHER_PARAM_IV, m->first_iv, m->info->iv_size) &&
           p11a_give_bytes(params, OSSL_CIPHER_PARAM_UPDATED_IV, m->state.iv, m->info->iv_size) &&
           p11a_give_bytes(params, OSSL_CIPHER_PARAM_TLS_MAC, m->mac, m->mac_size);
}

static bool takes_key(const struct mode *m, size_t len)
{
    if (m->state.algorithm == P11A_RC4 ? len > 0 && len <= P11A_MAX_RC4_KEY : len == m->info->key_size)
        return true;
    return p11a_raise_reason(PROV_R_INVALID_KEY_LENGTH);
}

static int set_params(struct mode *m, const OSSL_PARAM params[])
{
    size_t key_len = m->key_len, spent = m->state.spent, mac_size = m->mac_size;

    if (!p11a_take_size(params, OSSL_CIPHER_PARAM_PADDING, &m->padding) ||
        !p11a_take_size(params, OSSL_CIPHER_PARAM_TLS_VERSION, &m->tls_version) ||
        !p11a_take_size(params, OSSL_CIPHER_PARAM_TLS_MAC_SIZE, &mac_size) ||
        !p11a_take_size(params, OSSL_CIPHER_PARAM_NUM, &spent) ||
        !p11a_take_size(params, OSSL_CIPHER_PARAM_KEYLEN, &key_len) || !takes_key(m, key_len))
        return 0;
    if (spent >= P11A_MAX_BLOCK || mac_size > sizeof m->mac)
        return p11a_raise("%s's position or MAC size is out of range", m->info->name);
    m->keyed &= key_len == m->key_len;
    m->key_len = key_len;
    m->state.spent = (unsigned)spent;
    m->mac_size = mac_size;
    return 1;
}

static const OSSL_PARAM *gettable(struct mode *m, void *provider)
{
    static const OSSL_PARAM params[] = {
        OSSL_PARAM_size_t(OSSL_CIPHER_PARAM_KEYLEN, NULL),
        OSSL_PARAM_size_t(OSSL_CIPHER_PARAM_IVLEN, NULL),
        OSSL_PARAM_uint(OSSL_CIPHER_PARAM_PADDING, NULL),
        OSSL_PARAM_uint(OSSL_CIPHER_PARAM_NUM, NULL),
        OSSL_PARAM_octet_string(OSSL_CIPHER_PARAM_IV, NULL, 0),
        OSSL_PARAM_octet_string(OSSL_CIPHER_PARAM_UPDATED_IV, NULL, 0),
        OSSL_PARAM_octet_ptr(OSSL_CIPHER_PARAM_TLS_MAC, NULL, 0),
        OSSL_PARAM_END,
    };

    (void)m, (void)provider;
    return params;
}

static const OSSL_PARAM *rc4_settable(struct mode *m, void *provider)
{
    static const OSSL_PARAM params[] = {
        OSSL_PARAM_size_t(OSSL_CIPHER_PARAM_KEYLEN, NULL),
        OSSL_PARAM_uint(OSSL_CIPHER_PARAM_PADDING, NULL),
        OSSL_PARAM_uint(OSSL_CIPHER_PARAM_NUM, NULL),
        OSSL_PARAM_uint(OSSL_CIPHER_PARAM_TLS_VERSION, NULL),
        OSSL_PARAM_size_t(OSSL_CIPHER_PARAM_TLS_MAC_SIZE, NULL),
        OSSL_PARAM_END,
    };

    (void)m, (void)provider;
    return params;
}

/* The others have no choice of key length. */
static const OSSL_PARAM *settable(struct mode *m, void *provider)
{
    return rc4_settable(m, provider) + 1;
}

static bool init(struct mode *m, bool encrypt, struct p11a_bytes key, struct p11a_bytes iv, const OSSL_PARAM params[])
{
    size_t iv_size = m->info->iv_size;

    m->state.encrypt = encrypt;
    m->state.spent = 0;
    m->held_len = 0;
    if (iv.data != NULL && iv_size > 0) {
        if (iv.len != iv_size)
            return p11a_raise_reason(PROV_R_INVALID_IV_LENGTH);
        memmove(m->first_iv, iv.data, iv_size);
    }
    /* Without a new IV, CBC starts again and CTR carries on. */
    if (iv.data != NULL || m->info->mode == P11A_MODE_CBC)
        memcpy(m->state.iv, m->first_iv, iv_size);
    if (key.data != NULL) {
        if (!takes_key(m, key.len))
            return false;
        memcpy(m->state.algorithm == P11A_RC4 ? m->rc4_key : m->state.key, key.data, key.len);
        m->key_len = key.len;
        m->keyed = true;
        end_stream(m);
    }
    return set_params(m, params);
}

static int encrypt_init(struct mode *m, const uint8_t *key, size_t key_len, const uint8_t *iv, size_t iv_len,
                        const OSSL_PARAM params[])
{
    return init(m, true, (struct p11a_bytes){key, key_len}, (struct p11a_bytes){iv, iv_len}, params);
}

static int decrypt_init(struct mode *m, const uint8_t *key, size_t key_len, const uint8_t *iv, size_t iv_len,
                        const OSSL_PARAM params[])
{
    return init(m, false, (struct p11a_bytes){key, key_len}, (struct p11a_bytes){iv, iv_len}, params);
}

/* The cipher itself */

/* Leaves the state as the daemon would have, so that the next update can go back there. */
static bool transform_on_host(struct p11a_cipher *state, struct p11a_bytes input, uint8_t *output)
{
    const struct p11a_algorithm_info *info = p11a_algorithm_info(state->algorithm);
    size_t tail = info->mode == P11A_MODE_CTR ? input.len % P11A_MAX_BLOCK : 0, whole = input.len - tail;
    EVP_CIPHER_CTX *host = p11a_host_cipher(state->algorithm, state->encrypt);
    bool ok = host != NULL && EVP_CipherInit_ex2(host, NULL, state->key, state->iv, -1, NULL) &&
              p11a_host_update(host, output, (struct p11a_bytes){input.data, whole});

    if (ok && tail > 0) {
        memset(state->keystream, 0, P11A_MAX_BLOCK);
        ok = p11a_host_update(host, state->keystream, (struct p11a_bytes){state->keystream, P11A_MAX_BLOCK});
        for (state->spent = 0; ok && state->spent < tail; state->spent++)
            output[whole + state->spent] = input.data[whole + state->spent] ^ state->keystream[state->spent];
    }
    if (ok && info->iv_size > 0) {
        /* OpenSSL 3.5 queues an error here even when it succeeds. */
        ERR_set_mark();
        ok = EVP_CIPHER_CTX_get_updated_iv(host, state->iv, info->iv_size);
        ERR_pop_to_mark();
    }
    EVP_CIPHER_CTX_free(host);
    return ok;
}

static bool transform_rc4(struct mode *m, struct p11a_bytes input, uint8_t *output)
{
    const struct p11a_bytes key = {m->rc4_key, m->key_len};
    struct p11a_error error;

    if (m->host == NULL) {
        if (p11a_rc4_update(&m->stream, m->state.encrypt, key, input, output, &error))
            return true;
        if (error.code != P11A_ERR_USE_HOST)
            return p11a_raise_error(&error);
        if ((m->host = p11a_host_cipher(P11A_RC4, true)) == NULL ||
            EVP_CIPHER_CTX_set_key_length(m->host, (int)key.len) <= 0 ||
            !EVP_CipherInit_ex2(m->host, NULL, key.data, NULL, -1, NULL)) {
            end_stream(m);
            return false;
        }
    }
    return p11a_host_update(m->host, output, input);
}

/* Whole blocks, with no buffering or padding. This is also EVP_Cipher. */
static int transform(struct mode *m, uint8_t *output, size_t *written, size_t room, const uint8_t *input, size_t len)
{
    struct p11a_error error;
    size_t done;

    if (!m->keyed)
        return p11a_raise_reason(PROV_R_NO_KEY_SET);
    if (room < len || (output == NULL && len > 0))
        return p11a_raise("%s needs room for %zu bytes", m->info->name, len);
    *written = len;
    if (len == 0)
        return 1;
    if (m->state.algorithm == P11A_RC4)
        return transform_rc4(m, (struct p11a_bytes){input, len}, output);

    bool ok = p11a_cipher_update(&m->state, (struct p11a_bytes){input, len}, output, &done, &error);
    if (!ok && error.code == P11A_ERR_USE_HOST)
        return transform_on_host(&m->state, (struct p11a_bytes){input + done, len - done}, output + done);
    return ok || p11a_raise_error(&error);
}

/* Updates */

static bool update_record(struct mode *m, uint8_t *record, size_t *written, size_t room, size_t len)
{
    size_t block = m->info->block_size;
    bool padded = block > 1;

    if (m->state.encrypt) {
        size_t padding = padded ? block - len % block : 0;

        if (room < len + padding)
            return p11a_raise("the TLS record has no room for its padding");
        memset(record + len, (int)padding - 1, padding);
        return transform(m, record, written, room, record, len + padding);
    }

    /* After TLS 1.0 the first block is the IV. libssl steps over it, but we must not count it. */
    size_t skip = padded && m->tls_version != TLS1_VERSION ? block : 0;
    if (len < skip)
        return p11a_raise("the TLS record is too short");
    if (!transform(m, record, written, room, record, len))
        return false;
    *written -= skip;
    return p11a_cbc_record_strip(record + skip, written, padded, m->mac, m->mac_size);
}

static bool update_blocks(struct mode *m, uint8_t *output, size_t *written, size_t room, const uint8_t *input, size_t len)
{
    size_t block = m->info->block_size, total = m->held_len + len, keep = total % block;
    uint8_t tail[P11A_MAX_BLOCK];

    if (keep == 0 && !m->state.encrypt && m->padding)
        keep = block;
    if (total == keep) {
        memcpy(m->held + m->held_len, input, len);
        m->held_len = total;
        return true;
    }
    if (room < total - keep || output == NULL)
        return p11a_raise("%s needs room for %zu bytes", m->info->name, total - keep);

    memcpy(tail, input + len - keep, keep);
    if (m->held_len > 0) {
        /* A copy costs less than a second request. */
        memmove(output + m->held_len, input, len - keep);
        input = memcpy(output, m->held, m->held_len);
    }
    memcpy(m->held, tail, keep);
    m->held_len = keep;
    OPENSSL_cleanse(tail, sizeof tail);
    return transform(m, output, written, room, input, total - keep);
}

static int update(struct mode *m, uint8_t *output, size_t *written, size_t room, const uint8_t *input, size_t len)
{
    *written = 0;
    if (m->tls_version != 0) {
        if (output != input || input == NULL || m->tls_version == SSL3_VERSION)
            return p11a_raise("%s takes only TLS and DTLS records, in place", m->info->name);
        return update_record(m, output, written, room, len);
    }
    if (len == 0 || m->info->block_size == 1)
        return transform(m, output, written, room, input, len);
    return update_blocks(m, output, written, room, input, len);
}

static bool unpad(struct mode *m, uint8_t *output, size_t *written, size_t room)
{
    size_t block = m->info->block_size, padding = m->held[block - 1];
    unsigned bad = padding - 1 >= block;

    for (size_t i = 0; i < block; i++)
        bad |= (i < padding) & (m->held[block - 1 - i] != padding);
    if (bad)
        return p11a_raise_reason(PROV_R_BAD_DECRYPT);
    if (room < block - padding)
        return p11a_raise("%s needs room for %zu bytes", m->info->name, block - padding);
    *written = block - padding;
    memcpy(output, m->held, *written);
    return true;
}

static int final(struct mode *m, uint8_t *output, size_t *written, size_t room)
{
    size_t block = m->info->block_size, len = m->held_len;

    *written = m->held_len = 0;
    if (block == 1 || (!m->padding && len == 0))
        return transform(m, output, written, room, m->held, 0);
    if (m->padding && m->state.encrypt)
        memset(m->held + len, (int)(block - len), block - len);
    else if (len != block)
        return p11a_raise_reason(PROV_R_WRONG_FINAL_BLOCK_LENGTH);
    if (m->state.encrypt || !m->padding)
        return transform(m, output, written, room, m->held, block);
    return transform(m, m->held, &len, block, m->held, block) && unpad(m, output, written, room);
}

#define MODE(NAME)                                                                                              \
    P11A_CIPHER(NAME, mode, P11A_FUNCTION(CIPHER_DUPCTX, copy_mode), P11A_FUNCTION(CIPHER_FREECTX, free_mode), \
                P11A_FUNCTION(CIPHER_ENCRYPT_INIT, encrypt_init), P11A_FUNCTION(CIPHER_DECRYPT_INIT, decrypt_init), \
                P11A_FUNCTION(CIPHER_UPDATE, update), P11A_FUNCTION(CIPHER_FINAL, final),                       \
                P11A_FUNCTION(CIPHER_CIPHER, transform), P11A_FUNCTION(CIPHER_GET_CTX_PARAMS, get_params),      \
                P11A_FUNCTION(CIPHER_GETTABLE_CTX_PARAMS, gettable), P11A_FUNCTION(CIPHER_SET_CTX_PARAMS, set_params), \
                P11A_FUNCTION(CIPHER_SETTABLE_CTX_PARAMS, P11A_##NAME == P11A_RC4 ? rc4_settable : settable))
#define EACH_MODE(X) P11A_EACH_MODE_ECB(X) P11A_EACH_MODE_CBC(X) P11A_EACH_MODE_CTR(X) X(RC4)

EACH_MODE(MODE)
const OSSL_DISPATCH *const p11a_mode_functions[P11A_ALGORITHM_END] = {EACH_MODE(P11A_BY_ALGORITHM)};
