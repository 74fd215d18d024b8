/*
 * Whether the provider may work: its settings must be valid, and the daemon must
 * have answered once, unless P11ACCEL_OPTIONAL is set. All of this is thread-safe.
 */
#ifndef P11A_PROVIDER_START_H
#define P11A_PROVIDER_START_H

#include "host.h"

/*
 * Reads the settings and looks for the daemon, saying on stderr what is wrong.
 *
 * OpenSSL ignores a provider that openssl.cnf activates and that fails to load,
 * so a proxy would start and never offload. In that case this succeeds anyway,
 * and p11a_check_start then fails whatever depends on the provider.
 */
bool p11a_start(const OSSL_CORE_HANDLE *handle, const OSSL_DISPATCH *core);

/* Costs nothing once it has succeeded. Until then it looks for the daemon again. */
bool p11a_check_start(struct p11a_error *error);

#endif
