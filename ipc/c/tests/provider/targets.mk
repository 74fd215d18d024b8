# The provider's checks that `go test` alone does not run.
#
#   test-conda       under OpenSSL 3.5 and 4.0, nginx 1.31 and OpenSSH 10 from conda-forge; needs micromamba
#   fuzz-reference   the reference file's parser, for FUZZTIME seconds; part of fuzz-c

CONDA := $(BUILD)/conda
MICROMAMBA ?= micromamba
CONDA_CREATE = $(MICROMAMBA) create --yes --quiet --override-channels --channel conda-forge --prefix

.PHONY: conda test-conda fuzz-reference
test-conda: conda
	$(or $(GO),go) test -count=1 -tags conda -run Conda ./$(C_ROOT)/tests/provider ./$(C_ROOT)/tests/pkcs11 ./hsm/ossl ./internal/keytypes
	$(or $(GO),go) test -count=1 -tags conda -timeout 20m -run Conda ./$(C_ROOT)/tests/differential

# Installs them, and builds the provider a second time against OpenSSL 4.0's headers.
conda: $(CONDA)/openssl35/bin/openssl $(CONDA)/openssl4/bin/openssl $(CONDA)/nginx/sbin/nginx $(CONDA)/ssh/bin/ssh-keygen
	$(MAKE) -f $(C_ROOT)/build.mk lib-provider BUILD=$(CONDA)/build CPPFLAGS=-I$(CONDA)/openssl4/include

$(CONDA)/openssl35/bin/openssl:
	$(CONDA_CREATE) $(abspath $(CONDA)/openssl35) openssl=3.5

$(CONDA)/openssl4/bin/openssl:
	$(CONDA_CREATE) $(abspath $(CONDA)/openssl4) openssl=4.0

# This nginx brings an OpenSSL 3 of its own.
$(CONDA)/nginx/sbin/nginx:
	$(CONDA_CREATE) $(abspath $(CONDA)/nginx) nginx=1.31

# This p11-kit's header has PKCS#11 3.2.
$(CONDA)/ssh/bin/ssh-keygen:
	$(CONDA_CREATE) $(abspath $(CONDA)/ssh) 'openssh>=10.1' 'p11-kit>=0.26'

C_FUZZERS += fuzz-reference
fuzz-c: fuzz-reference
fuzz-reference:
	@mkdir -p $(BUILD)/fuzz/references
	$(or $(FUZZ_CC),clang-19) -I$(C_ROOT) -D_GNU_SOURCE -g $(C_SANITIZE) -fsanitize=fuzzer -o $(BUILD)/fuzz/reference \
		$(C_ROOT)/tests/provider/testdata/fuzzer/reference.c $(C_ROOT)/provider/reference.c \
		$(C_ROOT)/client/der.c $(C_ROOT)/client/error.c -lcrypto
	printf '\060\014\002\001\001\014\003www\060\002\005\000' > $(BUILD)/fuzz/references/der
	{ echo '-----BEGIN P11ACCEL KEY-----'; base64 $(BUILD)/fuzz/references/der; echo '-----END P11ACCEL KEY-----'; } \
		> $(BUILD)/fuzz/references/pem
	$(BUILD)/fuzz/reference -max_total_time=$(or $(FUZZTIME:s=),30) -max_len=10000 -artifact_prefix=$(BUILD)/fuzz/ \
		$(BUILD)/fuzz/references
