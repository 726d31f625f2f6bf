include libworker/flags.mk

VENV ?= .venv
PYTHON = $(VENV)/bin/python
LINK = $(CC)

# `make VARIANT=sanitize` puts an extension built with ASan and UBSan in place; `make` puts the usual one back.
VARIANT ?= release
FLAGS_release = $(RELEASE_FLAGS)
FLAGS_debug = -O1
FLAGS_sanitize = -O1 -fno-omit-frame-pointer -fsanitize=address,undefined -fno-sanitize-recover=all
ALL_CFLAGS = $(LANGUAGE_FLAGS) $(COMPILE_FLAGS) $(FLAGS_$(VARIANT)) -Werror -g -fPIC $(CFLAGS)

OUT = build/$(VARIANT)
EXTENSION = pgherd/_native.abi3.so
SOURCES := $(sort $(shell find libworker -name '*.c'))
OBJECTS = $(SOURCES:%.c=$(OUT)/%.o) $(OUT)/glue.o

.PHONY: extension
.DELETE_ON_ERROR:

# Renamed into place, so that a running pooler keeps the file that it has mapped.
extension: $(OUT)/native.so
	@cmp -s $< $(EXTENSION) || { cp $< $(OUT)/next.so && mv $(OUT)/next.so $(EXTENSION); }

# The directories are prerequisites so that removing a file relinks.
$(OUT)/native.so: $(OBJECTS) $(sort $(dir $(SOURCES)))
	@$(LINK) -shared $(ALL_CFLAGS) -o $@ $(OBJECTS) $(LDFLAGS) $(LINK_FLAGS)

$(OUT)/%.o: %.c libworker/flags.mk
	@mkdir -p $(@D)
	@$(CC) $(ALL_CFLAGS) -MMD -MP -c -o $@ $<

$(OUT)/glue.o: build/glue.c libworker/flags.mk
	@mkdir -p $(@D)
	@$(CC) $(ALL_CFLAGS) -MMD -MP -c -o $@ $< \
		-isystem "$$($(PYTHON) -c 'import sysconfig; print(sysconfig.get_path("include"))')"

build/glue.c: libworker/bindings.py libworker/include/pgherd $(wildcard libworker/include/pgherd/*.h)
	@mkdir -p $(@D)
	@$(PYTHON) libworker/bindings.py $@ >/dev/null && touch $@

-include $(OBJECTS:.o=.d)
