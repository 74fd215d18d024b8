/*
 * Token objects that a caller makes or changes. Each is a named key or its certificate, so the
 * daemon decides whether the caller may. Whoever holds the session may call these.
 */
#ifndef P11M_STORE_H
#define P11M_STORE_H

#include "session.h"

/* The answer to a token object of any other kind. */
CK_RV p11m_refuse_storing(void);

/*
 * Makes a named key of key, or of its type and size if it has no private parts. asked is the caller's
 * template, and attributes is that with whatever a copy inherits. public_key may be NULL.
 */
CK_RV p11m_store_key(const struct p11m_session *session, const struct p11a_buffer *asked,
                     const struct p11a_buffer *attributes, const struct p11a_key_parts *key,
                     CK_OBJECT_HANDLE *private_key, CK_OBJECT_HANDLE *public_key);

/* Whether a caller's template is one for a certificate on the token. */
bool p11m_is_stored_certificate(const CK_ATTRIBUTE *template, CK_ULONG len);

/* Gives it to the named key that it certifies, or adds it to the chains that it continues. */
CK_RV p11m_store_certificate(const struct p11m_session *session, const CK_ATTRIBUTE *template, CK_ULONG len,
                             CK_OBJECT_HANDLE *handle);

/* These take a named key's object that is CKA_MODIFIABLE, or its certificate if that is CKA_DESTROYABLE. */
CK_RV p11m_relabel(const struct p11m_session *session, CK_OBJECT_HANDLE handle, const struct p11m_object *object,
                   const CK_ATTRIBUTE *template, CK_ULONG len);
CK_RV p11m_drop_certificate(const struct p11m_session *session, const struct p11m_object *certificate);

#endif
