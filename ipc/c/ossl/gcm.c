#include "gcm.h"

#include <string.h>

enum { SHORTEST_TAG = 12, MOST_EXTRA = 32 << 10 };

static enum p11a_verb verb_of(const struct p11a_gcm *gcm)
{
    return gcm->encrypt ? P11A_ENCRYPT : P11A_DECRYPT;
}

void p11a_gcm_begin(struct p11a_gcm *gcm)
{
    p11a_buffer_clear(&gcm->extra);
    p11a_buffer_clear(&gcm->sent);
    gcm->phase = p11a_ossl_offloads(gcm->algorithm, verb_of(gcm)) ? P11A_GCM_OPEN : P11A_GCM_ON_HOST;
    if (gcm->encrypt)
        gcm->tag_len = 0;
}

bool p11a_gcm_add_extra(struct p11a_gcm *gcm, struct p11a_bytes extra)
{
    if (gcm->phase != P11A_GCM_OPEN)
        return gcm->phase == P11A_GCM_ON_HOST;
    gcm->extra.failed |= extra.len > MOST_EXTRA - gcm->extra.len;
    p11a_buffer_append(&gcm->extra, extra);
    return true;
}

/* After a failure the message is the host's, or is over. */
static bool stop(struct p11a_gcm *gcm, const struct p11a_error *error)
{
    gcm->phase = error->code == P11A_ERR_USE_HOST ? P11A_GCM_ON_HOST : P11A_GCM_IDLE;
    return false;
}

static bool leave_to_host(struct p11a_gcm *gcm, const char *why, struct p11a_error *error)
{
    p11a_ossl_decline(gcm->algorithm, verb_of(gcm), why, error);
    return stop(gcm, error);
}

static bool send_whole(struct p11a_gcm *gcm, struct p11a_bytes input, uint8_t *output, bool whole,
                       struct p11a_error *error)
{
    const struct p11a_request request = {
        .algorithm = gcm->algorithm,
        .verb = verb_of(gcm),
        .input = input,
        .extra = p11a_buffer_bytes(&gcm->extra),
        .iv = {gcm->iv, gcm->iv_len},
        .secret = {gcm->key, p11a_algorithm_info(gcm->algorithm)->key_size},
        .tag = {gcm->tag, gcm->encrypt ? 0 : gcm->tag_len},
    };
    struct p11a_result result = {.output = output, .room = input.len};

    if (input.len > P11A_MAX_INPUT || gcm->extra.failed || gcm->iv_len > sizeof gcm->iv)
        return leave_to_host(gcm, "the message, its IV or its additional data is too long to send", error);
    if (!gcm->encrypt && gcm->tag_len < SHORTEST_TAG)
        return leave_to_host(gcm, "decryption began without a tag of 12 bytes or more", error);
    if (!whole)
        p11a_buffer_append(&gcm->sent, input);
    if (gcm->sent.failed)
        return leave_to_host(gcm, "out of memory", error);

    bool ok = p11a_ossl_operate(NULL, &request, &result, error);
    if (ok && (result.len != input.len || (gcm->encrypt && result.tag_len != P11A_MAX_TAG)))
        ok = p11a_fail(error, P11A_ERR_FAILED, "GCM gave a result of the wrong length");
    if (!ok) {
        p11a_buffer_clear(&gcm->sent);
        if (p11a_is_rejection(error) && !whole)
            return leave_to_host(gcm, "the message came in pieces, or its tag is bad", error);
        return stop(gcm, error);
    }
    gcm->phase = P11A_GCM_SENT;
    gcm->verified_len = gcm->encrypt ? result.tag_len : gcm->tag_len;
    memcpy(gcm->verified, gcm->encrypt ? result.tag : gcm->tag, gcm->verified_len);
    return true;
}

bool p11a_gcm_update(struct p11a_gcm *gcm, struct p11a_bytes input, uint8_t *output, bool whole,
                     struct p11a_error *error)
{
    switch (gcm->phase) {
    case P11A_GCM_OPEN:
        return (!input.len && !whole) || send_whole(gcm, input, output, whole, error);
    case P11A_GCM_SENT:
        return !input.len || leave_to_host(gcm, "the message came in pieces", error);
    case P11A_GCM_ON_HOST:
        p11a_buffer_clear(&gcm->sent);
        return p11a_use_host(error);
    default:
        return p11a_fail(error, P11A_ERR_INVALID, "GCM needs a key, and a new IV for each message");
    }
}

bool p11a_gcm_final(struct p11a_gcm *gcm, struct p11a_error *error)
{
    bool ok = p11a_gcm_update(gcm, (struct p11a_bytes){0}, NULL, true, error);

    if (ok && gcm->encrypt) {
        gcm->tag_len = gcm->verified_len;
        memcpy(gcm->tag, gcm->verified, gcm->tag_len);
    } else if (ok) {
        uint8_t difference = gcm->tag_len != gcm->verified_len;
        for (size_t i = 0; i < gcm->verified_len; i++)
            difference |= gcm->tag[i] ^ gcm->verified[i];
        if (difference)
            ok = leave_to_host(gcm, "the tag changed after the data", error);
    }
    if (ok || error->code != P11A_ERR_USE_HOST)
        p11a_buffer_clear(&gcm->sent);
    gcm->phase = P11A_GCM_IDLE;
    return ok;
}

static bool detach(struct p11a_buffer *buffer)
{
    const struct p11a_buffer original = *buffer;
    *buffer = (struct p11a_buffer){0};
    p11a_buffer_append(buffer, p11a_buffer_bytes(&original));
    bool copied = !buffer->failed;
    buffer->failed |= original.failed;
    return copied;
}

bool p11a_gcm_detach(struct p11a_gcm *copy)
{
    bool extra = detach(&copy->extra), sent = detach(&copy->sent);
    return extra && sent;
}

void p11a_gcm_wipe(struct p11a_gcm *gcm)
{
    p11a_buffer_free(&gcm->extra);
    p11a_buffer_free(&gcm->sent);
    explicit_bzero(gcm, sizeof *gcm);
}
