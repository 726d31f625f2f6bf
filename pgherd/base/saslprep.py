"""The form of a password that SCRAM works on."""

import stringprep
import unicodedata

_PROHIBITED = (
    stringprep.in_table_a1,
    stringprep.in_table_c21_c22,
    stringprep.in_table_c3,
    stringprep.in_table_c4,
    stringprep.in_table_c5,
    stringprep.in_table_c6,
    stringprep.in_table_c7,
    stringprep.in_table_c8,
    stringprep.in_table_c9,
)


def saslprep(password: bytes) -> bytes:
    """RFC 4013 as PostgreSQL applies it: a password that it would reject is used as it is."""
    if password.isascii():
        return password
    spaced = (
        " " if stringprep.in_table_c12(one) else one for one in password.decode(errors="surrogateescape")
    )
    mapped = [one for one in spaced if not stringprep.in_table_b1(one)]
    if not mapped or any(prohibits(one) for one in mapped for prohibits in _PROHIBITED):
        return password
    if any(map(stringprep.in_table_d1, mapped)):
        is_enclosed = stringprep.in_table_d1(mapped[0]) and stringprep.in_table_d1(mapped[-1])
        if not is_enclosed or any(map(stringprep.in_table_d2, mapped)):
            return password
    return unicodedata.normalize("NFKC", "".join(mapped)).encode()
