#include "process.h"
#include "cancel.h"

#include <limits.h>
#include <pwd.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/auxv.h>
#include <unistd.h>

enum { ENTRY_SIZE = 4096 };

static bool names(const char *name, const char *path)
{
    const char *slash = strrchr(path, '/');
    return strcmp(name, slash && !strchr(name, '/') ? slash + 1 : path) == 0;
}

/* Not argv[0], which servers overwrite. The path that was run may be a link or a script, so the binary counts too. */
bool p11a_program_is(const char *name)
{
    const char *run_as = (const char *)getauxval(AT_EXECFN);
    char binary[PATH_MAX] = "", resolved[PATH_MAX];

    if (run_as && names(name, run_as))
        return true;
    /* The kernel gives the binary's path without links, and /sbin is often one. */
    return readlink("/proc/self/exe", binary, sizeof binary - 1) > 0 &&
           names(*name == '/' && realpath(name, resolved) ? resolved : name, binary);
}

static bool read_users_are_hidden(void)
{
    unsigned long long count, mapped = 0;
    FILE *map = fopen("/proc/self/uid_map", "re");
    if (!map)
        return false;
    while (fscanf(map, "%*u %*u %llu", &count) == 1)
        mapped += count;
    fclose(map);
    return mapped < UINT32_MAX;
}

bool p11a_users_are_hidden(void)
{
    return P11A_UNCANCELLED(read_users_are_hidden());
}

bool p11a_find_user(const char *name, uint32_t *uid)
{
    if (*name && name[strspn(name, "0123456789")] == '\0') {
        unsigned long long number = strtoull(name, NULL, 10);
        *uid = (uint32_t)number;
        return number < UINT32_MAX;
    }
    struct passwd entry, *found = NULL;
    char storage[ENTRY_SIZE];
    if (P11A_UNCANCELLED(getpwnam_r(name, &entry, storage, sizeof storage, &found)) != 0 || !found)
        return false;
    *uid = found->pw_uid;
    return true;
}

static bool read_local_user(const char *name, uint32_t *uid)
{
    struct passwd entry, *next;
    char storage[ENTRY_SIZE];
    bool found = false;
    FILE *file = fopen("/etc/passwd", "re");
    if (!file)
        return false;
    rewind(file); /* glibc now knows the offset, and need not ask the kernel for it at every line */
    while (!found && fgetpwent_r(file, &entry, storage, sizeof storage, &next) == 0)
        found = strcmp(entry.pw_name, name) == 0;
    fclose(file);
    if (found)
        *uid = entry.pw_uid;
    return found;
}

bool p11a_find_local_user(const char *name, uint32_t *uid)
{
    return P11A_UNCANCELLED(read_local_user(name, uid));
}
