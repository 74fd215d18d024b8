#include "client.h"
#include "process.h"

#include <limits.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>
#include <sys/un.h>

#define SEPARATORS ", \t"

enum { SOCKET, OFFLOAD, TRUST, TIMEOUT, FALLBACK, OPTIONAL, PROGRAMS };
enum { MAX_TIMEOUT_MS = 3600 * 1000 };
/* DH keys are mostly used once, so handing them over costs more than it spares. */
enum { DEFAULT_CLASSES = P11A_OFFLOAD_RSA | P11A_OFFLOAD_EC | P11A_OFFLOAD_DSA };

const struct p11a_setting_name p11a_setting_names[P11A_SETTING_COUNT] = {
    [SOCKET] = {"P11ACCEL_SOCKET", "socket", "The daemon's socket, or several with colons between them"},
    [OFFLOAD] = {"P11ACCEL_OFFLOAD", "offload",
                 "all, none, or a list of rsa, ec, dsa, dh, public, ciphers, digests, rand"},
    [TRUST] = {"P11ACCEL_TRUST", "trust", "Further users that the daemon may run as"},
    [TIMEOUT] = {"P11ACCEL_TIMEOUT", "timeout", "The longest wait for one operation, such as 15s or 500ms"},
    [FALLBACK] = {"P11ACCEL_FALLBACK", "fallback", "no forbids computing offloaded work on the host"},
    [OPTIONAL] = {"P11ACCEL_OPTIONAL", "optional", "yes computes on the host whenever the daemon cannot be used"},
    [PROGRAMS] = {"P11ACCEL_PROGRAMS", "programs", "The only programs that offload, by name or path"},
};

static const struct p11a_settings defaults = {
    .client = "",
    .sockets = "/run/p11accel/p11accel.sock",
    .offload = DEFAULT_CLASSES,
    .wanted = DEFAULT_CLASSES,
    .timeout_ms = 15000,
    .fallback = true,
};

static struct p11a_settings settings = defaults;
static bool from_environment[P11A_SETTING_COUNT];
static bool loaded;

static bool bad(struct p11a_error *error, int setting, const char *value, const char *fix)
{
    return p11a_fail(error, P11A_ERR_INVALID, "%s cannot be \"%.120s\": %s",
                     p11a_setting_names[setting].variable, value, fix);
}

/* Copies the next word of *list into word, which is empty if it was too long. False at the end. */
static bool next_word(const char **list, char *word, size_t room)
{
    *list += strspn(*list, SEPARATORS);
    size_t len = strcspn(*list, SEPARATORS), kept = len < room ? len : 0;
    memcpy(word, *list, kept);
    word[kept] = '\0';
    *list += len;
    return len > 0;
}

static bool set_sockets(struct p11a_settings *s, const char *value, struct p11a_error *error)
{
    if (strlen(value) >= sizeof s->sockets)
        return bad(error, SOCKET, value, "list fewer sockets");
    for (const char *path = value;; path++) {
        size_t len = strcspn(path, ":");
        if (len == 0 || len >= sizeof((struct sockaddr_un){0}.sun_path))
            return bad(error, SOCKET, value, "each path must be 1 to 107 bytes long");
        path += len;
        if (!*path)
            break;
    }
    strcpy(s->sockets, value);
    return true;
}

static bool set_offload(struct p11a_settings *s, const char *value, struct p11a_error *error)
{
    static const struct {
        const char *name;
        unsigned classes;
    } known[] = {
        {"rsa", P11A_OFFLOAD_RSA}, {"ec", P11A_OFFLOAD_EC}, {"dsa", P11A_OFFLOAD_DSA}, {"dh", P11A_OFFLOAD_DH},
        {"public", P11A_OFFLOAD_PUBLIC}, {"ciphers", P11A_OFFLOAD_CIPHERS}, {"digests", P11A_OFFLOAD_DIGESTS},
        {"rand", P11A_OFFLOAD_RAND}, {"all", ~0u}, {"none", 0},
    };
    const size_t count = sizeof known / sizeof *known;
    char word[16];

    s->wanted = 0;
    s->listed = true;
    for (const char *rest = value; next_word(&rest, word, sizeof word);) {
        size_t i = 0;
        while (i < count && strcasecmp(word, known[i].name) != 0)
            i++;
        if (i == count)
            return bad(error, OFFLOAD, value,
                       "use all, none, or a list of rsa, ec, dsa, dh, public, ciphers, digests and rand");
        s->wanted |= known[i].classes;
    }
    return true;
}

static bool set_programs(struct p11a_settings *s, const char *value, struct p11a_error *error)
{
    char word[PATH_MAX];
    bool any = false;

    s->left_out = true;
    for (const char *rest = value; next_word(&rest, word, sizeof word); any = true) {
        if (!*word || (*word != '/' && strchr(word, '/')))
            return bad(error, PROGRAMS, value, "give each program's name, such as nginx, or its path from /");
        if (strpbrk(word, "*?"))
            return bad(error, PROGRAMS, value, "patterns are not matched, so name each program");
        s->left_out &= !p11a_program_is(word);
    }
    return any || bad(error, PROGRAMS, value, "name a program, such as nginx, or leave the setting out");
}

