/* How input and output travel: in the frame, or in the connection's shared memory. */
#include "call.h"
#include "cancel.h"

#include <fcntl.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <unistd.h>

enum {
    /* A TLS record stays in its frame, so that a proxy's connections need no shared memory. */
    SHARE_FROM = 32 << 10,
    /* Pages beyond this go back to the system after each use. */
    KEPT_RESIDENT = 2 << 20,
};

/* On success the caller closes *fd, which is sealed, and unmaps *memory. */
static bool create_shared(int *fd, uint8_t **memory)
{
    /* Growing a file past this limit would raise SIGXFSZ in the host. */
    struct rlimit limit;
    if (getrlimit(RLIMIT_FSIZE, &limit) != 0 || limit.rlim_cur < P11A_SHARED_SIZE)
        return false;

    *fd = memfd_create("p11accel", MFD_CLOEXEC | MFD_ALLOW_SEALING);
    if (*fd < 0)
        return false;
    *memory = MAP_FAILED;
    if (ftruncate(*fd, P11A_SHARED_SIZE) == 0 &&
        fcntl(*fd, F_ADD_SEALS, F_SEAL_SHRINK | F_SEAL_GROW | F_SEAL_SEAL) == 0)
        *memory = mmap(NULL, P11A_SHARED_SIZE, PROT_READ | PROT_WRITE, MAP_SHARED, *fd, 0);
    if (*memory == MAP_FAILED) {
        P11A_UNCANCELLED(close(*fd));
        return false;
    }
    madvise(*memory, P11A_SHARED_SIZE, MADV_DONTFORK);
    madvise(*memory, P11A_SHARED_SIZE, MADV_DONTDUMP);
    return true;
}

/* Fails only if the connection does. Without shared memory, frames still carry up to 1 MiB. */
static bool share_memory(struct p11a_call *call)
{
    struct p11a_conn *conn = call->conn;
    struct p11a_bytes reply;
    uint8_t *memory;
    int fd;

    conn->sharing_failed = true;
    if (!create_shared(&fd, &memory))
        return true;
    p11a_encode_number(&conn->out, p11a_call_next_id(call), P11A_FRAME_SHARE_MEMORY, P11A_SHARED_SIZE);
    bool ok = p11a_exchange(call, fd, &reply);
    P11A_UNCANCELLED(close(fd));
    if (ok) {
        conn->shared = memory;
        return true;
    }
    munmap(memory, P11A_SHARED_SIZE);
    return conn->fd >= 0 && !conn->awaited;
}

static bool is_bulk(enum p11a_class class)
{
    return class == P11A_CLASS_CIPHER || class == P11A_CLASS_DIGEST || class == P11A_CLASS_MAC;
}

bool p11a_place_input(struct p11a_call *call, enum p11a_algorithm algorithm, struct p11a_bytes input,
                      struct p11a_payload *payload)
{
    const struct p11a_algorithm_info *info = p11a_algorithm_info(algorithm);
    struct p11a_conn *conn = call->conn;

    *payload = (struct p11a_payload){.input = input};
    if (input.len < SHARE_FROM || !info || !is_bulk(info->class))
        return true;
    if (input.len > P11A_MAX_INPUT)
        return p11a_fail(call->error, P11A_ERR_UNSUPPORTED, "%zu bytes are over the limit of %d for one %s operation",
                         input.len, P11A_MAX_INPUT, info->name);
    if (!conn->shared && (!conn->sharing_failed || input.len > P11A_MAX_INLINE) && !share_memory(call))
        return false;
    if (conn->shared) {
        memcpy(conn->shared, input.data, input.len);
        payload->shared = true;
        payload->output_room = info->class == P11A_CLASS_CIPHER ? (uint32_t)input.len + 2 * P11A_MAX_BLOCK : 0;
    }
    return true;
}

static bool collect(struct p11a_call *call, const struct p11a_payload *payload, struct p11a_bytes reply,
                    struct p11a_result *result)
{
    struct p11a_output got;

    if (!p11a_parse_output(reply, &got) || got.shared_len > payload->output_room)
        return p11a_conn_malformed(call->conn, call->error);
    if (got.shared_len)
        got.output = (struct p11a_bytes){call->conn->shared, got.shared_len};

    size_t start = result->len;
    result->len += got.output.len;
    if (result->len > result->room)
        return p11a_fail(call->error, P11A_ERR_SHORT_BUFFER, "the result needs %zu bytes, and there is room for %zu",
                         result->len, result->room);
    if (got.output.len)
        memcpy(result->output + start, got.output.data, got.output.len);
    result->tag_len = got.tag.len;
    if (got.tag.len)
        memcpy(result->tag, got.tag.data, got.tag.len);
    return true;
}

bool p11a_exchange_payload(struct p11a_call *call, const struct p11a_payload *payload, struct p11a_result *result)
{
    struct p11a_bytes reply;

    bool ok = p11a_exchange(call, -1, &reply) && collect(call, payload, reply, result);

    uint8_t *shared = call->conn->shared;
    if (shared && payload->shared) {
        explicit_bzero(shared,
                       payload->input.len < KEPT_RESIDENT ? payload->input.len + 2 * P11A_MAX_BLOCK : KEPT_RESIDENT);
        if (payload->input.len >= KEPT_RESIDENT)
            madvise(shared + KEPT_RESIDENT, P11A_SHARED_SIZE - KEPT_RESIDENT, MADV_REMOVE);
    }
    return ok;
}
