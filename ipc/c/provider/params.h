/* Shorthand for OpenSSL's lists of parameters. A list may be NULL. */
#ifndef P11A_PROVIDER_PARAMS_H
#define P11A_PROVIDER_PARAMS_H

#include "host.h"

/* These set the parameter if the caller asked for it. Bytes may be asked for by address. */
bool p11a_give_size(OSSL_PARAM params[], const char *name, size_t value);
bool p11a_give_bytes(OSSL_PARAM params[], const char *name, const uint8_t *bytes, size_t len);

/* Reads the parameter if the caller gave it. */
bool p11a_take_size(const OSSL_PARAM params[], const char *name, size_t *value);

/* Text that lives as long as the list, or NULL if the caller gave none. */
const char *p11a_take_text(const OSSL_PARAM params[], const char *name);

#endif
