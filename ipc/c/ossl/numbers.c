#include "numbers.h"

#include <string.h>

struct p11a_bytes p11a_widen(struct p11a_bytes number, size_t width, uint8_t block[P11A_MAX_MODULUS])
{
    if (number.len == 0 || number.len >= width || width > P11A_MAX_MODULUS)
        return number;
    memset(block, 0, width - number.len);
    memcpy(block + width - number.len, number.data, number.len);
    return (struct p11a_bytes){block, width};
}

bool p11a_pair_join(const BIGNUM *r, const BIGNUM *s, size_t width, uint8_t pair[P11A_MAX_PAIR])
{
    return r && s && 2 * width <= P11A_MAX_PAIR && !BN_is_negative(r) && !BN_is_negative(s) &&
           BN_bn2binpad(r, pair, (int)width) >= 0 && BN_bn2binpad(s, pair + width, (int)width) >= 0;
}

bool p11a_pair_split(struct p11a_bytes pair, BIGNUM **r, BIGNUM **s)
{
    int width = (int)pair.len / 2;

    *r = BN_bin2bn(pair.data, width, NULL);
    *s = BN_bin2bn(pair.data + width, width, NULL);
    if (*r && *s)
        return true;
    BN_free(*r);
    BN_free(*s);
    return false;
}
