/* Binding, options, and what every operation has in common. */
#include "face.h"

#include <openssl/async.h>
#include <openssl/err.h>
#include <poll.h>
#include <signal.h>
#include <string.h>
#include <sys/random.h>
#include <sys/timerfd.h>
#include <unistd.h>

#define ID "simulated-card"

struct sim_card sim_card;
bool sim_passes_on;
static bool needs_job;
static enum sim_stat crashes_on = SIM_UNCOUNTED, hangs_on = SIM_UNCOUNTED, wrong_on = SIM_UNCOUNTED;
static _Atomic int64_t in_flight;

static bool take(_Atomic int64_t *remaining)
{
	for (int64_t seen = *remaining; seen > 0;)
		if (atomic_compare_exchange_weak(remaining, &seen, seen - 1))
			return true;
	return false;
}

static bool fail(const char *why)
{
	ERR_raise_data(ERR_LIB_ENGINE, ERR_R_OPERATION_FAIL, "%s", why);
	return false;
}

static void close_timer(ASYNC_WAIT_CTX *waits, const void *key, OSSL_ASYNC_FD timer, void *unused)
{
	(void)waits, (void)key, (void)unused;
	close(timer);
}

/* Pauses the job until a descriptor says that the time is up, as a device's interrupt would. */
static bool pause_for(ASYNC_JOB *job, struct timespec time)
{
	ASYNC_WAIT_CTX *waits = ASYNC_get_wait_ctx(job);
	OSSL_ASYNC_FD timer;
	uint64_t expired;
	void *unused;

	if (!ASYNC_WAIT_CTX_get_fd(waits, &sim_card, &timer, &unused) &&
	    ((timer = timerfd_create(CLOCK_MONOTONIC, TFD_NONBLOCK | TFD_CLOEXEC)) < 0 ||
	     !ASYNC_WAIT_CTX_set_wait_fd(waits, &sim_card, timer, NULL, close_timer)))
		return false;
	if (timerfd_settime(timer, 0, &(struct itimerspec){.it_value = time}, NULL) != 0)
		return false;
	while (ASYNC_pause_job())
		if (read(timer, &expired, sizeof expired) == sizeof expired)
			return true;
	return false;
}

static bool spend_latency(void)
{
	int64_t micros = sim_card.state->latency_us;
	struct timespec time = {micros / 1000000, micros % 1000000 * 1000};
	ASYNC_JOB *job = ASYNC_get_current_job();

	if (!job && needs_job)
		return fail("the call is not in an ASYNC job");
	if (micros > 0 && job)
		return pause_for(job, time);
	while (micros > 0 && nanosleep(&time, &time) != 0)
		continue;
	return true;
}

bool sim_work(enum sim_stat stat)
{
	struct sim_state *state = sim_card.state;
	int64_t now = ++in_flight, releases = state->releases;

	for (int64_t peak = state->peak_sessions; now > peak && !atomic_compare_exchange_weak(&state->peak_sessions, &peak, now);)
		continue;
	if (stat == crashes_on)
		raise(SIGSEGV);
	if (take(&state->crash_next))
		raise(SIGKILL);
	bool stuck = stat == hangs_on || take(&state->hang_next);
	state->hung += stuck || state->hang;
	while (state->hang || (stuck && state->releases == releases))
		poll(NULL, 0, 5);
	bool ok = state->removed ? fail("the card has been removed") : spend_latency();
	in_flight--;
	state->operations += ok;
	return ok && (state->all_software || sim_count(&sim_card, stat, (uint64_t)state->jobs));
}

void sim_spoil(enum sim_stat stat, unsigned char *last_byte)
{
	if (stat == wrong_on || (stat == SIM_rsaprivate && take(&sim_card.state->wrong_next)))
		*last_byte ^= 1;
}

static int random_bytes(unsigned char *out, int size)
{
	for (ssize_t got = 0, at = 0; at < size; at += got)
		if ((got = getrandom(out + at, (size_t)(size - at), 0)) < 0)
			return 0;
	return sim_work(SIM_rng);
}

enum { CARD = ENGINE_CMD_BASE, NEEDS_JOB, PASS_ON, CRASH_ON, HANG_ON, WRONG_ON };

static const ENGINE_CMD_DEFN commands[] = {
	{CARD, "CARD", "the card's folder", ENGINE_CMD_FLAG_STRING},
	{NEEDS_JOB, "NEEDS_JOB", "fail outside an ASYNC job", ENGINE_CMD_FLAG_NO_INPUT},
	{PASS_ON, "PASS_ON", "hand private keys to OpenSSL's own methods", ENGINE_CMD_FLAG_NO_INPUT},
	{CRASH_ON, "CRASH_ON", "the statistic whose work crashes", ENGINE_CMD_FLAG_STRING},
	{HANG_ON, "HANG_ON", "the statistic whose work hangs", ENGINE_CMD_FLAG_STRING},
	{WRONG_ON, "WRONG_ON", "the statistic whose results are wrong", ENGINE_CMD_FLAG_STRING},
	{0},
};

static bool find_stat(const char *name, enum sim_stat *found)
{
	for (*found = 0; *found < SIM_STAT_COUNT; ++*found)
		if (strcmp(name, sim_stat_names[*found]) == 0)
			return true;
	return fail("there is no such statistic");
}

static int control(ENGINE *engine, int command, long number, void *text, void (*callback)(void))
{
	(void)engine, (void)number, (void)callback;
	switch (command) {
	case CARD: return sim_open(&sim_card, text, NULL) || fail("there is no card in that folder");
	case NEEDS_JOB: return needs_job = true;
	case PASS_ON: return sim_passes_on = true;
	case CRASH_ON: return find_stat(text, &crashes_on);
	case HANG_ON: return find_stat(text, &hangs_on);
	case WRONG_ON: return find_stat(text, &wrong_on);
	default: return 0;
	}
}

static int start(ENGINE *engine)
{
	(void)engine;
	return (sim_card.state && !sim_card.state->removed) || fail("there is no card");
}

static int bind_face(ENGINE *engine, const char *id)
{
	static const RAND_METHOD generator = {.bytes = random_bytes};

	(void)id;
	return ENGINE_set_id(engine, ID) && ENGINE_set_name(engine, "simulated card") && ENGINE_set_cmd_defns(engine, commands) &&
	       ENGINE_set_ctrl_function(engine, control) && ENGINE_set_init_function(engine, start) &&
	       ENGINE_set_RAND(engine, &generator) && sim_bind_keys(engine) && sim_bind_bulk(engine);
}

IMPLEMENT_DYNAMIC_CHECK_FN()
IMPLEMENT_DYNAMIC_BIND_FN(bind_face)
