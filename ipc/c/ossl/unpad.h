/*
 * Lets the host's OpenSSL unpad a block that the daemon decrypted, so that its
 * errors and substitutes are its own. OpenSSL has no function for just that: its
 * substitute comes from the ciphertext and the private exponent. So it decrypts
 * as usual, with a copy of the key whose exponentiation only hands over the block.
 * All of this is thread-safe.
 */
#ifndef P11A_UNPAD_H
#define P11A_UNPAD_H

#include "numbers.h"

#include <openssl/types.h>

struct rsa_st;

/*
 * Turns copy into the unpadder of original, which must outlive its use. Until it
 * is given a block, it decrypts with original. False if this OpenSSL cannot do it.
 */
bool p11a_make_unpadder(struct rsa_st *copy, struct rsa_st *original);

/*
 * Gives a full-width block, borrowed, to this thread's next decryption with an
 * unpadder. Follow that with p11a_unpad_done, whatever became of it.
 */
void p11a_unpad_next(struct p11a_bytes block);
void p11a_unpad_done(void);

#endif
