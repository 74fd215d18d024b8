#include "der.h"
#include "wire.h"

/* Once a read fails, later ones yield zeros, so a parser checks only at its end. */
struct reader {
    struct p11a_bytes rest;
    bool failed;
};

static struct p11a_bytes take(struct reader *r, size_t len)
{
    r->failed |= len > r->rest.len;
    if (r->failed || len == 0)
        return (struct p11a_bytes){0};
    struct p11a_bytes taken = {r->rest.data, len};
    r->rest.data += len;
    r->rest.len -= len;
    return taken;
}

static uint32_t take_number(struct reader *r, size_t width)
{
    struct p11a_bytes bytes = take(r, width);
    uint32_t value = 0;
    for (size_t i = 0; i < bytes.len; i++)
        value = value << 8 | bytes.data[i];
    return value;
}

static struct p11a_bytes take_bytes(struct reader *r)
{
    return take(r, take_number(r, 4));
}

static void take_parts(struct reader *r, struct p11a_bytes parts[P11A_MAX_PARTS], size_t *taken)
{
    size_t count = take_number(r, 1);
    r->failed |= count > P11A_MAX_PARTS;
    while (!r->failed && *taken < count)
        parts[(*taken)++] = take_bytes(r);
}

static void take_key(struct reader *r, struct p11a_key_parts *key)
{
    *key = (struct p11a_key_parts){0};
    key->type = take_number(r, 1);
    key->bits = take_number(r, 4);
    take_parts(r, key->public_parts, &key->public_count);
    take_parts(r, key->private_parts, &key->private_count);
}

static void take_info(struct reader *r, struct p11a_key_info *info)
{
    *info = (struct p11a_key_info){0};
    info->name = take_bytes(r);
    info->id = take_bytes(r);
    info->uses = take_number(r, 1);
    take_key(r, &info->key);
    r->failed |= info->key.private_count != 0;
    info->spki = take_bytes(r);
    info->certificate = take_bytes(r);

    struct p11a_bytes chain = info->certificate;
    struct p11a_der leaf;
    if (p11a_der_take(&chain, P11A_DER_SEQUENCE, &leaf) && chain.len > 0) {
        info->certificate = leaf.whole;
        info->issuers = chain;
    }
}

static bool ended(const struct reader *r)
{
    return !r->failed && r->rest.len == 0;
}

bool p11a_parse_header(const uint8_t bytes[P11A_HEADER_SIZE], struct p11a_header *header)
{
    struct reader r = {.rest = {bytes, P11A_HEADER_SIZE}};
    header->length = take_number(&r, 4);
    header->id = take_number(&r, 4);
    header->type = (uint8_t)take_number(&r, 1);
    header->status = (uint8_t)take_number(&r, 1);
    return header->length <= P11A_MAX_REPLY && (header->type & P11A_REPLY_BIT) && take_number(&r, 2) == 0;
}

bool p11a_parse_welcome(struct p11a_bytes body, struct p11a_welcome *welcome)
{
    struct reader r = {.rest = body};
    welcome->version = (uint16_t)take_number(&r, 2);
    welcome->flags = take_number(&r, 4);
    take_bytes(&r); /* the daemon's release */
    struct p11a_bytes offered = take_bytes(&r);
    welcome->algorithms = welcome->proved = 0;
    for (size_t i = 0; i < offered.len; i++) {
        enum { PROVED = 128 };
        unsigned algorithm = offered.data[i] % PROVED;
        if (p11a_algorithm_info(algorithm))
            *(offered.data[i] & PROVED ? &welcome->proved : &welcome->algorithms) |= UINT64_C(1) << algorithm;
    }
    return ended(&r) && welcome->version == P11A_PROTOCOL;
}

bool p11a_parse_advice(struct p11a_bytes body, struct p11a_advice *advice)
{
    struct reader r = {.rest = body};
    advice->flags = take_number(&r, 4);
    advice->count = 0;
    for (uint32_t left = take_number(&r, 4); left > 0 && !r.failed; left--) {
        struct p11a_kept row;
        row.algorithm = take_number(&r, 1);
        row.condition = take_number(&r, 1);
        row.min_bits = take_number(&r, 4);
        row.max_bits = take_number(&r, 4);
        if (advice->count < P11A_MAX_KEPT)
            advice->kept[advice->count++] = row;
    }
    return ended(&r);
}

bool p11a_parse_handle(struct p11a_bytes body, uint32_t *handle)
{
    struct reader r = {.rest = body};
    *handle = take_number(&r, 4);
    return ended(&r) && *handle != 0;
}

bool p11a_parse_opened_key(struct p11a_bytes body, uint32_t *handle, struct p11a_key_info *info)
{
    struct reader r = {.rest = body};
    *handle = take_number(&r, 4);
    take_info(&r, info);
    return ended(&r) && *handle != 0;
}

bool p11a_parse_output(struct p11a_bytes body, struct p11a_output *output)
{
    struct reader r = {.rest = body};
    output->shared_len = take_number(&r, 4);
    output->output = take_bytes(&r);
    output->tag = take_bytes(&r);
    return ended(&r) && output->tag.len <= P11A_MAX_TAG && !(output->shared_len && output->output.len);
}

bool p11a_parse_key_list(struct p11a_bytes body, size_t *count, struct p11a_key_info *keys)
{
    struct reader r = {.rest = body};
    struct p11a_key_info unwanted;
    *count = take_number(&r, 4);
    for (size_t i = 0; i < *count && !r.failed; i++)
        take_info(&r, keys ? &keys[i] : &unwanted);
    return ended(&r);
}

bool p11a_parse_pair(struct p11a_bytes body, struct p11a_key_parts *key)
{
    struct reader r = {.rest = body};
    take_key(&r, key);
    return ended(&r) && key->public_count > 0 && key->private_count > 0;
}

bool p11a_parse_labels(struct p11a_bytes body, size_t *count, struct p11a_labels *labels)
{
    struct reader outer = {.rest = body};
    struct reader r = {.rest = take_bytes(&outer)};
    struct p11a_labels unwanted;
    *count = take_number(&r, 4);
    for (size_t i = 0; i < *count && !r.failed; i++) {
        struct p11a_labels *each = labels ? &labels[i] : &unwanted;
        each->name = take_bytes(&r);
        each->object_id = take_bytes(&r);
        each->certificate_label = take_bytes(&r);
    }
    return ended(&outer) && ended(&r);
}
