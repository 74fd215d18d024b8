/*
 * The wire format of docs/protocol.md: encoding requests and parsing replies.
 * Internal to the client. No I/O and no shared state.
 */
#ifndef P11A_WIRE_H
#define P11A_WIRE_H

#include "manage.h"

enum {
    P11A_PROTOCOL = 1,
    P11A_TAKES_CHAINS = 1, /* in Hello */
    P11A_TAKES_ANY_KEY = 2,
    P11A_HEADER_SIZE = 12,
    P11A_MAX_INLINE = 1 << 20,
    P11A_MAX_REQUEST = P11A_MAX_INLINE + (64 << 10),
    P11A_MAX_REPLY = 64 << 20,
    P11A_REPLY_BIT = 0x80,
    P11A_FLAG_REQUIRE_HARDWARE = 1,
    P11A_FLAG_LEGACY = 2,
    P11A_FLAG_NO_RAW_RSA = 4,
    P11A_FLAG_PREHASH = 8,
    P11A_FLAG_ADVISES = 16,
    P11A_FLAG_WHEN_FASTER = 32,
    P11A_FLAG_UNSETTLED = 64,
    P11A_FLAG_MAKES_PAIRS = 128,
    P11A_MAX_KEPT = 32, /* rows of advice; work that further ones name is sent */
};

enum p11a_frame_type {
    P11A_FRAME_HELLO = 1, P11A_FRAME_OPEN_KEY, P11A_FRAME_LOAD_KEY, P11A_FRAME_RELEASE, P11A_FRAME_LIST_KEYS,
    P11A_FRAME_OPERATE, P11A_FRAME_OPEN_STREAM, P11A_FRAME_UPDATE, P11A_FRAME_COPY_STREAM,
    P11A_FRAME_SHARE_MEMORY, P11A_FRAME_FALLBACKS, P11A_FRAME_CONTROL, P11A_FRAME_ADVISE = 15, P11A_FRAME_MAKE_PAIR,
};

/* A request's input: in the frame, or at these places in shared memory. */
struct p11a_payload {
    struct p11a_bytes input;
    bool shared;
    uint32_t input_offset, output_offset, output_room;
};

/* Each of these appends one whole frame. */
void p11a_encode_hello(struct p11a_buffer *out, uint32_t id, const char *client);
void p11a_encode_open_key(struct p11a_buffer *out, uint32_t id, struct p11a_bytes name, struct p11a_bytes key_id);
void p11a_encode_load_key(struct p11a_buffer *out, uint32_t id, const struct p11a_key_parts *key);
void p11a_encode_list_keys(struct p11a_buffer *out, uint32_t id);
void p11a_encode_advise(struct p11a_buffer *out, uint32_t id);
void p11a_encode_operate(struct p11a_buffer *out, uint32_t id, uint32_t key, uint32_t timeout_ms,
                         const struct p11a_request *request, const struct p11a_payload *payload);
void p11a_encode_open_stream(struct p11a_buffer *out, uint32_t id, uint32_t key, const struct p11a_request *request);
void p11a_encode_update(struct p11a_buffer *out, uint32_t id, uint32_t stream, uint32_t timeout_ms, bool final,
                        const struct p11a_payload *payload);
void p11a_encode_fallbacks(struct p11a_buffer *out, uint32_t id, enum p11a_algorithm algorithm, enum p11a_verb verb,
                           uint32_t count);
void p11a_encode_make_pair(struct p11a_buffer *out, uint32_t id, enum p11a_key_type type, uint32_t bits);
void p11a_encode_change(struct p11a_buffer *out, uint32_t id, const struct p11a_change *change);
void p11a_encode_list_labels(struct p11a_buffer *out, uint32_t id);
/* Release, CopyStream and ShareMemory are each one number. */
void p11a_encode_number(struct p11a_buffer *out, uint32_t id, enum p11a_frame_type type, uint32_t number);

struct p11a_header {
    uint32_t length, id;
    uint8_t type, status;
};

struct p11a_welcome {
    uint16_t version;
    uint32_t flags;
    uint64_t algorithms, proved;
};

enum p11a_keep_condition { P11A_KEEP_ALWAYS, P11A_KEEP_IF_TUNED };

struct p11a_kept {
    enum p11a_algorithm algorithm;
    enum p11a_keep_condition condition;
    uint32_t min_bits, max_bits;
};

struct p11a_advice {
    uint32_t flags;
    size_t count;
    struct p11a_kept kept[P11A_MAX_KEPT];
};

struct p11a_output {
    uint32_t shared_len;
    struct p11a_bytes output, tag;
};

/* Each of these returns whether the bytes are well formed. Results point into them. */
bool p11a_parse_header(const uint8_t bytes[P11A_HEADER_SIZE], struct p11a_header *header);
bool p11a_parse_welcome(struct p11a_bytes body, struct p11a_welcome *welcome);
bool p11a_parse_advice(struct p11a_bytes body, struct p11a_advice *advice);
bool p11a_parse_handle(struct p11a_bytes body, uint32_t *handle);
bool p11a_parse_opened_key(struct p11a_bytes body, uint32_t *handle, struct p11a_key_info *info);
bool p11a_parse_output(struct p11a_bytes body, struct p11a_output *output);
bool p11a_parse_pair(struct p11a_bytes body, struct p11a_key_parts *key);
/* These set *count, and fill the array unless it is NULL. So call them twice. */
bool p11a_parse_labels(struct p11a_bytes body, size_t *count, struct p11a_labels *labels);
bool p11a_parse_key_list(struct p11a_bytes body, size_t *count, struct p11a_key_info *keys);

#endif
