#include "call.h"

#include <stdatomic.h>
#include <stdlib.h>
#include <string.h>

/* How long a declined key is not offered again, since a reload may change the answer. */
enum { DECLINE_MS = 5000 };

/* What one connection knows of a key. */
struct binding {
    uint64_t generation;
    uint32_t handle; /* 0 if the daemon declined the key */
    int64_t declined_until;
};

struct p11a_key {
    atomic_size_t references;
    bool named;
    struct p11a_key_info info; /* a transparent key has only info.key, private parts included */
    struct p11a_buffer storage; /* what info points into */

    /* Guarded by the lock. Indexed by the connection's slot. */
    struct binding *bindings;
    size_t binding_count;
};

static struct p11a_key *allocate(bool named)
{
    struct p11a_key *key = calloc(1, sizeof *key);
    if (key) {
        atomic_init(&key->references, 1);
        key->named = named;
    }
    return key;
}

struct p11a_key *p11a_key_ref(struct p11a_key *key)
{
    key->references++;
    return key;
}

void p11a_key_free(struct p11a_key *key)
{
    if (!key || --key->references > 0)
        return;
    p11a_lock();
    for (size_t slot = 0; slot < key->binding_count; slot++) {
        if (key->bindings[slot].handle)
            p11a_pool_release_locked(slot, key->bindings[slot].generation, key->bindings[slot].handle);
    }
    p11a_unlock();
    p11a_buffer_free(&key->storage);
    free(key->bindings);
    free(key);
}

const struct p11a_key_info *p11a_key_info(const struct p11a_key *key)
{
    return key->named ? &key->info : NULL;
}

uint32_t p11a_key_bits(const struct p11a_key *key)
{
    const struct p11a_key_type_info *type = p11a_key_type_info(key->info.key.type);
    const struct p11a_bytes modulus = key->info.key.public_parts[0];

    if (type && type->curve_bits)
        return type->curve_bits;
    for (size_t i = 0; i < modulus.len; i++) {
        if (modulus.data[i])
            return (uint32_t)(8 * (modulus.len - i - 1)) + 32 - (uint32_t)__builtin_clz(modulus.data[i]);
    }
    return 0;
}

static size_t total_len(const struct p11a_bytes *parts, size_t count)
{
    size_t total = 0;
    for (size_t i = 0; i < count; i++)
        total += parts[i].len;
    return total;
}

/* storage has room for them all, so it does not move. */
static void keep_parts(struct p11a_buffer *storage, struct p11a_bytes *parts, size_t count)
{
    for (size_t i = 0; i < count; i++) {
        const uint8_t *copy = storage->data + storage->len;
        p11a_buffer_append(storage, parts[i]);
        parts[i].data = copy;
    }
}

bool p11a_key_new(const struct p11a_key_parts *parts, struct p11a_key **made, struct p11a_error *error)
{
    if (parts->public_count > P11A_MAX_PARTS || parts->private_count > P11A_MAX_PARTS)
        return p11a_fail(error, P11A_ERR_UNSUPPORTED, "a key may have at most %d parts of each kind", P11A_MAX_PARTS);

    size_t size =
        total_len(parts->public_parts, parts->public_count) + total_len(parts->private_parts, parts->private_count);
    struct p11a_key *key = allocate(false);
    if (!key || !p11a_buffer_reserve(&key->storage, size ? size : 1)) {
        p11a_key_free(key);
        return p11a_fail(error, P11A_ERR_MEMORY, "out of memory");
    }
    key->info.key = *parts;
    keep_parts(&key->storage, key->info.key.public_parts, parts->public_count);
    keep_parts(&key->storage, key->info.key.private_parts, parts->private_count);
    *made = key;
    return true;
}

static struct binding find_binding(const struct p11a_key *key, const struct p11a_conn *conn)
{
    struct binding binding = {0};
    p11a_lock();
    if (conn->slot < key->binding_count && key->bindings[conn->slot].generation == conn->generation)
        binding = key->bindings[conn->slot];
    p11a_unlock();
    return binding;
}

static bool store_binding(struct p11a_call *call, struct p11a_key *key, struct binding binding)
{
    size_t slot = call->conn->slot;
    binding.generation = call->conn->generation;

    p11a_lock();
    struct binding *grown = slot < key->binding_count ? NULL : reallocarray(key->bindings, slot + 1, sizeof *grown);
    if (grown) {
        memset(grown + key->binding_count, 0, (slot + 1 - key->binding_count) * sizeof *grown);
        key->bindings = grown;
        key->binding_count = slot + 1;
    }
    bool fits = slot < key->binding_count;
    if (fits)
        key->bindings[slot] = binding;
    else if (binding.handle)
        p11a_pool_release_locked(slot, binding.generation, binding.handle);
    p11a_unlock();
    return fits || p11a_fail(call->error, P11A_ERR_MEMORY, "out of memory");
}

/* *reply is the body, for a caller that wants the key's description. */
static bool open_named(struct p11a_call *call, struct p11a_bytes name, struct p11a_bytes id, uint32_t *handle,
                       struct p11a_bytes *reply)
{
    struct p11a_key_info info;

