#include "call.h"

#include <pthread.h>
#include <stdatomic.h>
#include <stdlib.h>

/* The connection that a stream and its copies keep out of the pool while they live. */
struct channel {
    atomic_size_t references;
    struct p11a_key *key;
    unsigned epoch;
    pthread_mutex_t busy; /* guards conn */
    struct p11a_conn *conn;
};

struct p11a_stream {
    struct channel *channel;
    enum p11a_algorithm algorithm;
    uint32_t handle; /* 0 once it has ended */
};

static unsigned process_epoch(void)
{
    p11a_lock();
    unsigned epoch = p11a_process_epoch_locked();
    p11a_unlock();
    return epoch;
}

/* Locks the channel, unless this is a child, where a thread that is gone may hold it. */
static bool lock_channel(struct channel *channel)
{
    return channel->epoch == process_epoch() && pthread_mutex_lock(&channel->busy) == 0;
}

static bool interrupted(struct p11a_error *error)
{
    return p11a_fail(error, P11A_ERR_UNAVAILABLE,
                     "the stream was cut off by a restart of the daemon, a fork or a change of user; start it again");
}

static bool exchange_for_handle(struct p11a_call *call, uint32_t *handle)
{
    struct p11a_bytes reply;
    return p11a_exchange(call, -1, &reply) &&
           (p11a_parse_handle(reply, handle) || p11a_conn_malformed(call->conn, call->error));
}

static bool attempt_open(struct p11a_call *call, struct p11a_key *key, const struct p11a_request *request,
                         uint32_t *stream)
{
    uint32_t handle;

    if (!p11a_call_connect(call) || !p11a_key_bind(call, key, request, &handle))
        return false;
    p11a_encode_open_stream(&call->conn->out, p11a_call_next_id(call), handle, request);
    return exchange_for_handle(call, stream);
}

bool p11a_stream_open(struct p11a_key *key, const struct p11a_request *request, struct p11a_options options,
                      struct p11a_stream **opened, struct p11a_error *error)
{
    struct p11a_stream *stream = malloc(sizeof *stream);
    struct channel *channel = malloc(sizeof *channel);
    bool ok;
    uint32_t handle = 0;

    options.waiter = NULL;
    struct p11a_call call = p11a_call_start(options, error);
    do
        ok = stream && channel ? attempt_open(&call, key, request, &handle)
                               : p11a_fail(error, P11A_ERR_MEMORY, "out of memory");
    while (!ok && p11a_call_retry(&call));
    if (!ok) {
        p11a_call_end(&call);
        free(stream);
        free(channel);
        return false;
    }

    *channel = (struct channel){
        .references = 1,
        .key = key ? p11a_key_ref(key) : NULL,
        .epoch = process_epoch(),
        .busy = PTHREAD_MUTEX_INITIALIZER,
        .conn = call.conn,
    };
    *stream = (struct p11a_stream){.channel = channel, .algorithm = request->algorithm, .handle = handle};
    *opened = stream;
    return true;
}

/* Starts a call on the stream's own connection. On success the caller must finish it. */
static bool begin(struct p11a_stream *stream, struct p11a_call *call, struct p11a_error *error)
{
    *call = p11a_call_start((struct p11a_options){0}, error);
    if (!stream->handle)
        return p11a_fail(error, P11A_ERR_INVALID, "the stream has ended");
    if (!lock_channel(stream->channel))
        return interrupted(error);
    call->conn = stream->channel->conn;
    if (p11a_conn_check(call->conn))
        return true;
    pthread_mutex_unlock(&stream->channel->busy);
    return interrupted(error);
}

static void finish(struct p11a_stream *stream, struct p11a_call *call)
{
    if (call->conn->awaited)
        p11a_conn_close(call->conn);
    p11a_buffer_clear(&call->conn->in);
    pthread_mutex_unlock(&stream->channel->busy);
}

static void release(struct p11a_stream *stream)
{
    struct p11a_conn *conn = stream->channel->conn;

    p11a_lock();
    if (conn->generation)
        p11a_pool_release_locked(conn->slot, conn->generation, stream->handle);
    p11a_unlock();
    p11a_conn_send_notices(conn);
    stream->handle = 0;
}

static bool send_slice(struct p11a_stream *stream, struct p11a_call *call, struct p11a_bytes slice, bool final,
                       struct p11a_result *result)
{
    struct p11a_payload payload;

    call->deadline = p11a_now() + p11a_settings()->timeout_ms;
    bool ok = p11a_place_input(call, stream->algorithm, slice, &payload);
    if (ok) {
        p11a_encode_update(&call->conn->out, p11a_call_next_id(call), stream->handle, p11a_call_time_left(call), final,
                           &payload);
        ok = p11a_exchange_payload(call, &payload, result);
    }
    /* The daemon has freed a stream that ended or failed there. One that failed here, it has not. */
    if (!ok && (call->error->code == P11A_ERR_MEMORY || (call->error->code == P11A_ERR_SHORT_BUFFER && !final)))
        release(stream);
    else if (!ok || final)
        stream->handle = 0;
    return ok;
}

bool p11a_stream_update(struct p11a_stream *stream, struct p11a_bytes input, bool final, struct p11a_result *result,
                        struct p11a_error *error)
{
    struct p11a_call call;

    result->len = result->tag_len = 0;
    if (!begin(stream, &call, error))
        return false;
    bool ok = true;
    while (ok && input.len > P11A_MAX_INLINE) {
        ok = send_slice(stream, &call, (struct p11a_bytes){input.data, P11A_MAX_INLINE}, false, result);
        input = (struct p11a_bytes){input.data + P11A_MAX_INLINE, input.len - P11A_MAX_INLINE};
    }
    ok = ok && send_slice(stream, &call, input, final, result);
    finish(stream, &call);
    return ok;
}

bool p11a_stream_copy(struct p11a_stream *stream, struct p11a_stream **made, struct p11a_error *error)
{
    struct p11a_call call;
    struct p11a_stream *copy = malloc(sizeof *copy);
    if (!copy)
        return p11a_fail(error, P11A_ERR_MEMORY, "out of memory");

    *copy = *stream;
    bool ok = begin(stream, &call, error);
    if (ok) {
        p11a_encode_number(&call.conn->out, p11a_call_next_id(&call), P11A_FRAME_COPY_STREAM, stream->handle);
        ok = exchange_for_handle(&call, &copy->handle);
        finish(stream, &call);
    }
    if (!ok) {
        free(copy);
        return false;
    }
    copy->channel->references++;
    *made = copy;
    return true;
}

void p11a_stream_free(struct p11a_stream *stream)
{
    if (!stream)
        return;
    struct channel *channel = stream->channel;
    if (stream->handle && lock_channel(channel)) {
        release(stream);
        pthread_mutex_unlock(&channel->busy);
    }
    if (--channel->references == 0) {
        p11a_pool_return(channel->conn);
        p11a_key_free(channel->key);
        free(channel);
    }
    free(stream);
}
