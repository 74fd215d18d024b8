/* The libraries' settings, which docs/libraries.md describes. */
#ifndef P11A_SETTINGS_H
#define P11A_SETTINGS_H

#include "op.h"

/* The classes of work that P11ACCEL_OFFLOAD names. */
enum p11a_offload {
    P11A_OFFLOAD_RSA = 1 << 0,
    P11A_OFFLOAD_EC = 1 << 1,
    P11A_OFFLOAD_DSA = 1 << 2,
    P11A_OFFLOAD_DH = 1 << 3,
    P11A_OFFLOAD_PUBLIC = 1 << 4,
    P11A_OFFLOAD_CIPHERS = 1 << 5,
    P11A_OFFLOAD_DIGESTS = 1 << 6, /* and HMAC */
    P11A_OFFLOAD_RAND = 1 << 7,
};

enum { P11A_SETTING_COUNT = 7, P11A_MAX_TRUSTED = 32 };

#define P11A_SERVICE_USER "p11accel"

/* A setting's two names. openssl.cnf takes either. */
struct p11a_setting_name {
    const char *variable; /* "P11ACCEL_SOCKET" */
    const char *brief;    /* "socket" */
    const char *help;
};
extern const struct p11a_setting_name p11a_setting_names[P11A_SETTING_COUNT];

struct p11a_settings {
    const char *client;  /* the name that the daemon is given */
    char sockets[1024];  /* colon-separated, tried in turn */
    unsigned offload;    /* enum p11a_offload bits: those of wanted that are for this program */
    unsigned wanted;
    bool listed;         /* wanted is the program's own list, and not the default */
    bool left_out;       /* P11ACCEL_PROGRAMS does not name this program */
    uint32_t timeout_ms;
    bool fallback, optional;
    bool inside_daemon; /* this process is the daemon or its worker, and must not call it */
    uint32_t trusted[P11A_MAX_TRUSTED]; /* user ids, besides root and the caller's own */
    size_t trusted_count;
};

/* p11a_init's reading of the environment, under the client's lock. */
bool p11a_settings_load_locked(const char *client, struct p11a_error *error);

/*
 * Applies a setting from openssl.cnf, by either of its names. The value is
 * checked, but yields to one from the environment. Call it after p11a_init and
 * before other threads use the library.
 */
bool p11a_configure(const char *name, const char *value, struct p11a_error *error);

/* The settings in force. Never NULL. Thread-safe. */
const struct p11a_settings *p11a_settings(void);

#endif
