/*
 * The PKCS#11 module: what its files share. Start at module.c and interface.c.
 *
 * One lock guards the tables of sessions and objects, and is never held while
 * the daemon is asked anything. Each session has a lock of its own for the
 * length of a call, so that sessions run in parallel; it is taken first. A thread
 * cannot be cancelled while it holds either. Functions return a CK_RV if they
 * can fail, and are thread-safe unless they end in _locked.
 */
#ifndef P11M_MODULE_H
#define P11M_MODULE_H

#include "client/buffer.h"
#include "client/client.h"
#include "newer.h"

#define P11M_COUNT(array) (sizeof(array) / sizeof *(array))

enum { P11M_SLOT = 0 };

/* A length or count beyond these is a caller's mistake, such as CK_UNAVAILABLE_INFORMATION passed on, and is never followed. */
#define P11M_LONGEST (UINT64_C(1) << 40)
enum { P11M_MOST_ATTRIBUTES = 4096 };

void p11m_lock(void);
void p11m_unlock(void);

/* CKR_OK between C_Initialize and C_Finalize. */
CK_RV p11m_ready(void);

/* Whether C_Initialize was called by this very process, and not only by its parent. */
bool p11m_initialised_here(void);
void p11m_set_initialised_locked(bool initialised);

/* Once the daemon has answered the token stays, so that sessions outlive its restarts. */
bool p11m_token_present(void);

/* CKR_OK if the module is ready, the slot is ours and the daemon has ever answered. */
CK_RV p11m_token_ready(CK_SLOT_ID slot);

CK_RV p11m_kernel_random(uint8_t *output, size_t len);

/* The daemon mixes a device's bytes with the kernel's. While it is away, the kernel's will do. */
CK_RV p11m_random(uint8_t *output, size_t len);

/* Fills one of the specification's fixed-width, space-padded fields. */
void p11m_pad(CK_UTF8CHAR *field, size_t width, const char *text);

/* Says on stderr what rv cannot, unless it has just said the same. Returns rv. */
CK_RV p11m_tell(CK_RV rv, const char *format, ...) __attribute__((format(printf, 2, 3)));

/* Translates the client's error for a request with this verb, telling its message where that helps. */
CK_RV p11m_failure(enum p11a_verb verb, const struct p11a_error *error);

/*
 * The convention for output of variable size. Sets *len to need and *rv to what
 * the caller should be told, and returns whether output is there to be filled.
 */
bool p11m_has_room(bool has_output, CK_ULONG *len, size_t need, CK_RV *rv);

#endif
