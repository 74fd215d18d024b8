/*
 * Saved state, which is how Java and NSS copy a digest in progress.
 *
 * A short digest is only the input that was held back, and its state holds all
 * of that. A long one is a stream in the daemon, so the module keeps a copy of
 * the stream and the state names it. PKCS#11 has no call that frees a state, so
 * only the latest copies are kept.
 */
#include "session.h"

#include <stdlib.h>
#include <string.h>

enum { KEPT_STREAMS = 64 }; /* each may hold a connection open */

/* A state is this header, and then the input that was held back. */
struct header {
    uint64_t checksum; /* of the rest, against damage */
    uint64_t mechanism, in_parts;
    uint64_t stream; /* the name of a kept stream, or 0 */
};

struct kept {
    atomic_size_t references;
    uint64_t name; /* random, so that another process's state names nothing here */
    struct p11a_stream *stream;
};

/* A ring, under the module's lock. */
static struct kept *kept_streams[KEPT_STREAMS];
static size_t oldest;

static void kept_free(struct kept *kept)
{
    if (!kept || --kept->references > 0)
        return;
    p11a_stream_free(kept->stream);
    free(kept);
}

/* Puts kept, which may be NULL, in the place of the oldest. */
static void push(struct kept *kept)
{
    p11m_lock();
    struct kept *evicted = kept_streams[oldest];
    kept_streams[oldest] = kept;
    oldest = (oldest + 1) % KEPT_STREAMS;
    p11m_unlock();
    kept_free(evicted);
}

void p11m_saved_forget(void)
{
    for (size_t i = 0; i < KEPT_STREAMS; i++)
        push(NULL);
}

static CK_RV keep(struct p11a_stream *stream, uint64_t *name)
{
    struct p11a_error error;
    struct kept *kept = calloc(1, sizeof *kept);

    CK_RV rv = kept ? p11m_kernel_random((uint8_t *)name, sizeof *name) : CKR_HOST_MEMORY;
    if (rv == CKR_OK && !p11a_stream_copy(stream, &kept->stream, &error))
        rv = error.code == P11A_ERR_UNSUPPORTED ? p11m_tell(CKR_STATE_UNSAVEABLE, "%s", error.message)
                                                : p11m_failure(P11A_DIGEST, &error);
    if (rv != CKR_OK) {
        free(kept);
        return rv;
    }
    kept->name = *name |= 1;
    kept->references = 1;
    push(kept);
    return CKR_OK;
}

static CK_RV copy_kept(uint64_t name, struct p11a_stream **copy)
{
    struct p11a_error error;
    struct kept *kept = NULL;

    p11m_lock();
    for (size_t i = 0; i < KEPT_STREAMS; i++)
        if (kept_streams[i] && kept_streams[i]->name == name)
            kept = kept_streams[i];
    if (kept)
        kept->references++;
    p11m_unlock();
    if (!kept)
        return p11m_tell(CKR_SAVED_STATE_INVALID, "the state of a long digest is good only in the process that saved it, "
                         "and only among the latest %d: hash the input again", KEPT_STREAMS);
    bool ok = p11a_stream_copy(kept->stream, copy, &error);
    kept_free(kept);
    return ok ? CKR_OK : p11m_failure(P11A_DIGEST, &error);
}

static uint64_t checksum(struct header header, struct p11a_bytes pending)
{
    header.checksum = 0;
    return p11m_mix(p11m_mix(P11M_MIX_START, (struct p11a_bytes){(const uint8_t *)&header, sizeof header}), pending);
}

static CK_RV save(const struct p11m_session *session, uint8_t *out, CK_ULONG *out_len)
{
    const struct p11m_operation *digest = &session->operations[P11M_DIGEST];
    struct p11a_bytes pending = p11a_buffer_bytes(&digest->pending);
    CK_RV rv;

    if (!out_len)
        return CKR_ARGUMENTS_BAD;
    for (size_t kind = 0; kind < P11M_SESSION_KINDS; kind++)
        if (kind != P11M_DIGEST && session->operations[kind].mechanism)
            return CKR_STATE_UNSAVEABLE;
    if (!digest->mechanism)
        return CKR_OPERATION_NOT_INITIALIZED;
    struct header header = {.mechanism = digest->mechanism->type, .in_parts = digest->in_parts};
    if (!p11m_has_room(out, out_len, sizeof header + pending.len, &rv))
        return rv;
    if (digest->stream && (rv = keep(digest->stream, &header.stream)) != CKR_OK)
        return rv;
    header.checksum = checksum(header, pending);
    memcpy(out, &header, sizeof header);
    if (pending.len)
        memcpy(out + sizeof header, pending.data, pending.len);
    return CKR_OK;
}

CK_RV C_GetOperationState(CK_SESSION_HANDLE handle, CK_BYTE_PTR out, CK_ULONG_PTR out_len)
{
    struct p11m_session *session;
    CK_RV rv = p11m_session_enter(handle, &session);
    return rv != CKR_OK ? rv : p11m_session_leave(session, save(session, out, out_len));
}

/* The caller ends digest, unless this succeeds. */
static CK_RV restore(struct p11m_operation *digest, struct p11a_bytes state)
{
    struct header header;

    if (!state.data)
        return CKR_ARGUMENTS_BAD;
    if (state.len < sizeof header || state.len - sizeof header > P11M_GATHER)
        return CKR_SAVED_STATE_INVALID;
    memcpy(&header, state.data, sizeof header);
    struct p11a_bytes pending = {state.data + sizeof header, state.len - sizeof header};
    if (header.checksum != checksum(header, pending) ||
        p11m_operation_start(digest, P11M_DIGEST, &(CK_MECHANISM){.mechanism = header.mechanism}, CK_INVALID_HANDLE) != CKR_OK)
        return CKR_SAVED_STATE_INVALID;
    digest->in_parts = header.in_parts;
    p11a_buffer_append(&digest->pending, pending);
    if (digest->pending.failed)
        return CKR_HOST_MEMORY;
    return header.stream ? copy_kept(header.stream, &digest->stream) : CKR_OK;
}

CK_RV C_SetOperationState(CK_SESSION_HANDLE handle, CK_BYTE_PTR state, CK_ULONG len, CK_OBJECT_HANDLE cipher_key,
                          CK_OBJECT_HANDLE mac_key)
{
    struct p11m_operation digest = {0};
    struct p11m_session *session;

    CK_RV rv = p11m_session_enter(handle, &session);
    if (rv != CKR_OK)
        return rv;
    rv = cipher_key || mac_key ? CKR_KEY_NOT_NEEDED : restore(&digest, (struct p11a_bytes){state, len});
    if (rv == CKR_OK) {
        p11m_session_end_operations(session);
        session->operations[P11M_DIGEST] = digest;
    } else {
        p11m_operation_end(&digest);
    }
    return p11m_session_leave(session, rv);
}
