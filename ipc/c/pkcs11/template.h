/* Which attributes a caller may give a key, and which it may change. No shared state. */
#ifndef P11M_TEMPLATE_H
#define P11M_TEMPLATE_H

#include "attributes.h"

/* Whether a template is of a believable length, and has a value for every attribute that has a length. */
bool p11m_template_is_readable(const CK_ATTRIBUTE *template, CK_ULONG len);

/* Checks each attribute of a caller's template by itself, and adds it. */
CK_RV p11m_put_template(struct p11a_buffer *list, const CK_ATTRIBUTE *template, CK_ULONG len);

/* Checks that a key of this class and type has every attribute in list. */
CK_RV p11m_check_fit(const struct p11a_buffer *list, CK_OBJECT_CLASS class, enum p11a_key_type type);

/* Checks that a key with the attributes in old may take those in changes, itself or in a copy. */
CK_RV p11m_check_changes(const struct p11a_buffer *old, const struct p11a_buffer *changes, bool copying);

#endif
