/*
 * What the test programs share. Each runs the scenario that its argument names,
 * and asks the Go test that started it (package scenario) to act on the daemon.
 */
#ifndef P11A_CHECK_H
#define P11A_CHECK_H

#include <dirent.h>
#include <stdarg.h>
#include <stdbool.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/wait.h>
#include <unistd.h>

#define CHECK(condition) \
    ((condition) ? (void)0 : (fprintf(stderr, "%s:%d: failed: %s\n", __FILE__, __LINE__, #condition), _exit(1)))
/* Whether a call fails with this code in the variable error. */
#define FAILS(call, wanted) (!(call) && error.code == (wanted))
#define COUNT(array) (sizeof(array) / sizeof *(array))

struct scenario {
    const char *name;
    void (*run)(void);
};

static inline int run_scenario(const struct scenario *scenarios, size_t count, const char *name)
{
    for (size_t i = 0; name && i < count; i++) {
        if (strcmp(name, scenarios[i].name) == 0) {
            scenarios[i].run();
            return 0;
        }
    }
    fprintf(stderr, "no such scenario\n");
    return 2;
}

/* Has the Go test do something, and waits until it has. */
__attribute__((format(printf, 1, 2))) static inline void ask(const char *format, ...)
{
    va_list arguments;
    va_start(arguments, format);
    vprintf(format, arguments);
    va_end(arguments);
    printf("\n");
    fflush(stdout);
    CHECK(getchar() == '\n');
}

/* Has the Go test answer a question. */
static inline bool whether(const char *question)
{
    printf("%s\n", question);
    fflush(stdout);
    int answer = getchar();
    CHECK((answer == 'y' || answer == 'n') && getchar() == '\n');
    return answer == 'y';
}

static inline int open_descriptors(void)
{
    int count = 0;
    DIR *folder = opendir("/proc/self/fd");
    CHECK(folder);
    while (readdir(folder))
        count++;
    closedir(folder);
    return count;
}

/* The child skips the leak check, which cannot run after a chroot or a change of user. */
static inline void in_child(void (*run)(void))
{
    int status;
    pid_t child = fork();
    CHECK(child >= 0);
    if (child == 0) {
        run();
        _exit(0);
    }
    CHECK(waitpid(child, &status, 0) == child && status == 0);
}

/* Seeded, so that a failure repeats. */
static inline size_t below(size_t limit)
{
    return (size_t)random() % limit;
}

static inline uint8_t *noise(size_t len)
{
    uint8_t *bytes = malloc(len + 1);
    uint32_t state = (uint32_t)random();
    CHECK(bytes);
    for (size_t i = 0; i < len; i++)
        bytes[i] = (uint8_t)((state = state * 1664525 + 1013904223) >> 24);
    return bytes;
}

#endif
