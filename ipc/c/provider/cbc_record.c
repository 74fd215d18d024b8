/* The end of a TLS record in a CBC or stream suite. No branch or address here depends on the padding. */
#include <limits.h>
#include <openssl/rand.h>
#include <string.h>

#include "cipher.h"

enum { MAX_PADDING = 256 }; /* with its length byte */

/* Keeps the compiler from turning a mask back into a branch. */
static size_t opaque(size_t mask)
{
    __asm__("" : "+r"(mask));
    return mask;
}

/* All ones if a < b. Both are far below SIZE_MAX / 2. */
static size_t below(size_t a, size_t b)
{
    return opaque(0 - ((a - b) >> (sizeof a * CHAR_BIT - 1)));
}

static size_t equal(size_t a, size_t b)
{
    return below(a ^ b, 1);
}

bool p11a_cbc_record_strip(const uint8_t *record, size_t *len, bool padded, uint8_t *mac, size_t mac_size)
{
    if (*len < mac_size + padded)
        return p11a_raise("the TLS record is too short");
    size_t rest = *len - mac_size; /* the data and the padding */
    if (!padded) {
        memcpy(mac, record + rest, mac_size);
        *len = rest;
        return true;
    }

    size_t reach = rest < MAX_PADDING ? rest : MAX_PADDING;
    size_t value = record[*len - 1], good = below(value, rest);
    for (size_t i = 0; i < reach; i++)
        good &= below(value, i) | equal(record[*len - 1 - i], value);
    size_t padding = good & (value + 1);
    *len = rest - padding;

    /* With encrypt-then-MAC the record is already known to be the peer's. */
    if (mac_size == 0)
        return good != 0 || p11a_raise("the TLS record's padding is bad");

    if (RAND_bytes_ex(p11a_private_host()->library, mac, mac_size, 0) <= 0)
        return false;
    for (size_t guess = 1; guess <= reach; guess++) {
        uint8_t right = (uint8_t)equal(guess, padding);

        for (size_t i = 0; i < mac_size; i++)
            mac[i] ^= right & (mac[i] ^ record[rest - guess + i]);
    }
    return true;
}
