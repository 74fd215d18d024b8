/* How the daemon's keys are spelt as attributes, in both directions. No shared state. */
#ifndef P11M_LAYOUT_H
#define P11M_LAYOUT_H

#include "attributes.h"

/* CK_UNAVAILABLE_INFORMATION if this module does not know the type. */
CK_KEY_TYPE p11m_key_type(enum p11a_key_type type);

/* Adds a key's class, type and public parts. False if this module does not know its type. */
bool p11m_put_key(struct p11a_buffer *list, CK_OBJECT_CLASS class, const struct p11a_key_parts *parts);

/* Adds the private parts of a pair that p11a_make_pair gave. The module must know its type. */
void p11m_put_private_parts(struct p11a_buffer *list, const struct p11a_key_parts *parts);

/* Whether an attribute is one that a sensitive private or secret key of this type hides. */
bool p11m_is_secret_part(enum p11a_key_type type, CK_ATTRIBUTE_TYPE part);

/* Whether list has any part of a key that generation would make. */
bool p11m_has_material(const struct p11a_buffer *list);

/* Reads the type of a key, which may depend on its curve or its parameter set. */
CK_RV p11m_get_type(const struct p11a_buffer *list, enum p11a_key_type *found);

/* A point may come bare or in an OCTET STRING. One of len bytes is taken to be bare. */
struct p11a_bytes p11m_bare_point(struct p11a_bytes point, size_t len);

/* Reads a key that a caller supplied. *parts points into list. */
CK_RV p11m_get_key(const struct p11a_buffer *list, struct p11a_key_parts *parts);

/* Adds the attributes that every key has, as they are when nothing says otherwise. The module must know its type. */
void p11m_put_key_defaults(struct p11a_buffer *list, CK_OBJECT_CLASS class, enum p11a_key_type type);

/* The same for any object. */
void p11m_put_object_defaults(struct p11a_buffer *list);

/* The length of a key's signatures, RSA blocks or DH secrets, or of a secret key itself. */
size_t p11m_key_width(const struct p11a_key_parts *parts);

#endif
