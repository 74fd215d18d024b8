/*
 * A thread that was cancelled in the client would leave a lock held, ours or its
 * host's, and OpenSSL's own arithmetic is no cancellation point. So the client has
 * none: every call that POSIX makes one is written inside this macro.
 */
#ifndef P11A_CANCEL_H
#define P11A_CANCEL_H

#include <pthread.h>

/* Has the value of call, and leaves its errno. */
#define P11A_UNCANCELLED(call)                                          \
    ({                                                                  \
        int cancel_state_;                                              \
        pthread_setcancelstate(PTHREAD_CANCEL_DISABLE, &cancel_state_); \
        __auto_type outcome_ = (call);                                  \
        pthread_setcancelstate(cancel_state_, &cancel_state_);          \
        outcome_;                                                       \
    })

#endif
