#include "../client/buffer.h"
#include "bulk.h"

#include <stdatomic.h>
#include <stdlib.h>

/* A TLS handshake's transcript fits, so it can be copied for nothing and outlives a restart. */
enum { MOST_HELD = 64 << 10 };

/* A stream that could not be copied, which goes to the first of its holders to use it. */
struct shared_stream {
    atomic_size_t holders;
    _Atomic(struct p11a_stream *) stream;
};

struct p11a_digest {
    enum p11a_algorithm algorithm;
    struct p11a_buffer secret, held;
    /* At most one of these is set, once the input has outgrown held. */
    struct p11a_stream *stream;
    struct shared_stream *shared;
    bool has_gap; /* an update failed, so there must never be a result */
};

struct p11a_digest *p11a_digest_new(enum p11a_algorithm algorithm, struct p11a_bytes secret)
{
    struct p11a_digest *digest = calloc(1, sizeof *digest);
    if (!digest)
        return NULL;
    digest->algorithm = algorithm;
    p11a_buffer_append(&digest->secret, secret);
    if (digest->secret.failed) {
        p11a_digest_free(digest);
        return NULL;
    }
    return digest;
}

bool p11a_digest_is_held(const struct p11a_digest *digest)
{
    return !digest->stream && !digest->shared && !digest->has_gap;
}

struct p11a_bytes p11a_digest_held(const struct p11a_digest *digest)
{
    return p11a_buffer_bytes(&digest->held);
}

static void release_shared(struct p11a_digest *digest)
{
    if (digest->shared && --digest->shared->holders == 0) {
        p11a_stream_free(digest->shared->stream);
        free(digest->shared);
    }
    digest->shared = NULL;
}

static bool take_shared(struct p11a_digest *digest, struct p11a_error *error)
{
    if (!digest->shared)
        return true;
    digest->stream = atomic_exchange(&digest->shared->stream, NULL);
    if (!digest->stream)
        return p11a_fail(error, P11A_ERR_UNSUPPORTED,
                         "the token cannot copy a %s in progress; take `digests` out of P11ACCEL_OFFLOAD",
                         p11a_algorithm_info(digest->algorithm)->name);
    release_shared(digest);
    return true;
}

static struct p11a_request request_for(const struct p11a_digest *digest)
{
    return (struct p11a_request){
        .algorithm = digest->algorithm,
        .verb = P11A_DIGEST,
        .secret = p11a_buffer_bytes(&digest->secret),
        .input = p11a_buffer_bytes(&digest->held),
    };
}

static bool feed(struct p11a_digest *digest, struct p11a_bytes input, struct p11a_error *error)
{
    return !input.len || p11a_stream_update(digest->stream, input, false, &(struct p11a_result){0}, error);
}

static bool hold(struct p11a_digest *digest, struct p11a_bytes input, struct p11a_error *error)
{
    p11a_buffer_append(&digest->held, input);
    return !digest->held.failed || p11a_fail(error, P11A_ERR_MEMORY, "out of memory");
}

static bool check_whole(const struct p11a_digest *digest, struct p11a_error *error)
{
    if (!digest->has_gap)
        return true;
    return p11a_fail(error, P11A_ERR_INVALID, "this %s has lost part of its input; start it again",
                     p11a_algorithm_info(digest->algorithm)->name);
}

static bool add_input(struct p11a_digest *digest, struct p11a_bytes input, struct p11a_error *error)
{
    if (input.len <= MOST_HELD - digest->held.len)
        return hold(digest, input, error);

    if (!take_shared(digest, error))
        return false;
    if (!digest->stream) {
        const struct p11a_request request = request_for(digest);
        if (!p11a_ossl_open_stream(&request, &digest->stream, error))
            return false;
    }
    bool ok = feed(digest, p11a_buffer_bytes(&digest->held), error);
    p11a_buffer_clear(&digest->held);
    return ok && (input.len < MOST_HELD ? hold(digest, input, error) : feed(digest, input, error));
}

bool p11a_digest_update(struct p11a_digest *digest, struct p11a_bytes input, struct p11a_error *error)
{
    bool ok = check_whole(digest, error) && add_input(digest, input, error);
    digest->has_gap = !ok && error->code != P11A_ERR_USE_HOST;
    return ok;
}

bool p11a_digest_final(struct p11a_digest *digest, uint8_t *output, struct p11a_error *error)
{
    const struct p11a_algorithm_info *info = p11a_algorithm_info(digest->algorithm);
    const struct p11a_request request = request_for(digest);
    struct p11a_result result = {.output = output, .room = info->digest_size};

    if (!check_whole(digest, error) || !take_shared(digest, error))
        return false;
    bool ok = digest->stream ? p11a_stream_update(digest->stream, request.input, true, &result, error)
                             : p11a_ossl_operate(NULL, &request, &result, error);
    if (ok && result.len != info->digest_size)
        return p11a_fail(error, P11A_ERR_FAILED, "%s gave %zu bytes", info->name, result.len);
    return ok;
}

static bool copy_stream(struct p11a_digest *digest, struct p11a_digest *copy, struct p11a_error *error)
{
    if (digest->stream) {
        if (p11a_stream_copy(digest->stream, &copy->stream, error))
            return true;
        if (error->code != P11A_ERR_UNSUPPORTED)
            return false;
        digest->shared = malloc(sizeof *digest->shared);
        if (!digest->shared)
            return p11a_fail(error, P11A_ERR_MEMORY, "out of memory");
        *digest->shared = (struct shared_stream){.holders = 1, .stream = digest->stream};
        digest->stream = NULL;
    }
    copy->shared = digest->shared;
    if (copy->shared)
        copy->shared->holders++;
    return true;
}

bool p11a_digest_copy(struct p11a_digest *digest, struct p11a_digest **made, struct p11a_error *error)
{
    struct p11a_digest *copy = p11a_digest_new(digest->algorithm, p11a_buffer_bytes(&digest->secret));
    if (!copy)
        return p11a_fail(error, P11A_ERR_MEMORY, "out of memory");

    bool ok = check_whole(digest, error) && hold(copy, p11a_buffer_bytes(&digest->held), error) &&
              copy_stream(digest, copy, error);
    if (ok)
        *made = copy;
    else
        p11a_digest_free(copy);
    return ok;
}

void p11a_digest_free(struct p11a_digest *digest)
{
    if (!digest)
        return;
    release_shared(digest);
    p11a_stream_free(digest->stream);
    p11a_buffer_free(&digest->secret);
    p11a_buffer_free(&digest->held);
    free(digest);
}
