/*
 * Our algorithms for keys are mirrors of the default provider's: one for each that
 * it has for one of our kinds, under the same names and with the same functions.
 * OpenSSL acts on which functions an algorithm has, and that differs by release.
 *
 * Some functions are not told which algorithm they serve. So each mirror takes a
 * numbered slot, for which a macro has compiled those functions.
 */
#ifndef P11A_PROVIDER_MIRROR_H
#define P11A_PROVIDER_MIRROR_H

#include "key.h"

enum { P11A_MAX_FUNCTIONS = 36 };

/* A dispatch table by value, which spares the loader a relocation for each function of each slot. */
struct p11a_slot_functions {
    OSSL_DISPATCH rows[8];
};

/* One mirror. Read-only once it is made, and never freed. */
struct p11a_mirror {
    const struct p11a_kind *kind;
    const OSSL_ALGORITHM *host;
    OSSL_ALGORITHM ours;
    OSSL_DISPATCH functions[P11A_MAX_FUNCTIONS];
};

/* How one operation is mirrored. A function that none of these three names is left out. */
struct p11a_operation {
    int id;
    const OSSL_DISPATCH *shared;                       /* ours, for every slot */
    struct p11a_slot_functions (*of_slot)(size_t slot); /* ours, for one slot */
    int borrowed[4];                                   /* the host's own, which take none of our objects */
    size_t slots;
    const struct p11a_mirror **mirrors; /* by slot, NULL past the last */
};

/* Fills operation->mirrors, if that has not been done. False when out of memory. Not thread-safe. */
bool p11a_make_mirrors(const struct p11a_operation *operation);

/* These call X with the number of each slot, in octal. */
#define P11A_8_SLOTS(X, high) X(high##0) X(high##1) X(high##2) X(high##3) X(high##4) X(high##5) X(high##6) X(high##7)
#define P11A_16_SLOTS(X) P11A_8_SLOTS(X, 00) P11A_8_SLOTS(X, 01)
#define P11A_64_SLOTS(X, high)                                                                         \
    P11A_8_SLOTS(X, high##0) P11A_8_SLOTS(X, high##1) P11A_8_SLOTS(X, high##2) P11A_8_SLOTS(X, high##3) \
    P11A_8_SLOTS(X, high##4) P11A_8_SLOTS(X, high##5) P11A_8_SLOTS(X, high##6) P11A_8_SLOTS(X, high##7)

#endif
