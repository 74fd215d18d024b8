#include "gcm_record.h"

#include <string.h>

enum { LENGTH_OFFSET = P11A_RECORD_HEADER - 2, OVERHEAD = P11A_RECORD_NONCE + P11A_RECORD_TAG };

static bool too_short(struct p11a_error *error)
{
    return p11a_fail(error, P11A_ERR_INVALID, "the TLS record is too short");
}

/* libssl gives the length of the record so far, but that of the payload is what is authenticated. */
bool p11a_gcm_record_expect(struct p11a_gcm_record *record, bool encrypt, struct p11a_bytes header,
                            struct p11a_error *error)
{
    if (header.len != P11A_RECORD_HEADER)
        return too_short(error);
    size_t len = (size_t)header.data[LENGTH_OFFSET] << 8 | header.data[LENGTH_OFFSET + 1];
    size_t overhead = encrypt ? P11A_RECORD_NONCE : OVERHEAD;
    if (len < overhead)
        return too_short(error);

    memcpy(record->header, header.data, LENGTH_OFFSET);
    record->header[LENGTH_OFFSET] = (uint8_t)((len - overhead) >> 8);
    record->header[LENGTH_OFFSET + 1] = (uint8_t)(len - overhead);
    record->expected = true;
    return true;
}

bool p11a_gcm_record_accept(struct p11a_gcm_record *record, struct p11a_bytes input, const uint8_t *output,
                            struct p11a_error *error)
{
    record->expected = false;
    if (!output || output != input.data)
        return p11a_fail(error, P11A_ERR_INVALID, "a TLS record must be done in place");
    return input.len >= OVERHEAD || too_short(error);
}

bool p11a_gcm_record_transform(const struct p11a_gcm_record *record, bool encrypt, uint8_t *bytes, size_t *len,
                               const struct p11a_gcm_steps *steps, struct p11a_gcm_context *context)
{
    const struct p11a_bytes header = {record->header, sizeof record->header};
    const size_t payload_len = *len - OVERHEAD;
    uint8_t *payload = bytes + P11A_RECORD_NONCE, *tag = payload + payload_len;

    bool ok = (encrypt ? steps->begin_sending(context, bytes) : steps->begin_receiving(context, bytes, tag)) &&
              steps->transform(context, header, payload, payload_len) && (!encrypt || steps->get_tag(context, tag));
    if (!ok)
        explicit_bzero(payload, payload_len);
    else if (!encrypt)
        *len = payload_len;
    return ok;
}
