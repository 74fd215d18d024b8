/* ML-DSA as PKCS#11 3.2 has it, which SoftHSM lacks. The switch mldsa is the highest parameter set that the card takes.
 *
 * Functions here that can fail return a CK_RV. Object handles are SoftHSM's. All are safe on any thread. */
#ifndef SIM_MLDSA_H
#define SIM_MLDSA_H

#include "product.h"

#ifndef CKM_ML_DSA
#define CKM_ML_DSA_KEY_PAIR_GEN 0x1cUL
#define CKM_ML_DSA 0x1dUL
#define CKK_ML_DSA 0x4aUL
#define CKA_PARAMETER_SET 0x61dUL
#define CKA_SEED 0x637UL
#endif

bool sim_is_mldsa(CK_MECHANISM_TYPE mechanism);
CK_MECHANISM_INFO sim_mldsa_info(const struct sim_state *state, CK_MECHANISM_TYPE mechanism);

CK_RV sim_mldsa_create(struct sim_session *session, struct sim_template *key, CK_OBJECT_HANDLE *made);
CK_RV sim_mldsa_generate(struct sim_session *session, struct sim_template *public, struct sim_template *private,
			 CK_OBJECT_HANDLE *public_key, CK_OBJECT_HANDLE *private_key);
/* Returns a key's parameter set, or zero for any other object. */
CK_BYTE sim_mldsa_set(struct sim_session *session, CK_OBJECT_HANDLE object);
CK_RV sim_mldsa_read(struct sim_session *session, CK_OBJECT_HANDLE key, CK_BYTE set, CK_ATTRIBUTE *attribute);

/* Only whole messages are taken. */
CK_RV sim_mldsa_start(struct sim_session *session, enum sim_verb verb, const CK_MECHANISM *mechanism, CK_OBJECT_HANDLE key);
CK_RV sim_mldsa_sign(struct sim_session *session, CK_BYTE *message, CK_ULONG size, CK_BYTE *signature, CK_ULONG *signature_size);
CK_RV sim_mldsa_verify(struct sim_session *session, CK_BYTE *message, CK_ULONG size, CK_BYTE *signature, CK_ULONG signature_size);

#endif
