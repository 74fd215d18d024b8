/* Ciphers, digests, HMAC and random bytes. */
#include "ossl.h"

/* afalg sends a piece to the kernel before it reads, so it would wait for ever on one that outgrows a socket's buffer. */
enum { MAX_PIECE = 64 << 10 };

static bool is_gcm(const EVP_CIPHER_CTX *ctx)
{
    return EVP_CIPHER_CTX_get_mode(ctx) == EVP_CIPH_GCM_MODE;
}

static bool start_cipher(struct p11o_call *call)
{
    EVP_CIPHER_CTX *ctx = call->state.cipher = EVP_CIPHER_CTX_new();
    int size;

    if (!ctx || !p11o_backend->choose_cipher(ctx, call->nid, call->encrypt))
        return false;
    /* A module that takes only the usual lengths leaves the request to another provider. */
    if (EVP_CIPHER_CTX_get_key_length(ctx) != (int)call->secret.size &&
        EVP_CIPHER_CTX_set_key_length(ctx, (int)call->secret.size) <= 0)
        return p11o_absent();
    if (EVP_CIPHER_CTX_get_iv_length(ctx) != (int)call->iv.size && is_gcm(ctx) &&
        EVP_CIPHER_CTX_ctrl(ctx, EVP_CTRL_AEAD_SET_IVLEN, (int)call->iv.size, NULL) <= 0)
        return p11o_absent();
    if (!EVP_CipherInit_ex(ctx, NULL, NULL, call->secret.at, call->iv.at, call->encrypt))
        return false;
    if (!is_gcm(ctx))
        return EVP_CIPHER_CTX_get_block_size(ctx) == 1 || EVP_CIPHER_CTX_set_padding(ctx, 0);
    if (!call->encrypt && EVP_CIPHER_CTX_ctrl(ctx, EVP_CTRL_AEAD_SET_TAG, (int)call->tag.size, (void *)call->tag.at) <= 0)
        return p11o_absent();
    return call->extra.size == 0 || EVP_CipherUpdate(ctx, NULL, &size, call->extra.at, (int)call->extra.size);
}

static bool feed_cipher(EVP_CIPHER_CTX *ctx, struct p11o_call *call)
{
    /* Some devices take a GCM message only whole. */
    size_t most = is_gcm(ctx) ? call->in.size : MAX_PIECE;
    int size;

    for (size_t at = 0, piece; at < call->in.size; at += piece) {
        piece = call->in.size - at < most ? call->in.size - at : most;
        if (!EVP_CipherUpdate(ctx, call->out + call->written, &size, call->in.at + at, (int)piece) || size < 0)
            return false;
        call->written += (size_t)size;
    }
    return true;
}

/* The tag follows the ciphertext in out. */
static bool finish_cipher(EVP_CIPHER_CTX *ctx, struct p11o_call *call)
{
    int size;

    if (!EVP_CipherFinal_ex(ctx, call->out + call->written, &size) || size < 0)
        return is_gcm(ctx) && !call->encrypt && p11o_rejected();
    call->written += (size_t)size;
    if (!is_gcm(ctx) || !call->encrypt)
        return true;
    if (EVP_CIPHER_CTX_ctrl(ctx, EVP_CTRL_AEAD_GET_TAG, 16, call->out + call->written) <= 0)
        return false;
    call->written += (size_t)call->tag_size;
    return true;
}

static bool run_cipher(struct p11o_call *call)
{
    return (call->state.cipher || start_cipher(call)) && feed_cipher(call->state.cipher, call) &&
           (!call->final || finish_cipher(call->state.cipher, call));
}

static bool run_hash(struct p11o_call *call)
{
    struct p11o_state *state = &call->state;
    const struct p11o_bytes in = call->in;
    unsigned size = 0;

    if (!state->digest && !state->mac &&
        !(call->step == P11O_HMAC ? p11o_backend->start_hmac(state, call->hash, call->secret)
                                  : p11o_backend->start_digest(state, call->hash)))
        return false;
    if (in.size > 0 && !(state->mac ? EVP_MAC_update(state->mac, in.at, in.size) : EVP_DigestUpdate(state->digest, in.at, in.size)))
        return false;
    if (!call->final)
        return true;
    call->written = call->room;
    if (state->mac)
        return EVP_MAC_final(state->mac, call->out, &call->written, call->room);
    if (state->signs)
        return EVP_DigestSignFinal(state->digest, call->out, &call->written) > 0;
    bool ok = EVP_DigestFinal_ex(state->digest, call->out, &size);
    call->written = size;
    return ok;
}

static bool copy_state(struct p11o_state *to, const struct p11o_state *from)
{
    to->signs = from->signs;
    if (from->mac)
        return (to->mac = EVP_MAC_CTX_dup(from->mac)) != NULL;
    if (from->digest)
        return (to->digest = EVP_MD_CTX_new()) && EVP_MD_CTX_copy_ex(to->digest, from->digest);
    if (from->cipher)
        return (to->cipher = EVP_CIPHER_CTX_new()) && EVP_CIPHER_CTX_copy(to->cipher, from->cipher);
    return true;
}

bool p11o_bulk_step(struct p11o_call *call)
{
    switch (call->step) {
    case P11O_CIPHER:
        return run_cipher(call);
    case P11O_DIGEST:
    case P11O_HMAC:
        return run_hash(call);
    case P11O_COPY:
        return copy_state(&call->state, &call->from);
    case P11O_RANDOM:
        call->written = call->room - P11O_SLACK;
        return p11o_backend->random(call->out, call->written);
    default:
        EVP_PKEY_free(call->key);
        EVP_CIPHER_CTX_free(call->state.cipher);
        EVP_MD_CTX_free(call->state.digest);
        EVP_MAC_CTX_free(call->state.mac);
        return true;
    }
}
