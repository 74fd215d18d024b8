#include "attributes.h"

#include <string.h>

struct header {
    CK_ATTRIBUTE_TYPE type;
    size_t len;
};

void p11m_put(struct p11a_buffer *list, CK_ATTRIBUTE_TYPE type, struct p11a_bytes bytes)
{
    const struct header header = {type, bytes.len};

    if (!p11a_buffer_reserve(list, sizeof header + bytes.len))
        return;
    p11a_buffer_append(list, (struct p11a_bytes){(const uint8_t *)&header, sizeof header});
    p11a_buffer_append(list, bytes);
}

void p11m_put_flag(struct p11a_buffer *list, CK_ATTRIBUTE_TYPE type, bool flag)
{
    p11m_put(list, type, (struct p11a_bytes){&(CK_BBOOL){flag}, sizeof(CK_BBOOL)});
}

void p11m_put_number(struct p11a_buffer *list, CK_ATTRIBUTE_TYPE type, CK_ULONG number)
{
    p11m_put(list, type, (struct p11a_bytes){(const uint8_t *)&number, sizeof number});
}

void p11m_put_missing(struct p11a_buffer *list, const struct p11a_buffer *from)
{
    struct header header;

    for (size_t at = 0; at < from->len; at += header.len) {
        memcpy(&header, from->data + at, sizeof header);
        at += sizeof header;
        if (!p11m_get(list, header.type).data)
            p11m_put(list, header.type, (struct p11a_bytes){from->data + at, header.len});
    }
}

struct p11a_bytes p11m_get(const struct p11a_buffer *list, CK_ATTRIBUTE_TYPE type)
{
    struct header header;

    for (size_t at = 0; at < list->len; at += header.len) {
        memcpy(&header, list->data + at, sizeof header);
        at += sizeof header;
        if (header.type == type)
            return (struct p11a_bytes){list->data + at, header.len};
    }
    return (struct p11a_bytes){0};
}

bool p11m_get_flag(const struct p11a_buffer *list, CK_ATTRIBUTE_TYPE type)
{
    struct p11a_bytes bytes = p11m_get(list, type);
    return bytes.len == sizeof(CK_BBOOL) && bytes.data[0];
}

CK_ULONG p11m_get_number(const struct p11a_buffer *list, CK_ATTRIBUTE_TYPE type)
{
    struct p11a_bytes bytes = p11m_get(list, type);
    CK_ULONG number = CK_UNAVAILABLE_INFORMATION;

    if (bytes.len == sizeof number)
        memcpy(&number, bytes.data, sizeof number);
    return number;
}

bool p11m_equal(struct p11a_bytes a, struct p11a_bytes b)
{
    return a.len == b.len && (a.len == 0 || memcmp(a.data, b.data, a.len) == 0);
}

uint64_t p11m_mix(uint64_t hash, struct p11a_bytes bytes)
{
    for (size_t i = 0; i < bytes.len; i++)
        hash = (hash ^ bytes.data[i]) * UINT64_C(0x100000001b3);
    return hash;
}
