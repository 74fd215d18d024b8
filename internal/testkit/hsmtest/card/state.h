/* What one simulated card remembers. It lives in a file that every process
 * using the card maps, so it outlasts any of them.
 *
 * Functions here return true on success, and are safe on any thread. */
#ifndef SIM_STATE_H
#define SIM_STATE_H

#include <limits.h>
#include <pthread.h>
#include <stdatomic.h>
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#define SIM_STATE_VERSION 1
#define SIM_MAX_INSTANCES 8
#define SIM_MAX_CLIENTS 64
#define SIM_MAX_TEXT 8192
#define SIM_LABEL_SIZE 32

/* Switches and records; switches.go explains each. */
#define SIM_VALUES(X) \
	X(max_rsa_bits) X(min_bytes) X(all_software) X(no_pss) X(no_raw_rsa) \
	X(no_plain_import) X(no_import) X(latency_us) X(engines) X(max_sessions) \
	X(removed) X(hang) X(hang_next) X(crash_next) X(keygen_us) X(wrong_next) \
	X(overwrite_iv) X(gcm_params) X(pin_limit) X(pin_failures) X(bare_ec_points) \
	X(instances) X(jobs) X(hide_counters) X(lose_keys) X(read_us) \
	X(product) X(pin_unset) X(objects_at_start) X(no_session_keys) X(stored_in_software) \
	X(crash_on) X(hang_on) X(struck) X(mldsa) \
	X(logins) X(bad_logins) X(peak_sessions) X(overlaps) X(operations) X(generated) X(hung) \
	X(searches) X(attribute_reads)

/* Ciphers, digests and MACs come last, and each kind together. */
#define SIM_STATS(X) \
	X(rsaprivate) X(rsapublic) X(dsasign) X(dsaverify) X(ecdsasign) X(ecdsaverify) \
	X(ecdhderive) X(eddsasign) X(eddsaverify) X(mldsasign) X(mldsaverify) \
	X(dhderive) X(rng) X(des) X(des3) X(rc4) X(aes) \
	X(md5) X(sha1) X(sha224) X(sha256) X(sha384) X(sha512) \
	X(md5hmac) X(sha1hmac) X(sha224hmac) X(sha256hmac) X(sha384hmac) X(sha512hmac)

#define SIM_STAT_ENUM(name) SIM_##name,
enum sim_stat { SIM_STATS(SIM_STAT_ENUM) SIM_STAT_COUNT, SIM_UNCOUNTED };
extern const char *const sim_stat_names[SIM_STAT_COUNT];

enum { SIM_GCM_WITH_IV_BITS = 1, SIM_GCM_WITHOUT_IV_BITS };

/* What one process holds. It counts while the process keeps its lock on the
 * state file, and only if it has noticed the latest drop. */
struct sim_client {
	_Atomic int64_t drops, sessions, objects;
};

#define SIM_FORMAT_COUNT 17
#define SIM_VALUE_FIELD(name) _Atomic int64_t name;

struct sim_state {
	uint32_t version;
	char label[SIM_LABEL_SIZE]; /* padded with spaces */
	uint32_t formats;           /* a bit for each of sim_formats that has files */
	SIM_VALUES(SIM_VALUE_FIELD)
	_Atomic int64_t drops, releases;
	struct sim_client clients[SIM_MAX_CLIENTS];

	pthread_mutex_t lock; /* guards all below, and the counter files */
	uint64_t counts[SIM_MAX_INSTANCES][SIM_STAT_COUNT];
	uint64_t turn;       /* instances take work in turn */
	int64_t created_ns;  /* when the counters last started from zero */
	uint64_t generation; /* rises whenever a counter file is replaced */
};

struct sim_mapped_file {
	_Atomic uint64_t *words;
	size_t size;
	uint64_t generation;
};

/* One process's view of a card. */
struct sim_card {
	char dir[PATH_MAX / 2];
	int fd;
	struct sim_state *state;
	struct sim_mapped_file files[SIM_FORMAT_COUNT][SIM_MAX_INSTANCES];
};

/* Maps the state in dir, making it first if label is not NULL.
 * The caller owns card, and passes it to sim_close. */
bool sim_open(struct sim_card *card, const char *dir, const char *label);
void sim_close(struct sim_card *card);

/* Claims a client record until sim_close or the process's end; NULL if none is free. */
struct sim_client *sim_join(struct sim_card *card);

/* Sums what live processes hold; self is the caller's own record, or NULL. */
struct sim_usage {
	int64_t sessions, objects;
};
struct sim_usage sim_usage(struct sim_card *card, const struct sim_client *self);

void sim_lock(struct sim_state *state);
void sim_unlock(struct sim_state *state);
int64_t sim_now_ns(void);

/* Adds jobs to the next instance's counter, and publishes. */
bool sim_count(struct sim_card *card, enum sim_stat stat, uint64_t jobs);

/* Brings the counter files up to date. The caller holds the lock. */
bool sim_publish(struct sim_card *card);

struct sim_text {
	size_t size;
	char bytes[SIM_MAX_TEXT];
};

struct sim_format {
	const char *name;
	bool file_per_instance;
	/* Appends one instance's counters. The caller holds the lock. */
	void (*print)(struct sim_text *text, const struct sim_state *state, int instance);
};
extern const struct sim_format sim_formats[SIM_FORMAT_COUNT];

#endif
