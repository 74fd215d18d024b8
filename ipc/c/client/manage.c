#include "manage.h"
#include "call.h"

#include <stdlib.h>
#include <string.h>

enum { GENERATION_MS = 10 * 60 * 1000 };

/* Only once there is a connection, so that a daemon which is away is waited for no longer than usual. */
static void allow_for_generation(struct p11a_call *call)
{
    if (call->allowed_ms < GENERATION_MS) {
        call->deadline = p11a_now() + GENERATION_MS;
        call->allowed_ms = GENERATION_MS;
    }
}

static bool keep_reply(struct p11a_call *call, struct p11a_buffer *storage)
{
    struct p11a_bytes reply;

    if (!p11a_exchange(call, -1, &reply))
        return false;
    p11a_buffer_append(storage, reply);
    p11a_buffer_clear(&call->conn->in);
    return !storage->failed || p11a_fail(call->error, P11A_ERR_MEMORY, "out of memory");
}

static bool fetch_pair(struct p11a_call *call, enum p11a_key_type type, uint32_t bits, struct p11a_key_parts *parts,
                       struct p11a_buffer *storage)
{
    if (!p11a_call_check_peer(call))
        return false;
    /* It would close the connection. */
    if (!p11a_daemon().makes_pairs)
        return p11a_fail(call->error, P11A_ERR_UNSUPPORTED, "this daemon makes no key pairs: restart it if it was upgraded");
    p11a_encode_make_pair(&call->conn->out, p11a_call_next_id(call), type, bits);
    return keep_reply(call, storage) &&
           ((p11a_parse_pair(p11a_buffer_bytes(storage), parts) && parts->type == type) ||
            p11a_conn_malformed(call->conn, call->error));
}

bool p11a_make_pair(enum p11a_key_type type, uint32_t bits, struct p11a_key_parts *parts, struct p11a_buffer *storage,
                    struct p11a_error *error)
{
    struct p11a_call call = p11a_call_start((struct p11a_options){0}, error);
    bool ok;

    do
        ok = p11a_call_connect(&call) && fetch_pair(&call, type, bits, parts, storage);
    while (!ok && p11a_call_retry(&call));
    p11a_call_end(&call);
    return ok;
}

static bool send_change(struct p11a_call *call, const struct p11a_change *change)
{
    struct p11a_call patient = *call;
    struct p11a_bytes reply;

    if (!p11a_call_check_peer(call))
        return false;
    if (change->action == P11A_ADD_KEY)
        allow_for_generation(&patient);
    p11a_encode_change(&call->conn->out, p11a_call_next_id(call), change);
    return p11a_exchange(&patient, -1, &reply);
}

bool p11a_change_key(const struct p11a_change *change, struct p11a_error *error)
{
    struct p11a_call call = p11a_call_start((struct p11a_options){0}, error);
    bool ok;

    do
        ok = p11a_call_connect(&call) && send_change(&call, change);
    while (!ok && p11a_call_retry(&call));
    p11a_call_end(&call);
    return ok;
}

static bool fetch_labels(struct p11a_call *call, struct p11a_label_list *list)
{
    if (!p11a_daemon().makes_pairs)
        return true;
    p11a_encode_list_labels(&call->conn->out, p11a_call_next_id(call));
    if (!keep_reply(call, &list->storage))
        return false;
    if (!p11a_parse_labels(p11a_buffer_bytes(&list->storage), &list->count, NULL))
        return p11a_conn_malformed(call->conn, call->error);
    list->each = calloc(list->count + 1, sizeof *list->each);
    if (!list->each)
        return p11a_fail(call->error, P11A_ERR_MEMORY, "out of memory");
    return p11a_parse_labels(p11a_buffer_bytes(&list->storage), &list->count, list->each);
}

bool p11a_list_labels(struct p11a_label_list *list, struct p11a_error *error)
{
    struct p11a_call call = p11a_call_start((struct p11a_options){0}, error);
    bool ok;

    *list = (struct p11a_label_list){0};
    do
        ok = p11a_call_connect(&call) && fetch_labels(&call, list);
    while (!ok && p11a_call_retry(&call));
    p11a_call_end(&call);
    return ok;
}

void p11a_label_list_free(struct p11a_label_list *list)
{
    free(list->each);
    p11a_buffer_free(&list->storage);
    *list = (struct p11a_label_list){0};
}

static int compare_names(const void *one, const void *other)
{
    const struct p11a_bytes a = ((const struct p11a_labels *)one)->name, b = ((const struct p11a_labels *)other)->name;
    int order = a.len && b.len ? memcmp(a.data, b.data, a.len < b.len ? a.len : b.len) : 0;

    return order ? order : (a.len > b.len) - (a.len < b.len);
}

const struct p11a_labels *p11a_labels_of(const struct p11a_label_list *list, struct p11a_bytes name)
{
    const struct p11a_labels wanted = {.name = name};

    return list->each ? bsearch(&wanted, list->each, list->count, sizeof wanted, compare_names) : NULL;
}
