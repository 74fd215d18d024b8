/* The simulated card's PKCS#11 module: SoftHSM computes, and this layer counts,
 * misbehaves to order and keeps records. It is for tests, and never installed.
 *
 * Functions here that can fail return a CK_RV. All are safe on any thread. */
#ifndef SIM_MODULE_H
#define SIM_MODULE_H

#include <p11-kit/pkcs11.h>

#include "state.h"

#define SIM_MAX_ENGINES 64

/* Object handles are indices that start again after a drop, so that a stale
 * one may name another key, as on a real card. */
struct sim_object {
	CK_OBJECT_HANDLE real;   /* zero if the entry is free */
	CK_SESSION_HANDLE owner; /* zero for a token object */
};

struct sim_token {
	struct sim_card card;
	struct sim_state *state;
	struct sim_client *client;
	CK_SLOT_ID number; /* of the slot that callers see */
	CK_SLOT_ID slot;   /* SoftHSM's */

	_Atomic bool logged_in; /* counts only for a product that needs no login */

	pthread_rwlock_t in_use; /* read around each SoftHSM call, written to drop sessions */

	pthread_mutex_t lock; /* guards all below */
	struct sim_object *objects;
	size_t object_room;
	int64_t engine_free_ns[SIM_MAX_ENGINES];
};

enum sim_verb { SIM_ENCRYPT, SIM_DECRYPT, SIM_DIGEST, SIM_SIGN, SIM_VERIFY, SIM_VERB_COUNT };

struct sim_operation {
	enum sim_stat stat;
	bool in_software;
	enum sim_verb verb;
	CK_MECHANISM_TYPE mechanism;
	CK_OBJECT_HANDLE key; /* SoftHSM's */
};

/* What CKM_ML_DSA's parameter said. */
struct sim_context {
	CK_BYTE deterministic, size, bytes[255];
};

struct sim_session {
	_Atomic CK_SESSION_HANDLE handle; /* zero if the entry is free */
	_Atomic int callers;
	CK_SESSION_HANDLE real;
	struct sim_token *token;
	struct sim_operation operations[SIM_VERB_COUNT];
	struct sim_context contexts[SIM_VERB_COUNT];
};

/* SoftHSM's functions, from C_Initialize to C_Finalize. */
extern CK_FUNCTION_LIST *sim_softhsm;

/* Every call on a token lies between one of the enter functions and its leave.
 * On success they lend the token or session until then; leave returns rv.
 * A call that works is one that hang_next and crash_next can strike. */
CK_RV sim_enter_slot(CK_SLOT_ID slot, struct sim_token **token);
CK_RV sim_enter_token(struct sim_token *token);
CK_RV sim_leave_token(struct sim_token *token, CK_RV rv);
CK_RV sim_enter(CK_SESSION_HANDLE handle, bool works, struct sim_session **session);
CK_RV sim_leave(struct sim_session *session, CK_RV rv);
/* Like sim_leave, but the session stays busy until deadline_ns. */
CK_RV sim_leave_at(struct sim_session *session, int64_t deadline_ns, CK_RV rv);

/* Declares `session` and `rv`, or returns from the calling function. */
#define SIM_ENTER(handle, works) \
	struct sim_session *session; \
	CK_RV rv = sim_enter(handle, works, &session); \
	if (rv != CKR_OK) \
	return rv

/* Takes one from a switch that counts down, and says whether it had any. */
bool sim_take(_Atomic int64_t *remaining);

/* Closes this process's sessions on token, and forgets its objects. */
void sim_close_sessions(struct sim_token *token);

/* Returns SoftHSM's handle for one of ours, or CK_INVALID_HANDLE. */
CK_OBJECT_HANDLE sim_real_object(struct sim_token *token, CK_OBJECT_HANDLE object);
/* If rv is CKR_OK, replaces the handle of a new SoftHSM object with ours. */
CK_RV sim_adopt_object(struct sim_session *session, CK_OBJECT_HANDLE *object, CK_RV rv);
/* Forgets the objects of one session, or all objects if owner is zero. */
void sim_forget_objects(struct sim_token *token, CK_SESSION_HANDLE owner);
/* Forgets the objects that SoftHSM no longer knows. */
void sim_forget_dead_objects(struct sim_session *session);

/* For a card that reads its objects only at start, makes all that are there now visible. */
CK_RV sim_read_objects(struct sim_token *token, CK_SESSION_HANDLE real_session);

/* Crashes or hangs, if crash_on or hang_on names the mechanism. */
void sim_strike_mechanism(struct sim_state *state, CK_MECHANISM_TYPE mechanism);

/* Returns SoftHSM's mechanism for one that the card offers. */
CK_MECHANISM_TYPE sim_real_mechanism(CK_MECHANISM_TYPE mechanism);
bool sim_offers(const struct sim_state *state, CK_MECHANISM_TYPE mechanism);
/* Returns what a mechanism adds to, or SIM_UNCOUNTED. */
enum sim_stat sim_stat_of(CK_MECHANISM_TYPE mechanism, enum sim_verb verb);

#endif
