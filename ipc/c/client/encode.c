#include "wire.h"

#include <endian.h>
#include <string.h>

static void put_u8(struct p11a_buffer *out, uint8_t value)
{
    p11a_buffer_append(out, (struct p11a_bytes){&value, 1});
}

static void put_u16(struct p11a_buffer *out, uint16_t value)
{
    value = htobe16(value);
    p11a_buffer_append(out, (struct p11a_bytes){(const uint8_t *)&value, sizeof value});
}

static void put_u32(struct p11a_buffer *out, uint32_t value)
{
    value = htobe32(value);
    p11a_buffer_append(out, (struct p11a_bytes){(const uint8_t *)&value, sizeof value});
}

static void put_bytes(struct p11a_buffer *out, struct p11a_bytes bytes)
{
    put_u32(out, (uint32_t)bytes.len);
    p11a_buffer_append(out, bytes);
}

static void put_text(struct p11a_buffer *out, const char *text)
{
    put_bytes(out, (struct p11a_bytes){(const uint8_t *)text, strlen(text)});
}

static void put_parts(struct p11a_buffer *out, const struct p11a_bytes *parts, size_t count)
{
    put_u8(out, (uint8_t)count);
    for (size_t i = 0; i < count; i++)
        put_bytes(out, parts[i]);
}

static void put_key(struct p11a_buffer *out, const struct p11a_key_parts *key)
{
    put_u8(out, key->type);
    put_u32(out, key->bits);
    put_parts(out, key->public_parts, key->public_count);
    put_parts(out, key->private_parts, key->private_count);
}

static void put_params(struct p11a_buffer *out, const struct p11a_request *request)
{
    const uint8_t kinds[] = {request->algorithm, request->verb, request->padding, request->hash, request->mgf_hash};
    p11a_buffer_append(out, (struct p11a_bytes){kinds, sizeof kinds});
    put_u32(out, (uint32_t)request->size);
    put_bytes(out, request->extra);
    put_bytes(out, request->iv);
    put_bytes(out, request->secret);
    put_bytes(out, request->tag);
}

static void put_payload(struct p11a_buffer *out, const struct p11a_payload *payload)
{
    put_u8(out, payload->shared);
    if (!payload->shared) {
        put_bytes(out, payload->input);
        return;
    }
    put_u32(out, payload->input_offset);
    put_u32(out, (uint32_t)payload->input.len);
    put_u32(out, payload->output_offset);
    put_u32(out, payload->output_room);
}

/* Returns where the frame starts, for finish. */
static size_t begin(struct p11a_buffer *out, uint32_t id, enum p11a_frame_type type)
{
    size_t start = out->len;
    put_u32(out, 0);
    put_u32(out, id);
    put_u32(out, (uint32_t)type << 24);
    return start;
}

/* Fills in the length, or takes back a frame that memory ran out for. */
static void finish(struct p11a_buffer *out, size_t start)
{
    if (out->failed) {
        if (out->len > start)
            explicit_bzero(out->data + start, out->len - start);
        out->len = start;
        return;
    }
    uint32_t length = htobe32((uint32_t)(out->len - start - P11A_HEADER_SIZE));
    memcpy(out->data + start, &length, sizeof length);
}

void p11a_encode_hello(struct p11a_buffer *out, uint32_t id, const char *client)
{
    size_t start = begin(out, id, P11A_FRAME_HELLO);
    p11a_buffer_append(out, (struct p11a_bytes){(const uint8_t *)"P11A", 4});
    put_u16(out, P11A_PROTOCOL);
    put_u16(out, P11A_PROTOCOL);
    put_text(out, client);
    put_u32(out, P11A_TAKES_CHAINS | P11A_TAKES_ANY_KEY);
    finish(out, start);
}

void p11a_encode_open_key(struct p11a_buffer *out, uint32_t id, struct p11a_bytes name, struct p11a_bytes key_id)
{
    size_t start = begin(out, id, P11A_FRAME_OPEN_KEY);
    put_bytes(out, name);
    put_bytes(out, key_id);
    finish(out, start);
}

void p11a_encode_load_key(struct p11a_buffer *out, uint32_t id, const struct p11a_key_parts *key)
{
    size_t start = begin(out, id, P11A_FRAME_LOAD_KEY);
    put_key(out, key);
    finish(out, start);
}

void p11a_encode_list_keys(struct p11a_buffer *out, uint32_t id)
{
    finish(out, begin(out, id, P11A_FRAME_LIST_KEYS));
}

void p11a_encode_advise(struct p11a_buffer *out, uint32_t id)
{
    finish(out, begin(out, id, P11A_FRAME_ADVISE));
}

void p11a_encode_operate(struct p11a_buffer *out, uint32_t id, uint32_t key, uint32_t timeout_ms,
                         const struct p11a_request *request, const struct p11a_payload *payload)
{
    size_t start = begin(out, id, P11A_FRAME_OPERATE);
    put_u32(out, key);
    put_u32(out, timeout_ms);
    put_params(out, request);
    put_payload(out, payload);
    finish(out, start);
}

void p11a_encode_open_stream(struct p11a_buffer *out, uint32_t id, uint32_t key, const struct p11a_request *request)
{
    size_t start = begin(out, id, P11A_FRAME_OPEN_STREAM);
    put_u32(out, key);
    put_params(out, request);
    finish(out, start);
}

void p11a_encode_update(struct p11a_buffer *out, uint32_t id, uint32_t stream, uint32_t timeout_ms, bool final,
                        const struct p11a_payload *payload)
{
    size_t start = begin(out, id, P11A_FRAME_UPDATE);
    put_u32(out, stream);
    put_u32(out, timeout_ms);
    put_u8(out, final);
    put_payload(out, payload);
    finish(out, start);
}

void p11a_encode_fallbacks(struct p11a_buffer *out, uint32_t id, enum p11a_algorithm algorithm, enum p11a_verb verb,
                           uint32_t count)
{
    size_t start = begin(out, id, P11A_FRAME_FALLBACKS);
    put_u8(out, algorithm);
    put_u8(out, verb);
    put_u32(out, count);
    finish(out, start);
}

void p11a_encode_number(struct p11a_buffer *out, uint32_t id, enum p11a_frame_type type, uint32_t number)
{
    size_t start = begin(out, id, type);
    put_u32(out, number);
    finish(out, start);
}

void p11a_encode_make_pair(struct p11a_buffer *out, uint32_t id, enum p11a_key_type type, uint32_t bits)
{
    size_t start = begin(out, id, P11A_FRAME_MAKE_PAIR);
    put_u8(out, type);
    put_u32(out, bits);
    finish(out, start);
}

void p11a_encode_change(struct p11a_buffer *out, uint32_t id, const struct p11a_change *change)
{
    struct p11a_buffer argument = {0};

    put_u8(&argument, change->action);
    put_bytes(&argument, change->name);
    put_bytes(&argument, change->key_id);
    put_bytes(&argument, change->object_id);
    put_bytes(&argument, change->certificate_label);
    put_bytes(&argument, change->certificate);
    put_u8(&argument, (uint8_t)change->uses);
    put_key(&argument, &change->key);

    size_t start = begin(out, id, P11A_FRAME_CONTROL);
    put_text(out, "objects change");
    put_bytes(out, p11a_buffer_bytes(&argument));
    out->failed |= argument.failed;
    finish(out, start);
    p11a_buffer_free(&argument);
}

void p11a_encode_list_labels(struct p11a_buffer *out, uint32_t id)
{
    size_t start = begin(out, id, P11A_FRAME_CONTROL);
    put_text(out, "objects labels");
    put_text(out, "");
    finish(out, start);
}
