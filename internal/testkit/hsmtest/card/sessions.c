/* Sessions and login, and the faults that strike a call on its way in. */
#include "product.h"

#include <errno.h>
#include <signal.h>
#include <stdlib.h>
#include <time.h>
#include <unistd.h>

#define MAX_SESSIONS 4096
#define HANG_POLL_US 2000

/* A handle is its entry's index plus a multiple of MAX_SESSIONS, never reused. */
static struct sim_session sessions[MAX_SESSIONS];
static pthread_mutex_t opening = PTHREAD_MUTEX_INITIALIZER;
static CK_SESSION_HANDLE opened; /* guarded by opening */

bool sim_take(_Atomic int64_t *remaining)
{
	int64_t seen = *remaining;
	while (seen > 0)
		if (atomic_compare_exchange_weak(remaining, &seen, seen - 1))
			return true;
	return false;
}

static void hang_since(struct sim_state *state, int64_t releases)
{
	state->hung++;
	while (state->releases == releases)
		usleep(HANG_POLL_US);
}

void sim_strike_mechanism(struct sim_state *state, CK_MECHANISM_TYPE mechanism)
{
	int64_t releases = state->releases;
	bool crash = mechanism == (CK_MECHANISM_TYPE)state->crash_on;
	if (mechanism == 0 || (!crash && mechanism != (CK_MECHANISM_TYPE)state->hang_on))
		return;
	state->struck++;
	if (crash)
		abort();
	hang_since(state, releases);
}

static void strike(struct sim_state *state)
{
	int64_t releases = state->releases;
	if (sim_take(&state->crash_next))
		raise(SIGKILL); /* as final as a segmentation fault, and leaves no core */
	if (sim_take(&state->hang_next))
		hang_since(state, releases);
}

void sim_close_sessions(struct sim_token *token)
{
	pthread_rwlock_wrlock(&token->in_use);
	sim_softhsm->C_CloseAllSessions(token->slot);
	pthread_mutex_lock(&opening);
	for (size_t i = 0; i < MAX_SESSIONS; i++)
		if (sessions[i].token == token)
			sessions[i].handle = 0;
	pthread_mutex_unlock(&opening);
	sim_forget_objects(token, 0);
	token->client->sessions = 0;
	token->logged_in = false;
	pthread_rwlock_unlock(&token->in_use);
}

/* Only the first caller to notice a drop acts on it; the rest wait for that. */
static void notice_drop(struct sim_token *token)
{
	static pthread_mutex_t dropping = PTHREAD_MUTEX_INITIALIZER;
	if (token->client->drops == token->state->drops)
		return;
	pthread_mutex_lock(&dropping);
	int64_t drops = token->state->drops;
	if (token->client->drops != drops) {
		sim_close_sessions(token);
		token->client->drops = drops;
	}
	pthread_mutex_unlock(&dropping);
}

CK_RV sim_enter_token(struct sim_token *token)
{
	if (token->state->hang)
		token->state->hung++;
	while (token->state->hang)
		usleep(HANG_POLL_US);
	notice_drop(token);
	if (token->state->removed)
		return CKR_DEVICE_REMOVED;
	pthread_rwlock_rdlock(&token->in_use);
	return CKR_OK;
}

CK_RV sim_leave_token(struct sim_token *token, CK_RV rv)
{
	pthread_rwlock_unlock(&token->in_use);
	return rv;
}

CK_RV sim_enter(CK_SESSION_HANDLE handle, bool works, struct sim_session **entered)
{
	struct sim_session *session = &sessions[handle % MAX_SESSIONS];
	CK_RV rv = CKR_SESSION_HANDLE_INVALID;
	if (!sim_softhsm)
		return CKR_CRYPTOKI_NOT_INITIALIZED;
	if (handle == 0 || session->handle != handle)
		return rv;
	bool overlaps = session->callers++ > 0;
	if (session->handle != handle)
		goto refuse;
	if (overlaps)
		session->token->state->overlaps++;
	if (works)
		strike(session->token->state);
	if ((rv = sim_enter_token(session->token)) != CKR_OK)
		goto refuse;
	if (session->handle == handle) {
		*entered = session;
		return CKR_OK;
	}
	rv = sim_leave_token(session->token, CKR_SESSION_HANDLE_INVALID);
refuse:
	session->callers--;
	return rv;
}

CK_RV sim_leave_at(struct sim_session *session, int64_t deadline_ns, CK_RV rv)
{
	struct timespec deadline = {deadline_ns / 1000000000, deadline_ns % 1000000000};
	sim_leave_token(session->token, rv);
	while (deadline_ns && clock_nanosleep(CLOCK_MONOTONIC, TIMER_ABSTIME, &deadline, NULL) == EINTR)
		continue;
	session->callers--;
	return rv;
}

CK_RV sim_leave(struct sim_session *session, CK_RV rv)
{
	return sim_leave_at(session, 0, rv);
}

