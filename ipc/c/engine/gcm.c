/* AES-GCM, as ossl/gcm.h describes. Like the host's, it refuses a malformed record without raising an error. */
#include "cipher.h"

#include <string.h>

static struct p11a_gcm_state *state_of(EVP_CIPHER_CTX *ctx)
{
    return &p11a_cipher_state(ctx)->gcm;
}

static int host_control(EVP_CIPHER_CTX *ctx, int command, int number, void *pointer)
{
    return EVP_CIPHER_meth_get_ctrl(p11a_host_cipher(ctx))(ctx, command, number, pointer);
}

static size_t iv_length(EVP_CIPHER_CTX *ctx)
{
    int len = 0;
    host_control(ctx, EVP_CTRL_GET_IVLEN, 0, &len);
    return (size_t)len;
}

/* Records part of an IV. One too long for this is never sent. */
static void note_iv(EVP_CIPHER_CTX *ctx, size_t offset, const uint8_t *part, size_t len)
{
    struct p11a_gcm *message = &state_of(ctx)->message;

    message->iv_len = iv_length(ctx);
    if (message->iv_len <= sizeof message->iv)
        memcpy(message->iv + offset, part, len);
}

static void begin(EVP_CIPHER_CTX *ctx)
{
    struct p11a_gcm_state *state = state_of(ctx);

    state->has_iv = true;
    state->message.algorithm = p11a_cipher_algorithm(ctx);
    state->message.encrypt = EVP_CIPHER_CTX_is_encrypting(ctx);
    if (state->keyed)
        p11a_gcm_begin(&state->message);
}

static int init(EVP_CIPHER_CTX *ctx, const uint8_t *key, const uint8_t *iv, int encrypt)
{
    struct p11a_gcm_state *state = state_of(ctx);

    if (key) {
        memcpy(state->message.key, key, (size_t)EVP_CIPHER_CTX_get_key_length(ctx));
        state->keyed = true;
    }
    if (iv)
        note_iv(ctx, 0, iv, iv_length(ctx));
    else if (key && state->has_iv && state->message.iv_len <= sizeof state->message.iv)
        iv = state->message.iv; /* the host may remember another */
    if (iv || (key && state->has_iv))
        begin(ctx);
    return p11a_host_init(ctx, key, iv, encrypt);
}

/* After a failure that leaves input to the host, runs it there. A bad tag raises nothing, as with the host's. */
static bool continue_on_host(EVP_CIPHER_CTX *ctx, const struct p11a_error *error, uint8_t *output,
                             struct p11a_bytes input)
{
    struct p11a_buffer *sent = &state_of(ctx)->message.sent;

    if (error->code != P11A_ERR_USE_HOST)
        return !p11a_is_rejection(error) && p11a_raise(error);
    return (!sent->len || p11a_host_update(ctx, sent->data, sent->data, sent->len) >= 0) &&
           p11a_host_update(ctx, output, input.data, input.len) >= 0;
}

static bool add_extra(EVP_CIPHER_CTX *ctx, struct p11a_bytes extra)
{
    return p11a_gcm_add_extra(&state_of(ctx)->message, extra) &&
           p11a_host_update(ctx, NULL, extra.data, extra.len) >= 0;
}

static bool add_data(EVP_CIPHER_CTX *ctx, uint8_t *output, struct p11a_bytes input, bool whole)
{
    struct p11a_error error;
    return p11a_gcm_update(&state_of(ctx)->message, input, output, whole, &error) ||
           continue_on_host(ctx, &error, output, input);
}

static bool end(EVP_CIPHER_CTX *ctx)
{
    struct p11a_gcm_state *state = state_of(ctx);
    struct p11a_error error;

    state->has_iv = false;
    state->message.encrypt = EVP_CIPHER_CTX_is_encrypting(ctx);
    return p11a_gcm_final(&state->message, &error) || continue_on_host(ctx, &error, NULL, (struct p11a_bytes){0});
}

static bool next_iv(EVP_CIPHER_CTX *ctx, int wanted, uint8_t *tail)
{
    struct p11a_gcm *message = &state_of(ctx)->message;
    size_t len = iv_length(ctx), tail_len = wanted > 0 && (size_t)wanted < len ? (size_t)wanted : len;

    if (len > sizeof message->iv || host_control(ctx, EVP_CTRL_GCM_IV_GEN, (int)len, message->iv) <= 0)
        return false;
    message->iv_len = len;
    memcpy(tail, message->iv + len - tail_len, tail_len);
    begin(ctx);
    return true;
}

/* The host never learns of it, and sees a record as any other message. */
static bool expect_record(EVP_CIPHER_CTX *ctx, struct p11a_bytes header)
{
    struct p11a_error unreported;
    return p11a_gcm_record_expect(&state_of(ctx)->record, EVP_CIPHER_CTX_is_encrypting(ctx), header, &unreported);
}

