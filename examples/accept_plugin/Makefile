# PYTHON is the interpreter that pgherd is installed for; the header comes with the package.
PYTHON ?= python3
INCLUDE = $(shell $(PYTHON) -c "import pgherd; print(pgherd.__path__[0])")/include

fewest_clients.so: fewest_clients.c
	$(CC) -O2 -Wall -Wextra -shared -fPIC -I"$(INCLUDE)" -o $@ $<