/*
 * These programs use ciphers, digests, random bytes and key exchange in a child
 * that is killed if it opens a socket. They sign outside it, or allow for that.
 */
static bool has_sandbox(void)
{
    static const char *const programs[] = {"sshd", "sshd-session", "sshd-auth"};

    for (size_t i = 0; i < sizeof programs / sizeof *programs; i++) {
        if (p11a_program_is(programs[i]))
            return true;
    }
    return false;
}

static unsigned classes_in_force(const struct p11a_settings *s)
{
    if (s->left_out)
        return 0;
    return (s->wanted & ~DEFAULT_CLASSES) && has_sandbox() ? s->wanted & DEFAULT_CLASSES : s->wanted;
}

/* Users are looked up now, because a chroot has no user database. */
static bool set_trust(struct p11a_settings *s, const char *value, struct p11a_error *error)
{
    char word[256];

    s->trusted_count = p11a_find_local_user(P11A_SERVICE_USER, &s->trusted[0]) ? 1 : 0;
    for (const char *rest = value; next_word(&rest, word, sizeof word);) {
        if (s->trusted_count == P11A_MAX_TRUSTED)
            return bad(error, TRUST, value, "list fewer users");
        if (!p11a_find_user(word, &s->trusted[s->trusted_count++]))
            return bad(error, TRUST, word, "there is no such user; list user names or numeric ids");
    }
    return true;
}

static bool set_timeout(struct p11a_settings *s, const char *value, struct p11a_error *error)
{
    const char *unit = value + strspn(value, "0123456789");
    unsigned long long number = unit > value ? strtoull(value, NULL, 10) : 0;
    unsigned scale = !strcmp(unit, "ms") ? 1 : !*unit || !strcmp(unit, "s") ? 1000 : !strcmp(unit, "m") ? 60000 : 0;

    if (number == 0 || scale == 0 || number > MAX_TIMEOUT_MS / scale)
        return bad(error, TIMEOUT, value, "use a whole number of ms, s or m, such as 15s, from 1ms to 60m");
    s->timeout_ms = (uint32_t)number * scale;
    return true;
}

static bool set_switch(bool *on, int setting, const char *value, struct p11a_error *error)
{
    static const char *const words[] = {"no", "yes", "false", "true", "off", "on", "0", "1"};

    for (size_t i = 0; i < sizeof words / sizeof *words; i++) {
        if (strcasecmp(value, words[i]) == 0) {
            *on = i % 2;
            return true;
        }
    }
    return bad(error, setting, value, "use yes or no");
}

static bool parse(struct p11a_settings *s, int setting, const char *value, struct p11a_error *error)
{
    switch (setting) {
    case SOCKET:
        return set_sockets(s, value, error);
    case OFFLOAD:
        return set_offload(s, value, error);
    case TRUST:
        return set_trust(s, value, error);
    case TIMEOUT:
        return set_timeout(s, value, error);
    case FALLBACK:
        return set_switch(&s->fallback, setting, value, error);
    case OPTIONAL:
        return set_switch(&s->optional, setting, value, error);
    default:
        return set_programs(s, value, error);
    }
}

static bool set(struct p11a_settings *s, int setting, const char *value, struct p11a_error *error)
{
    if (!parse(s, setting, value, error))
        return false;
    s->offload = classes_in_force(s);
    return true;
}

static bool read_environment(struct p11a_settings *s, struct p11a_error *error)
{
    const char *inside = secure_getenv("P11ACCEL_INSIDE_DAEMON");
    s->inside_daemon = inside && strcmp(inside, "1") == 0;
    if (s->inside_daemon)
        return true;

    bool ok = set_trust(s, "", error);
    for (int i = 0; i < P11A_SETTING_COUNT && ok; i++) {
        const char *value = secure_getenv(p11a_setting_names[i].variable);
        from_environment[i] = value && *value;
        if (from_environment[i])
            ok = set(s, i, value, error);
    }
    return ok;
}

bool p11a_settings_load_locked(const char *client, struct p11a_error *error)
{
    struct p11a_settings fresh = defaults;

    if (loaded)
        return true;
    fresh.client = client;
    loaded = read_environment(&fresh, error);
    if (loaded)
        settings = fresh;
    return loaded;
}

bool p11a_configure(const char *name, const char *value, struct p11a_error *error)
{
    for (int i = 0; i < P11A_SETTING_COUNT; i++) {
        if (strcasecmp(name, p11a_setting_names[i].variable) && strcasecmp(name, p11a_setting_names[i].brief))
            continue;
        if (settings.inside_daemon)
            return true;
        struct p11a_settings changed = settings;
        bool ok = set(&changed, i, value, error);
        if (ok && !from_environment[i])
            settings = changed;
        return ok;
    }
    return p11a_fail(error, P11A_ERR_INVALID,
                     "unknown setting \"%.80s\": use socket, offload, trust, timeout, fallback, optional or programs",
                     name);
}

const struct p11a_settings *p11a_settings(void)
{
    return &settings;
}
