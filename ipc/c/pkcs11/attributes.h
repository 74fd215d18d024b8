/*
 * A list of attributes, packed in a buffer that wipes itself. Where a type
 * occurs twice the first counts, so defaults go last. Running out of memory
 * sets the buffer's failed flag. One writer, or any number of readers.
 */
#ifndef P11M_ATTRIBUTES_H
#define P11M_ATTRIBUTES_H

#include "module.h"

void p11m_put(struct p11a_buffer *list, CK_ATTRIBUTE_TYPE type, struct p11a_bytes bytes);
void p11m_put_flag(struct p11a_buffer *list, CK_ATTRIBUTE_TYPE type, bool flag);
void p11m_put_number(struct p11a_buffer *list, CK_ATTRIBUTE_TYPE type, CK_ULONG number);

/* Adds the attributes of another list that this one lacks. */
void p11m_put_missing(struct p11a_buffer *list, const struct p11a_buffer *from);

/* Returns bytes within list. Their data is NULL only if there is no such attribute. */
struct p11a_bytes p11m_get(const struct p11a_buffer *list, CK_ATTRIBUTE_TYPE type);

/* A missing attribute is false, or CK_UNAVAILABLE_INFORMATION. */
bool p11m_get_flag(const struct p11a_buffer *list, CK_ATTRIBUTE_TYPE type);
CK_ULONG p11m_get_number(const struct p11a_buffer *list, CK_ATTRIBUTE_TYPE type);

bool p11m_equal(struct p11a_bytes a, struct p11a_bytes b);

/* FNV-1a, which is no defence against an adversary. */
#define P11M_MIX_START UINT64_C(0xcbf29ce484222325)
uint64_t p11m_mix(uint64_t hash, struct p11a_bytes bytes);

#endif
