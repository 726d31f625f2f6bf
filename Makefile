# make           set up .venv and build
# make tools     also install all that the checks below need
# make run       start a throwaway PostgreSQL with the pooler in front of it; downloads one if there is none
# make test      run the tests, and the code of the examples and the manual; PYTEST_FLAGS="-k cancel" chooses
# make sanitize  run the tests that exercise C under ASan and UBSan
# make lint      check formatting, types, the direction of imports, and the C with clang-tidy
# make generated write docs/settings.md and tests/api/surface.txt again
# make packages  build an sdist, its wheel and a manylinux one into dist/, and try that with no compiler
# make drivers   check pgx, JDBC and node-postgres, and the examples of pgherd exec; needs Go, Maven and npm
# make deployments  try the chart, and restarts behind a load balancer; needs Helm and HAProxy
# make fuzz      fuzz each target for ten minutes; FUZZ_FLAGS=--quick for a short seeded pass
# make soak      twenty minutes of faults under load, with the sanitizers; SOAK_FLAGS="--seed 7 --seconds 60"
# make clean     remove what was built, and .venv

include libworker/flags.mk

MAKEFLAGS += --no-print-directory
# The tests start Python hundreds of times, and each start would compile the package again.
unexport PYTHONDONTWRITEBYTECODE
CPUS := $(shell nproc)
SYSTEM_PYTHON ?= $(shell for name in python3 python3.14 python3.13 python3.12 python3.11; do \
	$$name -c 'import tomllib' 2>/dev/null && echo $$name && break; done)
NEED = SYSTEM_PYTHON="$(SYSTEM_PYTHON)" CC="$(CC)" sh scripts/install-system-packages

VENV ?= .venv
PYTHON = $(VENV)/bin/python
BIN = $(abspath $(VENV))/bin
LINK = $(CC)
# One more than there are CPUs, since tests wait. In the tree's order, so that a folder's fixtures are set up once.
PYTEST = $(PYTHON) -m pytest -n $$(($(CPUS) + 1)) --maxprocesses 4 --dist loadfile --no-loadscope-reorder
# Most of what the checks install is never imported, so it is compiled only when it is.
INSTALLER ?= $(PYTHON) -m pip install --disable-pip-version-check --no-compile
INSTALL = PGHERD_BUILT_BY_MAKE=1 $(INSTALLER) --quiet --editable

# `make VARIANT=sanitize` puts an extension built with ASan and UBSan in place; `make` puts the usual one back.
# VARIANT=wheel takes the one that `make packages` has built.
VARIANT ?= release
FLAGS_release = $(RELEASE_FLAGS) -g
FLAGS_debug = -O1 -g
FLAGS_sanitize = -Og -g1 -fno-omit-frame-pointer -fsanitize=address,undefined -fno-sanitize-recover=all
# Only in CI: a newer compiler's new warning must not stop a user's build.
WERROR ?= $(if $(CI),-Werror)
ALL_CFLAGS = $(LANGUAGE_FLAGS) $(COMPILE_FLAGS) $(FLAGS_$(VARIANT)) -fPIC $(WERROR) $(CFLAGS)

OUT = build/$(VARIANT)
EXTENSION = pgherd/_native.abi3.so
SOURCES := $(sort $(shell find libworker -name '*.c'))
OBJECTS = $(SOURCES:%.c=$(OUT)/%.o) $(OUT)/glue.o

.PHONY: all tools run test sanitize lint generated packages drivers deployments fuzz soak clean extension
.DELETE_ON_ERROR:

all: $(VENV)/has-runtime
	@$(MAKE) -j$(CPUS) extension

tools: all $(VENV)/has-tools
	@$(NEED) postgres clang chromium curl jq logins

run: all
	@exec $(VENV)/bin/pgherd demo --download

test: all $(VENV)/has-test
	@$(NEED) postgres chromium curl jq logins
	$(PYTEST) $(PYTEST_FLAGS)

sanitize: $(VENV)/has-test
	@$(NEED) postgres logins
	@$(MAKE) -j$(CPUS) extension VARIANT=sanitize
	CC="$(CC)" sh scripts/with-sanitizers $(PYTEST) -m 'not python_only' $(PYTEST_FLAGS); \
		status=$$?; $(MAKE) -j$(CPUS) extension; exit $$status

soak: all $(VENV)/has-test
	@$(NEED) postgres
	@$(MAKE) -j$(CPUS) build/sanitize/native.so VARIANT=sanitize
	CC="$(CC)" $(PYTHON) -m tests.soak $(SOAK_FLAGS)

