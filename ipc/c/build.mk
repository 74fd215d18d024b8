# Builds the C libraries. The top Makefile includes this; `make -f ipc/c/build.mk libs` works too.
#
#   libs             $(BUILD)/lib/{engines-3,ossl-modules,pkcs11}/p11accel.so
#   libs-sanitized   the same under $(BUILD)/sanitized/lib, with AddressSanitizer and UBSan
#   lib-FACE, lib-FACE-sanitized   one of engine, provider and pkcs11
#
# Every .c file in a face's folder is compiled. A face.mk there may set FACE_CFLAGS and FACE_LIBS.

BUILD ?= build
CFLAGS ?= -O2 -g

C_ROOT := $(patsubst %/,%,$(dir $(lastword $(MAKEFILE_LIST))))
C_FLAGS := -std=gnu11 -D_GNU_SOURCE -I$(C_ROOT) -fPIC -pthread -fvisibility=hidden \
	-Wall -Wextra -Werror -Wshadow -Wformat=2 -Wvla -Wstrict-prototypes \
	-fstack-protector-strong -fstack-clash-protection -ffunction-sections -fdata-sections
C_HARDEN := -U_FORTIFY_SOURCE -D_FORTIFY_SOURCE=2
C_SANITIZE := -O1 -U_FORTIFY_SOURCE -fno-omit-frame-pointer -fsanitize=address,undefined -fno-sanitize-recover=all
# nodelete: keys and ASYNC jobs keep pointers to our code after a host has unloaded us.
C_LDFLAGS := -shared -pthread -Wl,-z,relro,-z,now,-z,noexecstack,-z,nodelete,--gc-sections

engine_FOLDERS := client ossl engine
engine_OUTPUT := engines-3
engine_LIBS := -lcrypto
provider_FOLDERS := client ossl provider
provider_OUTPUT := ossl-modules
provider_LIBS := -lcrypto
pkcs11_FOLDERS := client pkcs11
pkcs11_OUTPUT := pkcs11
-include $(wildcard $(C_ROOT)/*/face.mk)

C_FACES := $(foreach face,engine provider pkcs11,$(if $(wildcard $(C_ROOT)/$(face)/*.c),$(face)))

.PHONY: libs libs-sanitized
libs: $(C_FACES:%=lib-%)
libs-sanitized: $(C_FACES:%=lib-%-sanitized)

# c_variant: output folder, flags
define c_variant
$(1)/obj/%.o: $(C_ROOT)/%.c $(C_ROOT)/build.mk
	@mkdir -p $$(@D)
	$$(CC) $$(C_FLAGS) $$(CPPFLAGS) $$(CFLAGS) $(2) $$($$(notdir $$(@D))_CFLAGS) -MMD -MP -c -o $$@ $$<
-include $$(wildcard $(1)/obj/*/*.d)
endef

# c_library: face, output folder, flags, target's suffix
define c_library
.PHONY: lib-$(1)$(4)
lib-$(1)$(4): $(2)/lib/$($(1)_OUTPUT)/p11accel.so
$(2)/lib/$($(1)_OUTPUT)/p11accel.so: $(patsubst $(C_ROOT)/%.c,$(2)/obj/%.o,$(wildcard $($(1)_FOLDERS:%=$(C_ROOT)/%/*.c)))
	@mkdir -p $$(@D)
	$$(CC) $$(C_LDFLAGS) $$(CFLAGS) $(3) $$(LDFLAGS) -o $$@ $$^ $$($(1)_LIBS)
endef

$(eval $(call c_variant,$(BUILD),$$(C_HARDEN)))
$(eval $(call c_variant,$(BUILD)/sanitized,$$(C_SANITIZE)))
$(foreach face,$(C_FACES),$(eval $(call c_library,$(face),$(BUILD),$$(C_HARDEN),)))
$(foreach face,$(C_FACES),$(eval $(call c_library,$(face),$(BUILD)/sanitized,$$(C_SANITIZE),-sanitized)))

# Test programs, always sanitized. NAME is made of tests/programs/NAME_*.c.
C_TEST_OBJECTS := $(patsubst $(C_ROOT)/%.c,$(BUILD)/sanitized/obj/%.o,$(wildcard $(C_ROOT)/client/*.c))
.SECONDEXPANSION:
$(BUILD)/sanitized/tests/%: $$(wildcard $(C_ROOT)/tests/programs/%_*.[ch]) $(C_ROOT)/tests/programs/check.h $(C_TEST_OBJECTS)
	@mkdir -p $(@D)
	$(CC) $(C_FLAGS) $(CPPFLAGS) $(CFLAGS) $(C_SANITIZE) $(engine_CFLAGS) $(LDFLAGS) -o $@ $(filter-out %.h,$^) -lcrypto

# Each fuzzer runs for FUZZTIME seconds.
FUZZ_CC ?= clang-19
C_FUZZERS += fuzz-reply fuzz-settings fuzz-objects
.PHONY: fuzz-c fuzz-reply fuzz-settings fuzz-objects
fuzz-c: fuzz-reply fuzz-settings fuzz-objects

fuzz-settings_SOURCES := client/settings.c client/error.c client/process.c
fuzz-settings_SEEDS := 'socket=/a:/b' 'offload=rsa, ec' 'trust=0,33' 'timeout=500ms' 'fallback=no' 'P11ACCEL_OPTIONAL=yes' 'programs=nginx,/bin/x'
fuzz-objects_SOURCES := pkcs11/certificate.c pkcs11/layout.c pkcs11/attributes.c client/der.c client/buffer.c client/op.c client/tables.c
fuzz-objects_SEEDS := '\060\022\060\020\240\003\002\001\002\002\001\001\060\000\060\000\060\000\060\000' '\004\101\004%064d' '\004%064d'
fuzz-settings fuzz-objects: fuzz-%:
	@mkdir -p $(BUILD)/fuzz/$*-inputs
	$(FUZZ_CC) -I$(C_ROOT) -D_GNU_SOURCE $(pkcs11_CFLAGS) -g $(C_SANITIZE) -fsanitize=fuzzer -o $(BUILD)/fuzz/$* \
		$(C_ROOT)/tests/programs/fuzz_$*.c $(addprefix $(C_ROOT)/,$($@_SOURCES))
	n=0; for seed in $($@_SEEDS); do printf "$$seed" > $(BUILD)/fuzz/$*-inputs/seed$$((n += 1)); done
	$(BUILD)/fuzz/$* -max_total_time=$(or $(FUZZTIME:s=),30) -artifact_prefix=$(BUILD)/fuzz/ $(BUILD)/fuzz/$*-inputs

# It starts from the shared frame vectors.
fuzz-reply:
	@mkdir -p $(BUILD)/fuzz/replies
	$(FUZZ_CC) -I$(C_ROOT) -g $(C_SANITIZE) -fsanitize=fuzzer -o $(BUILD)/fuzz/reply \
		$(C_ROOT)/tests/programs/fuzz.c $(C_ROOT)/client/parse.c $(C_ROOT)/client/der.c $(C_ROOT)/client/op.c $(C_ROOT)/client/tables.c
	while read -r name hex; do echo "$$hex" | tr a-f A-F | basenc -d --base16 > $(BUILD)/fuzz/replies/$$name; done \
		< $(C_ROOT)/../testdata/frames.txt
	$(BUILD)/fuzz/reply -max_total_time=$(or $(FUZZTIME:s=),30) -artifact_prefix=$(BUILD)/fuzz/ $(BUILD)/fuzz/replies
