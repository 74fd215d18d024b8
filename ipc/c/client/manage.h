/* Making key pairs, and the few changes to named keys that PKCS#11 can ask for. client.h's conventions hold. */
#ifndef P11A_MANAGE_H
#define P11A_MANAGE_H

#include "buffer.h"

/*
 * Has the daemon make a pair, of which it keeps nothing; p11a_daemon says whether it can. *parts points
 * into storage, which the caller frees. After an RSA key's primes come its two exponents and its coefficient.
 */
bool p11a_make_pair(enum p11a_key_type type, uint32_t bits, struct p11a_key_parts *parts, struct p11a_buffer *storage,
                    struct p11a_error *error);

/* The numbers are the ones on the wire. docs/protocol.md says which fields each action reads. */
enum p11a_action { P11A_ADD_KEY = 1, P11A_RELABEL, P11A_ADD_CERTIFICATE, P11A_DROP_CERTIFICATE };

struct p11a_change {
    enum p11a_action action;
    struct p11a_bytes name, key_id, object_id, certificate_label, certificate;
    unsigned uses;
    struct p11a_key_parts key; /* with no private parts, the daemon generates it */
};

/* Only root and the daemon's user may. It waits for minutes if need be, as a token may take that long to make a key. */
bool p11a_change_key(const struct p11a_change *change, struct p11a_error *error);

/* What a key that was made through PKCS#11 is called there. An empty field means the usual value. */
struct p11a_labels {
    struct p11a_bytes name, object_id, certificate_label;
};

struct p11a_label_list {
    size_t count;
    struct p11a_labels *each; /* in the order of their names' bytes */
    struct p11a_buffer storage;
};

/* Lists those of the keys that the caller may use. The caller frees *list, whatever the result. */
bool p11a_list_labels(struct p11a_label_list *list, struct p11a_error *error);
void p11a_label_list_free(struct p11a_label_list *list);

/* Returns NULL for a key that has none. */
const struct p11a_labels *p11a_labels_of(const struct p11a_label_list *list, struct p11a_bytes name);

#endif
