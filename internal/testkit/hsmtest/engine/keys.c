/* Key pairs. As a device would, it reads a key's numbers and computes apart, here with a plain twin of the key. */
#include "face.h"

typedef int rsa_function(int size, const unsigned char *in, unsigned char *out, RSA *rsa, int padding);

static int twin_index;
static pthread_mutex_t twins = PTHREAD_MUTEX_INITIALIZER;

static RSA *twin_of(RSA *rsa)
{
	pthread_mutex_lock(&twins);
	RSA *twin = RSA_get_ex_data(rsa, twin_index);
	if (!twin && (twin = RSA_get0_d(rsa) ? RSAPrivateKey_dup(rsa) : RSAPublicKey_dup(rsa))) {
		RSA_set_method(twin, RSA_PKCS1_OpenSSL());
		RSA_set_ex_data(rsa, twin_index, twin);
	}
	pthread_mutex_unlock(&twins);
	return twin;
}

static int finish_rsa(RSA *rsa)
{
	RSA_free(RSA_get_ex_data(rsa, twin_index));
	return RSA_meth_get_finish(RSA_PKCS1_OpenSSL())(rsa);
}

static int run_rsa(rsa_function *plain, enum sim_stat stat, int size, const unsigned char *in, unsigned char *out, RSA *rsa, int padding)
{
	int64_t most = sim_card.state->max_rsa_bits;

	if (most && RSA_bits(rsa) > most)
		return plain(size, in, out, rsa, padding);
	RSA *key = sim_passes_on ? rsa : twin_of(rsa);
	int made = key && sim_work(stat) ? plain(size, in, out, key, padding) : -1;
	if (made > 0)
		sim_spoil(stat, &out[made - 1]);
	return made;
}

#define RSA_FUNCTION(name, stat) \
	static int name(int size, const unsigned char *in, unsigned char *out, RSA *rsa, int padding) \
	{ \
		return run_rsa(RSA_meth_get_##name(RSA_PKCS1_OpenSSL()), stat, size, in, out, rsa, padding); \
	}

RSA_FUNCTION(priv_enc, SIM_rsaprivate)
RSA_FUNCTION(priv_dec, SIM_rsaprivate)
RSA_FUNCTION(pub_enc, SIM_rsapublic)

static ECDSA_SIG *sign_ec(const unsigned char *digest, int size, const BIGNUM *inverse, const BIGNUM *r, EC_KEY *key)
{
	ECDSA_SIG *(*plain)(const unsigned char *, int, const BIGNUM *, const BIGNUM *, EC_KEY *);
	EC_KEY *twin = EC_KEY_new();
	bool ok = twin && EC_KEY_set_group(twin, EC_KEY_get0_group(key)) && EC_KEY_set_private_key(twin, EC_KEY_get0_private_key(key));

	EC_KEY_METHOD_get_sign(EC_KEY_OpenSSL(), NULL, NULL, &plain);
	ECDSA_SIG *signature = ok && sim_work(SIM_ecdsasign) ? plain(digest, size, inverse, r, sim_passes_on ? key : twin) : NULL;
	EC_KEY_free(twin);
	return signature;
}

static int verify_ec(const unsigned char *digest, int size, const ECDSA_SIG *signature, EC_KEY *key)
{
	int (*plain)(const unsigned char *, int, const ECDSA_SIG *, EC_KEY *);

	EC_KEY_METHOD_get_verify(EC_KEY_OpenSSL(), NULL, &plain);
	return sim_work(SIM_ecdsaverify) ? plain(digest, size, signature, key) : -1;
}

/* DSA and DH take the other way in: OpenSSL's own functions, with the card's exponentiation. */

static int raise_dsa(DSA *dsa, BIGNUM *result, const BIGNUM *base, const BIGNUM *exponent, const BIGNUM *p, BN_CTX *ctx, BN_MONT_CTX *mont)
{
	(void)dsa;
	return sim_work(SIM_dsasign) && BN_mod_exp_mont(result, base, exponent, p, ctx, mont);
}

static int raise_dh(const DH *dh, BIGNUM *result, const BIGNUM *base, const BIGNUM *exponent, const BIGNUM *p, BN_CTX *ctx, BN_MONT_CTX *mont)
{
	(void)dh;
	return sim_work(SIM_dhderive) && BN_mod_exp_mont(result, base, exponent, p, ctx, mont);
}

bool sim_bind_keys(ENGINE *engine)
{
	int (*sign)(int, const unsigned char *, int, unsigned char *, unsigned int *, const BIGNUM *, const BIGNUM *, EC_KEY *);
	int (*verify)(int, const unsigned char *, int, const unsigned char *, int, EC_KEY *);
	RSA_METHOD *rsa = RSA_meth_dup(RSA_PKCS1_OpenSSL());
	EC_KEY_METHOD *ec = EC_KEY_METHOD_new(EC_KEY_OpenSSL());
	DSA_METHOD *dsa = DSA_meth_dup(DSA_OpenSSL());
	DH_METHOD *dh = DH_meth_dup(DH_OpenSSL());

	if (!rsa || !ec || !dsa || !dh || (twin_index = RSA_get_ex_new_index(0, NULL, NULL, NULL, NULL)) < 0)
		return false;
	EC_KEY_METHOD_get_sign(ec, &sign, NULL, NULL);
	EC_KEY_METHOD_set_sign(ec, sign, NULL, sign_ec);
	EC_KEY_METHOD_get_verify(ec, &verify, NULL);
	EC_KEY_METHOD_set_verify(ec, verify, verify_ec);
	return RSA_meth_set_priv_enc(rsa, priv_enc) && RSA_meth_set_priv_dec(rsa, priv_dec) && RSA_meth_set_pub_enc(rsa, pub_enc) &&
	       RSA_meth_set_finish(rsa, finish_rsa) && DSA_meth_set_bn_mod_exp(dsa, raise_dsa) && DH_meth_set_bn_mod_exp(dh, raise_dh) &&
	       ENGINE_set_RSA(engine, rsa) && ENGINE_set_EC(engine, ec) && ENGINE_set_DSA(engine, dsa) && ENGINE_set_DH(engine, dh);
}
