/* A session key on its way from a caller's template to the table. No shared state but a counter. */
#ifndef P11M_DRAFT_H
#define P11M_DRAFT_H

#include "object.h"

/* Makes an object of a template. The caller frees *object, whatever the result. */
CK_RV p11m_draft_new(CK_SESSION_HANDLE session, const CK_ATTRIBUTE *template, CK_ULONG len, struct p11m_object **object);

/* Adds a number that the template may leave out, but not contradict. */
bool p11m_settle(struct p11a_buffer *list, CK_ATTRIBUTE_TYPE type, CK_ULONG number);

/* Adds the past that the module can vouch for, which only a key that is born here has. */
void p11m_put_birth(struct p11a_buffer *list, CK_MECHANISM_TYPE mechanism);

/* Adds a CKA_UNIQUE_ID that no other session key has. */
void p11m_put_unique_id(struct p11a_buffer *list);

/* Checks the key as a whole, and adds all that its template left out. */
CK_RV p11m_draft_complete(struct p11m_object *object);

#endif