/* Keeps up with a command that the host has accepted. */
static bool follow(EVP_CIPHER_CTX *ctx, int command, int number, void *pointer)
{
    struct p11a_gcm *message = &state_of(ctx)->message;

    switch (command) {
    case EVP_CTRL_AEAD_SET_TAG:
        message->tag_len = (size_t)number;
        memcpy(message->tag, pointer, message->tag_len);
        break;
    case EVP_CTRL_GCM_SET_IV_FIXED:
        note_iv(ctx, 0, pointer, number < 0 ? iv_length(ctx) : (size_t)number);
        break;
    case EVP_CTRL_GCM_SET_IV_INV:
        note_iv(ctx, iv_length(ctx) - (size_t)number, pointer, (size_t)number);
        begin(ctx);
        break;
    case EVP_CTRL_COPY:
        return p11a_gcm_detach(&state_of(pointer)->message);
    }
    return true;
}

static int control(EVP_CIPHER_CTX *ctx, int command, int number, void *pointer)
{
    const struct p11a_gcm *message = &state_of(ctx)->message;

    if (command == EVP_CTRL_AEAD_TLS1_AAD)
        return expect_record(ctx, (struct p11a_bytes){pointer, (size_t)number}) ? P11A_RECORD_TAG : 0;
    if (command == EVP_CTRL_GCM_IV_GEN)
        return next_iv(ctx, number, pointer);
    if (command == EVP_CTRL_AEAD_GET_TAG && message->encrypt && number > 0 && (size_t)number <= message->tag_len) {
        memcpy(pointer, message->tag, (size_t)number);
        return 1;
    }
    int status = host_control(ctx, command, number, pointer);
    return status > 0 && !follow(ctx, command, number, pointer) ? 0 : status;
}

struct p11a_gcm_context {
    EVP_CIPHER_CTX *ctx;
};

static bool begin_sending(struct p11a_gcm_context *context, uint8_t nonce[P11A_RECORD_NONCE])
{
    return next_iv(context->ctx, P11A_RECORD_NONCE, nonce);
}

static bool begin_receiving(struct p11a_gcm_context *context, uint8_t nonce[P11A_RECORD_NONCE],
                            uint8_t tag[P11A_RECORD_TAG])
{
    return control(context->ctx, EVP_CTRL_GCM_SET_IV_INV, P11A_RECORD_NONCE, nonce) > 0 &&
           control(context->ctx, EVP_CTRL_AEAD_SET_TAG, P11A_RECORD_TAG, tag) > 0;
}

static bool transform(struct p11a_gcm_context *context, struct p11a_bytes header, uint8_t *payload, size_t len)
{
    EVP_CIPHER_CTX *ctx = context->ctx;
    return add_extra(ctx, header) && add_data(ctx, payload, (struct p11a_bytes){payload, len}, true) && end(ctx);
}

static bool get_tag(struct p11a_gcm_context *context, uint8_t tag[P11A_RECORD_TAG])
{
    return control(context->ctx, EVP_CTRL_AEAD_GET_TAG, P11A_RECORD_TAG, tag) > 0;
}

static bool update_record(EVP_CIPHER_CTX *ctx, uint8_t *output, struct p11a_bytes input, size_t *written)
{
    static const struct p11a_gcm_steps steps = {begin_sending, begin_receiving, transform, get_tag};
    struct p11a_gcm_record *record = &state_of(ctx)->record;
    struct p11a_error unreported;

    *written = input.len;
    return p11a_gcm_record_accept(record, input, output, &unreported) &&
           p11a_gcm_record_transform(record, EVP_CIPHER_CTX_is_encrypting(ctx), output, written, &steps,
                                     &(struct p11a_gcm_context){ctx});
}

/* Returns how much it wrote, or -1. */
static int update(EVP_CIPHER_CTX *ctx, uint8_t *output, const uint8_t *input, size_t len)
{
    struct p11a_gcm_state *state = state_of(ctx);

    if (state->record.expected)
        return update_record(ctx, output, (struct p11a_bytes){input, len}, &len) ? (int)len : -1;
    if (!input)
        return end(ctx) ? 0 : -1;
    if (!output)
        return add_extra(ctx, (struct p11a_bytes){input, len}) ? (int)len : -1;
    /* A context can be turned round without a new key or IV. */
    state->message.encrypt = EVP_CIPHER_CTX_is_encrypting(ctx);
    return add_data(ctx, output, (struct p11a_bytes){input, len}, false) ? (int)len : -1;
}

static int clean_up(EVP_CIPHER_CTX *ctx)
{
    if (!p11a_cipher_state(ctx))
        return 1;
    p11a_gcm_wipe(&state_of(ctx)->message);
    return EVP_CIPHER_meth_get_cleanup(p11a_host_cipher(ctx))(ctx);
}

const struct p11a_mode_functions p11a_gcm_functions = {0, init, update, control, clean_up};
