# Builds the fuzz targets into build/fuzz/VARIANT; `python -m fuzz` runs this from the top of the checkout.
include libworker/flags.mk

VARIANT ?= fuzz
FLAGS_fuzz = -O1 -fno-omit-frame-pointer -fsanitize=fuzzer,address,undefined -fno-sanitize-recover=all
FLAGS_coverage = -fsanitize=fuzzer -fprofile-instr-generate -fcoverage-mapping
# base/buffer.c keeps no free blocks under the name by which GCC announces ASan.
ALL_CFLAGS = $(LANGUAGE_FLAGS) $(FLAGS_$(VARIANT)) -gline-tables-only -Wall -Wextra -Werror \
	-D__SANITIZE_ADDRESS__ -Dclock_gettime=rig_clock_gettime

OUT = build/fuzz/$(VARIANT)
SOURCES := $(filter-out libworker/base/random.c libworker/worker/worker.c,$(wildcard $(addprefix libworker/,$(addsuffix /*.c, \
	base protocol sql io shared tls credentials connect auth state activity notifications pool pipeline session relay worker)))) fuzz/rig.c fuzz/model_server.c
OBJECTS = $(SOURCES:%.c=$(OUT)/%.o)

.SECONDARY:

$(OUT)/%: $(OUT)/fuzz/%.o $(OUT)/parts.a
	@clang $(ALL_CFLAGS) -o $@ $^ -lssl -lcrypto -lm

$(OUT)/parts.a: $(OBJECTS)
	@rm -f $@ && ar qcs $@ $^

$(OUT)/%.o: %.c fuzz/Makefile
	@mkdir -p $(@D)
	@clang $(ALL_CFLAGS) -MMD -MP -c -o $@ $<

-include $(OBJECTS:.o=.d) $(wildcard $(OUT)/fuzz/*.d)