lint: $(VENV)/has-test $(VENV)/has-lint
	@$(NEED) clang
	$(VENV)/bin/ruff check
	$(VENV)/bin/ruff format --check
	@# These two look for pgherd.api inside pgherd, where it is installed.
	@rm -rf build/installed && mkdir -p build/installed && cp -rp pgherd build/installed && cp -rp api build/installed/pgherd
	cd build/installed && $(BIN)/mypy --config-file ../../pyproject.toml --cache-dir ../../.mypy_cache
	cd build/installed && PYTHONPATH=../.. $(BIN)/lint-imports ../../pyproject.toml --no-cache --no-logo
	$(PYTHON) scripts/check_includes.py
	find libworker fuzz tests examples -name '*.[ch]' | xargs $(VENV)/bin/clang-format --dry-run -Werror
	find libworker examples -name '*.c' | xargs -P$(CPUS) -I{} clang-tidy --quiet {} -- $(LANGUAGE_FLAGS)

generated: all $(VENV)/has-test
	$(PYTHON) -m pgherd.config.reference >build/next && mv build/next docs/settings.md
	$(PYTHON) -m tests.api.test_surface >build/next && mv build/next tests/api/surface.txt

packages: $(VENV)/has-packages
	@$(NEED) postgres
	rm -rf dist
	CFLAGS="$(WERROR) $(CFLAGS)" $(PYTHON) -m build --quiet
	PATH="$(BIN):$$PATH" auditwheel repair --wheel-dir dist/repaired dist/*.whl
	CC="$(CC)" $(PYTHON) scripts/add_licences.py dist/repaired/*.whl
	sh scripts/try-package $(PYTHON) dist/repaired/*.whl tests/packaging/repaired_wheel.py

drivers: all $(VENV)/has-test
	@$(NEED) postgres
	$(PYTHON) -m pytest tests/drivers/other_languages.py tests/testing/other_languages.py

deployments: all $(VENV)/has-test
	@$(NEED) postgres haproxy
	@command -v helm >/dev/null || { echo "Install Helm, and run make again."; exit 1; }
	$(PYTHON) -m pytest -s tests/deploy/with_other_programs.py

fuzz: all $(VENV)/has-test
	@$(NEED) clang
	$(PYTHON) -m fuzz $(FUZZ_FLAGS)

clean:
	rm -rf build dist *.egg-info $(EXTENSION) pgherd/include .venv

$(VENV)/has-runtime: pyproject.toml setup.py
	@[ -n "$(SYSTEM_PYTHON)" ] || { echo "pgherd needs Python 3.11 or later: install it, or set SYSTEM_PYTHON"; exit 1; }
	@$(NEED) compiler openssl python
	[ -x $(VENV)/bin/pip ] || $(SYSTEM_PYTHON) -m venv $(VENV)
	$(INSTALL) . setuptools
	@touch $@

$(VENV)/has-test $(VENV)/has-lint $(VENV)/has-packages: $(VENV)/has-%: $(VENV)/has-runtime
	@$(NEED) $(if $(filter test,$*),ldap)
	$(INSTALL) '.[$*]'
	@touch $@

$(VENV)/has-tools: $(VENV)/has-runtime
	@$(NEED) ldap
	$(INSTALL) '.[test,lint,packages]'
	@touch $@ $(addprefix $(VENV)/has-,test lint packages)

# Renamed into place, so that a running pooler keeps the file that it has mapped.
extension: $(OUT)/native.so pgherd/include/pgherd/accept_plugin.h
	@cmp -s $< $(EXTENSION) || { cp $< $(OUT)/next.so && mv $(OUT)/next.so $(EXTENSION); }

# Where a plugin's makefile finds it in an installation.
pgherd/include/%.h: libworker/include/%.h
	@install -D -m 644 $< $@

ifeq ($(VARIANT),wheel)
$(OUT)/native.so: $(wildcard dist/*.whl)
	@$(PYTHON) -m zipfile --extract $< $(OUT) && cp $(OUT)/$(EXTENSION) $@
else
# The directories are prerequisites so that removing a file relinks.
$(OUT)/native.so: $(OBJECTS) $(sort $(dir $(SOURCES)))
	@$(LINK) -shared $(ALL_CFLAGS) -o $@ $(OBJECTS) $(LDFLAGS) $(LINK_FLAGS)
endif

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
