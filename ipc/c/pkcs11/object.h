/* Objects: the daemon's named keys and certificates, and keys that the caller supplies. */
#ifndef P11M_OBJECT_H
#define P11M_OBJECT_H

#include "attributes.h"

#include <stdatomic.h>

/* What the daemon calls a key that was made through PKCS#11, whose CKA_ID and certificate's label may be the caller's own. */
#define P11M_KEY_NAME (CKA_VENDOR_DEFINED | 0x70313101UL)
#define P11M_KEY_ID (CKA_VENDOR_DEFINED | 0x70313102UL)

/* It does not change once it is in the table, except where a field says so. */
struct p11m_object {
    atomic_size_t references;
    struct p11a_buffer attributes;
    CK_SESSION_HANDLE session; /* its owner; CK_INVALID_HANDLE for a named key or its certificate */
    enum p11a_key_type type;   /* 0 for a certificate */
    size_t width;              /* see p11m_key_width */
    uint32_t bits;
    unsigned uses; /* of a named key */

    /* Under the module's lock. The daemon no longer lists it: searches miss it, and its handle works on. */
    bool retired;
    struct p11a_key *_Atomic key; /* set once, when first needed */
};

/* Returns an empty object with one reference, or NULL. */
struct p11m_object *p11m_object_new(void);

/* Drops a reference. Takes NULL, and may be called with the module's lock. */
void p11m_object_free(struct p11m_object *object);

/* Gives the table a reference of its own to object. */
CK_RV p11m_object_add_locked(struct p11m_object *object, CK_OBJECT_HANDLE *handle);

/* Returns a reference that the caller frees, or NULL. */
struct p11m_object *p11m_object_get(CK_OBJECT_HANDLE handle);

/* Gives the handle to changed, with a reference, unless it no longer names old. */
bool p11m_object_replace(CK_OBJECT_HANDLE handle, struct p11m_object *old, struct p11m_object *changed);

/* Removes an object. False if there is none. */
bool p11m_object_discard(CK_OBJECT_HANDLE handle);

/* Exchanges the objects of two named keys' handles. */
void p11m_objects_swap(CK_OBJECT_HANDLE one, CK_OBJECT_HANDLE other);

/* Removes the objects with this owner. */
void p11m_objects_drop_locked(CK_SESSION_HANDLE session);

/* Removes the session keys that are CKA_PRIVATE, as a logout must. */
void p11m_objects_drop_private_locked(void);

/* The tables themselves, to walk under the lock. */
const struct p11m_table *p11m_named_objects_locked(void);
const struct p11m_table *p11m_session_objects_locked(void);

/* Whether an attribute is key material that the caller may not read or search by. */
bool p11m_object_hides(const struct p11m_object *object, CK_ATTRIBUTE_TYPE type);

/* Whether the key has no CKA_ALLOWED_MECHANISMS, or lists this one there. */
bool p11m_object_allows(const struct p11m_object *object, CK_MECHANISM_TYPE mechanism);

/*
 * Says how a request names a key object: by *key, or else in request->secret.
 * Both last as long as the object. May ask the daemon.
 */
CK_RV p11m_object_key(struct p11m_object *object, struct p11a_key **key, struct p11a_request *request);

/* Brings the table up to date with the daemon's named keys. */
CK_RV p11m_named_refresh(void);

/* The newest listed object of this class that has this attribute, or CK_INVALID_HANDLE. */
CK_OBJECT_HANDLE p11m_named_find(CK_OBJECT_CLASS class, CK_ATTRIBUTE_TYPE type, struct p11a_bytes value);

#endif
