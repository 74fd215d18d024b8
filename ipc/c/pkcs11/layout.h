/* How the daemon's keys are spelt as attributes, in both directions. No shared state. */
#ifndef P11M_LAYOUT_H
#define P11M_LAYOUT_H

#include "attributes.h"

/* CK_UNAVAILABLE_INFORMATION if this module does not know the type. */
CK_KEY_TYPE p11m_key_type(enum p11a_key_type type);

/* Adds a key's class, type and public parts. False if this module does not know its type. */
bool p11m_put_key(struct p11a_buffer *list, CK_OBJECT_CLASS class, const struct p11a_key_parts *parts);

/* Reads a key that a caller supplied. *parts points into list. */
CK_RV p11m_get_key(const struct p11a_buffer *list, struct p11a_key_parts *parts);

/* Adds the attributes that every key has, as they are when nothing says otherwise. The module must know its type. */
void p11m_put_key_defaults(struct p11a_buffer *list, CK_OBJECT_CLASS class, enum p11a_key_type type);

/* The same for any object. */
void p11m_put_object_defaults(struct p11a_buffer *list);

/* The length of a key's signatures, RSA blocks or DH secrets, or of a secret key itself. */
size_t p11m_key_width(const struct p11a_key_parts *parts);

#endif
