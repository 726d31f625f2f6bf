"""A program that puts one password to PAM. It reads it from standard input, and imports nothing of pgherd.

Its arguments are the service, the user and the client's host. It prints PAM's code and the text for it."""

import ctypes
import os
import sys

import pamela

PAM_DISALLOW_NULL_AUTHTOK = 1  # or an account with no password would take any
PAM_FAIL_DELAY = 10
MAX_PROMPTS = 16  # each module of a stack may ask for itself

# The pooler slows guesses itself. A child that slept would keep a place from other logins.
_NO_DELAY = ctypes.CFUNCTYPE(None, ctypes.c_int, ctypes.c_uint, ctypes.c_void_p)(lambda *_: None)


def main() -> None:
    service, user, host = map(os.fsencode, sys.argv[1:])
    verdict = os.fdopen(os.dup(1), "w")
    os.dup2(2, 1)  # modules may print
    conversation = pamela.new_simple_password_conv([sys.stdin.buffer.read()] * MAX_PROMPTS, "utf-8")
    handle = pamela.pam_start(service, user, conversation)
    pamela.PAM_SET_ITEM(handle, PAM_FAIL_DELAY, ctypes.cast(_NO_DELAY, ctypes.c_char_p))
    if host:
        handle.set_item(pamela.PAM_RHOST, host.decode())
    code = pamela.PAM_AUTHENTICATE(handle, PAM_DISALLOW_NULL_AUTHTOK) or pamela.PAM_ACCT_MGMT(handle, 0)
    print(code, pamela.pam_strerror(handle, code), file=verdict, flush=True)
    pamela.PAM_END(handle, code)


if __name__ == "__main__":
    main()
