"""A program that puts one password to PAM. It reads it from standard input, and imports nothing of pgherd.

Its arguments are the service, the user and the client's host. It prints PAM's code and the text for it."""

import os
import sys

import pamela

PAM_DISALLOW_NULL_AUTHTOK = 1  # or an account with no password would take any


def main() -> None:
    service, user, host = map(os.fsencode, sys.argv[1:])
    verdict = os.fdopen(os.dup(1), "w")
    os.dup2(2, 1)  # modules may print
    conversation = pamela.new_simple_password_conv([sys.stdin.buffer.read()], "utf-8")
    handle = pamela.pam_start(service, user, conversation)
    if host:
        handle.set_item(pamela.PAM_RHOST, host.decode())
    code = pamela.PAM_AUTHENTICATE(handle, PAM_DISALLOW_NULL_AUTHTOK) or pamela.PAM_ACCT_MGMT(handle, 0)
    print(code, pamela.pam_strerror(handle, code), file=verdict, flush=True)
    pamela.PAM_END(handle, code)


if __name__ == "__main__":
    main()
