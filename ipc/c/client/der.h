/* As much DER as reference files and attributes need. Results point into the input. No shared state. */
#ifndef P11A_DER_H
#define P11A_DER_H

#include "op.h"

enum { P11A_DER_INTEGER = 0x02, P11A_DER_OCTET_STRING = 0x04, P11A_DER_UTF8 = 0x0c, P11A_DER_SEQUENCE = 0x30 };

struct p11a_der {
    struct p11a_bytes whole, content;
};

/* Takes the element at the front of *rest, if it is whole and has this tag. */
bool p11a_der_take(struct p11a_bytes *rest, uint8_t tag, struct p11a_der *element);

/* Whether its length is written in the fewest bytes, as strict DER demands. */
bool p11a_der_is_shortest(const struct p11a_der *element);

#endif
