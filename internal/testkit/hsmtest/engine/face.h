/* The simulated card as an OpenSSL ENGINE. It computes on the host, and shares
 * the card's switches and counters. */
#ifndef SIM_FACE_H
#define SIM_FACE_H

#define OPENSSL_SUPPRESS_DEPRECATED

#include <openssl/engine.h>

#include "state.h"

extern struct sim_card sim_card;
extern bool sim_passes_on;

/* Spends one operation's time on the card, and counts it. Returns false if the card has failed. */
bool sim_work(enum sim_stat stat);
/* Flips a bit of a result, if a switch or an option says so. */
void sim_spoil(enum sim_stat stat, unsigned char *last_byte);

bool sim_bind_keys(ENGINE *engine);
bool sim_bind_bulk(ENGINE *engine);

#endif
