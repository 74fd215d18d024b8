#include "der.h"

enum { LONG_FORM = 0x80 };

bool p11a_der_take(struct p11a_bytes *rest, uint8_t tag, struct p11a_der *element)
{
    if (rest->len < 2 || rest->data[0] != tag)
        return false;
    size_t start = 2, len = rest->data[1];
    if (len & LONG_FORM) {
        size_t width = len - LONG_FORM;
        if (width < 1 || width > 3 || rest->len - start < width)
            return false;
        for (len = 0; width > 0; width--)
            len = len << 8 | rest->data[start++];
    }
    if (rest->len - start < len)
        return false;
    *element = (struct p11a_der){.whole = {rest->data, start + len}, .content = {rest->data + start, len}};
    *rest = (struct p11a_bytes){rest->data + start + len, rest->len - start - len};
    return true;
}

bool p11a_der_is_shortest(const struct p11a_der *element)
{
    size_t len = element->content.len, header = 2;

    for (size_t rest = len < LONG_FORM ? 0 : len; rest; rest >>= 8)
        header++;
    return element->whole.len == header + len;
}