/* Takes a place under the card's limit, which all processes share. */
static bool reserve_session(struct sim_token *token)
{
	struct sim_state *state = token->state;
	sim_lock(state);
	int64_t open = sim_usage(&token->card, token->client).sessions + 1;
	bool fits = state->max_sessions == 0 || open <= state->max_sessions;
	if (fits) {
		token->client->sessions++;
		if (open > state->peak_sessions)
			state->peak_sessions = open;
	}
	sim_unlock(state);
	return fits;
}

static CK_RV log_in_to_softhsm(struct sim_token *token, CK_SESSION_HANDLE real, CK_USER_TYPE user, CK_UTF8CHAR *pin, CK_ULONG size)
{
	CK_RV rv = sim_softhsm->C_Login(real, user, pin, size);
	return rv == CKR_OK && user == CKU_USER ? sim_read_objects(token, real) : rv;
}

CK_RV C_OpenSession(CK_SLOT_ID slot, CK_FLAGS flags, CK_VOID_PTR application, CK_NOTIFY notify,
		    CK_SESSION_HANDLE_PTR handle)
{
	struct sim_token *token;
	size_t i = 0;
	CK_RV rv = sim_enter_slot(slot, &token);
	if (rv != CKR_OK)
		return rv;
	if ((rv = SIM_RULE(token->state, open, flags)) != CKR_OK)
		return sim_leave_token(token, rv);
	pthread_mutex_lock(&opening);
	while (i < MAX_SESSIONS && (sessions[i].handle || sessions[i].callers))
		i++;
	if (i == MAX_SESSIONS || !reserve_session(token)) {
		rv = CKR_SESSION_COUNT;
	} else if ((rv = sim_softhsm->C_OpenSession(token->slot, flags, application, notify, &sessions[i].real)) != CKR_OK) {
		token->client->sessions--;
	} else {
		sessions[i].token = token;
		sessions[i].handle = *handle = ++opened * MAX_SESSIONS + i;
		if (sim_product(token->state)->needs_no_login)
			log_in_to_softhsm(token, sessions[i].real, CKU_USER, (CK_UTF8CHAR *)SIM_PIN, sizeof SIM_PIN - 1);
	}
	pthread_mutex_unlock(&opening);
	return sim_leave_token(token, rv);
}

CK_RV C_CloseSession(CK_SESSION_HANDLE handle)
{
	SIM_ENTER(handle, false);
	if ((rv = sim_softhsm->C_CloseSession(session->real)) == CKR_OK) {
		sim_forget_objects(session->token, handle);
		session->token->client->sessions--;
		session->handle = 0;
	}
	return sim_leave(session, rv);
}

CK_RV C_CloseAllSessions(CK_SLOT_ID slot)
{
	struct sim_token *token;
	CK_RV rv = sim_enter_slot(slot, &token);
	if (rv != CKR_OK)
		return rv;
	sim_leave_token(token, rv);
	sim_close_sessions(token);
	return CKR_OK;
}

CK_RV C_GetSessionInfo(CK_SESSION_HANDLE handle, CK_SESSION_INFO_PTR info)
{
	SIM_ENTER(handle, false);
	if ((rv = sim_softhsm->C_GetSessionInfo(session->real, info)) == CKR_OK)
		info->slotID = session->token->number;
	if (rv == CKR_OK && sim_product(session->token->state)->needs_no_login && !session->token->logged_in)
		info->state = info->flags & CKF_RW_SESSION ? CKS_RW_PUBLIC_SESSION : CKS_RO_PUBLIC_SESSION;
	return sim_leave(session, rv);
}

CK_RV C_Login(CK_SESSION_HANDLE handle, CK_USER_TYPE user, CK_UTF8CHAR_PTR pin, CK_ULONG pin_size)
{
	SIM_ENTER(handle, false);
	struct sim_state *state = session->token->state;
	if (user != CKU_CONTEXT_SPECIFIC)
		state->logins++;
	if (sim_product(state)->needs_no_login)
		rv = atomic_exchange(&session->token->logged_in, true) ? CKR_USER_ALREADY_LOGGED_IN : CKR_OK;
	else if (state->pin_limit && state->pin_failures >= state->pin_limit)
		rv = CKR_PIN_LOCKED;
	else if ((rv = SIM_RULE(state, log_in, user, &pin, &pin_size)) == CKR_OK && !state->pin_unset)
		rv = log_in_to_softhsm(session->token, session->real, user, pin, pin_size);
	if (rv == CKR_PIN_INCORRECT || rv == CKR_PIN_LOCKED)
		state->bad_logins++;
	if (rv == CKR_PIN_INCORRECT)
		state->pin_failures++;
	if (rv == CKR_OK)
		state->pin_failures = 0;
	return sim_leave(session, rv);
}

CK_RV C_Logout(CK_SESSION_HANDLE handle)
{
	SIM_ENTER(handle, false);
	if (sim_product(session->token->state)->needs_no_login)
		rv = atomic_exchange(&session->token->logged_in, false) ? CKR_OK : CKR_USER_NOT_LOGGED_IN;
	else if ((rv = sim_softhsm->C_Logout(session->real)) == CKR_OK)
		sim_forget_dead_objects(session);
	return sim_leave(session, rv);
}
