/*
 * AES-GCM behind EVP, which never says whether more input will follow. The first
 * piece of a message is sent as if it were all. If a second comes, or decryption
 * starts before its tag is known, the host takes over. So the owner gives the
 * host's own GCM the key, IV, additional data and tag as they arrive, and only
 * the data waits for the daemon. One thread at a time.
 */
#ifndef P11A_GCM_H
#define P11A_GCM_H

#include "../client/buffer.h"
#include "offload.h"

enum p11a_gcm_phase { P11A_GCM_IDLE, P11A_GCM_OPEN, P11A_GCM_SENT, P11A_GCM_ON_HOST };

/* All zero is idle. */
struct p11a_gcm {
    /* The owner's to set. */
    enum p11a_algorithm algorithm;
    bool encrypt;
    uint8_t key[P11A_MAX_KEY];
    uint8_t iv[128];
    size_t iv_len;
    uint8_t tag[P11A_MAX_TAG]; /* the one expected; after encryption in the daemon, the one made */
    size_t tag_len;            /* 0 while there is none */

    enum p11a_gcm_phase phase;
    struct p11a_buffer extra;
    /* After P11A_ERR_USE_HOST the owner runs this through the host first, in place, and discards the output. */
    struct p11a_buffer sent;
    uint8_t verified[P11A_MAX_TAG];
    size_t verified_len;
};

/* Begins a message, once the key and IV are set. */
void p11a_gcm_begin(struct p11a_gcm *gcm);

/* False if it is too late for additional data, or no message has begun. */
bool p11a_gcm_add_extra(struct p11a_gcm *gcm, struct p11a_bytes extra);

/* output may be input. whole promises that no more follows, which makes a bad tag P11A_ERR_DECRYPT. */
bool p11a_gcm_update(struct p11a_gcm *gcm, struct p11a_bytes input, uint8_t *output, bool whole,
                     struct p11a_error *error);

/* Ends the message. Success means that the tag was made, or has verified. */
bool p11a_gcm_final(struct p11a_gcm *gcm, struct p11a_error *error);

/* Gives a bytewise copy of a p11a_gcm buffers of its own. False when out of memory; it must still be wiped. */
bool p11a_gcm_detach(struct p11a_gcm *copy);

/* Frees the buffers and zeroes the rest. */
void p11a_gcm_wipe(struct p11a_gcm *gcm);

#endif
