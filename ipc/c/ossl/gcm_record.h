/*
 * TLS 1.2's AES-GCM records: a nonce, the payload and a tag, transformed in place.
 * libssl gives a record's header first, and the record as the next input.
 * One thread at a time.
 */
#ifndef P11A_GCM_RECORD_H
#define P11A_GCM_RECORD_H

#include "../client/client.h"

enum { P11A_RECORD_HEADER = 13, P11A_RECORD_NONCE = 8, P11A_RECORD_TAG = 16 };

/* All zero expects none. */
struct p11a_gcm_record {
    bool expected;
    uint8_t header[P11A_RECORD_HEADER];
};

/* A library's GCM, which each defines for itself. */
struct p11a_gcm_context;

/* The steps of one message, in their order. Each reports its own failure. */
struct p11a_gcm_steps {
    /* A sender takes its next IV and writes that IV's end. A receiver is told the end, and the tag. */
    bool (*begin_sending)(struct p11a_gcm_context *context, uint8_t nonce[P11A_RECORD_NONCE]);
    bool (*begin_receiving)(struct p11a_gcm_context *context, uint8_t nonce[P11A_RECORD_NONCE],
                            uint8_t tag[P11A_RECORD_TAG]);
    /* Authenticates header and transforms payload, and ends the message. */
    bool (*transform)(struct p11a_gcm_context *context, struct p11a_bytes header, uint8_t *payload, size_t len);
    bool (*get_tag)(struct p11a_gcm_context *context, uint8_t tag[P11A_RECORD_TAG]);
};

/* Takes the header of the next record. */
bool p11a_gcm_record_expect(struct p11a_gcm_record *record, bool encrypt, struct p11a_bytes header,
                            struct p11a_error *error);

/* Checks that input can be the expected record. Either way, no other is then expected. */
bool p11a_gcm_record_accept(struct p11a_gcm_record *record, struct p11a_bytes input, const uint8_t *output,
                            struct p11a_error *error);

/*
 * Transforms an accepted record of *len bytes. A receiver's *len becomes that of
 * the payload, which stays after the nonce. A failure wipes the payload.
 */
bool p11a_gcm_record_transform(const struct p11a_gcm_record *record, bool encrypt, uint8_t *bytes, size_t *len,
                               const struct p11a_gcm_steps *steps, struct p11a_gcm_context *context);

#endif
