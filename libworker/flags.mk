# Compiler flags, read by both the Makefile and bindings.py: keep to one plain assignment a line.
LANGUAGE_FLAGS = -std=c11 -D_GNU_SOURCE -Ilibworker -Ilibworker/include
COMPILE_FLAGS = -Wall -Wextra -fvisibility=hidden -fno-plt -fstack-protector-strong -fstack-clash-protection -UNDEBUG
RELEASE_FLAGS = -O2 -flto=auto -U_FORTIFY_SOURCE -D_FORTIFY_SOURCE=2
LINK_FLAGS = -Wl,-z,relro,-z,now,-z,noexecstack -lssl -lcrypto -ldl -lm