    p11a_encode_open_key(&call->conn->out, p11a_call_next_id(call), name, id);
    if (!p11a_exchange(call, -1, reply))
        return false;
    if (!p11a_parse_opened_key(*reply, handle, &info) ||
        (id.len && (info.id.len != id.len || memcmp(info.id.data, id.data, id.len) != 0)))
        return p11a_conn_malformed(call->conn, call->error);
    return true;
}

static bool load_transparent(struct p11a_call *call, struct p11a_key *key, uint32_t *handle)
{
    struct p11a_bytes reply;

    p11a_encode_load_key(&call->conn->out, p11a_call_next_id(call), &key->info.key);
    if (p11a_exchange(call, -1, &reply))
        return p11a_parse_handle(reply, handle) || p11a_conn_malformed(call->conn, call->error);
    /* A key that the daemon finds malformed may still be one that the host can use. */
    if (call->error->code == P11A_ERR_UNSUPPORTED || call->error->code == P11A_ERR_INVALID) {
        store_binding(call, key, (struct binding){.declined_until = p11a_now() + DECLINE_MS});
        call->error->code = P11A_ERR_UNSUPPORTED;
    }
    return false;
}

bool p11a_key_bind(struct p11a_call *call, struct p11a_key *key, const struct p11a_request *request, uint32_t *handle)
{
    struct p11a_bytes reply;

    /* Only a named key's signature neither gives the listener a secret nor takes its word. */
    bool harmless = key && key->named && request->verb == P11A_SIGN;
    *handle = 0;
    if (!harmless && !p11a_call_check_peer(call))
        return false;
    if (!key)
        return true;

    struct binding known = find_binding(key, call->conn);
    *handle = known.handle;
    if (known.handle)
        return true;
    if (p11a_now() < known.declined_until && call->options.has_fallback && p11a_fallback_allowed())
        return p11a_fail(call->error, P11A_ERR_UNSUPPORTED, "the daemon declined this key");

    bool ok = key->named ? open_named(call, key->info.name, key->info.id, handle, &reply)
                         : load_transparent(call, key, handle);
    return ok && store_binding(call, key, (struct binding){.handle = *handle});
}

/* The handle stays with the key, so the daemon keeps this very key over a reload. */
static bool describe(struct p11a_call *call, struct p11a_key *key, const char *name, struct p11a_bytes id)
{
    struct p11a_bytes reply;
    uint32_t handle;

    if (!open_named(call, (struct p11a_bytes){(const uint8_t *)name, strlen(name)}, id, &handle, &reply) ||
        !store_binding(call, key, (struct binding){.handle = handle}))
        return false;
    p11a_buffer_append(&key->storage, reply);
    if (!p11a_parse_opened_key(p11a_buffer_bytes(&key->storage), &handle, &key->info))
        return p11a_fail(call->error, P11A_ERR_MEMORY, "out of memory");
    return true;
}

bool p11a_key_open(const char *name, struct p11a_bytes id, struct p11a_key **opened, struct p11a_error *error)
{
    struct p11a_key *key = allocate(true);
    if (!key)
        return p11a_fail(error, P11A_ERR_MEMORY, "out of memory");

    struct p11a_call call = p11a_call_start((struct p11a_options){0}, error);
    bool ok;
    do
        ok = p11a_call_connect(&call) && describe(&call, key, name, id);
    while (!ok && p11a_call_retry(&call));
    p11a_call_end(&call);

    if (ok)
        *opened = key;
    else
        p11a_key_free(key);
    return ok;
}

static bool fetch_list(struct p11a_call *call, struct p11a_key_list *list)
{
    struct p11a_bytes reply;

    p11a_encode_list_keys(&call->conn->out, p11a_call_next_id(call));
    if (!p11a_exchange(call, -1, &reply))
        return false;
    if (!p11a_parse_key_list(reply, &list->count, NULL))
        return p11a_conn_malformed(call->conn, call->error);

    list->storage = malloc(reply.len);
    list->keys = calloc(list->count + 1, sizeof *list->keys);
    if (!list->storage || !list->keys)
        return p11a_fail(call->error, P11A_ERR_MEMORY, "out of memory");
    memcpy(list->storage, reply.data, reply.len);
    p11a_parse_key_list((struct p11a_bytes){list->storage, reply.len}, &list->count, list->keys);
    return true;
}

bool p11a_list_keys(struct p11a_key_list *list, struct p11a_error *error)
{
    struct p11a_call call = p11a_call_start((struct p11a_options){0}, error);
    bool ok;

    *list = (struct p11a_key_list){0};
    do
        ok = p11a_call_connect(&call) && fetch_list(&call, list);
    while (!ok && p11a_call_retry(&call));
    p11a_call_end(&call);

    if (!ok)
        p11a_key_list_free(list);
    return ok;
}

void p11a_key_list_free(struct p11a_key_list *list)
{
    free(list->keys);
    free(list->storage);
    *list = (struct p11a_key_list){0};
}
