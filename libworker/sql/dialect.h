/* What a server's settings and version say about how it reads text. */
#pragma once
#include "base/buffer.h"

/* With no bit for the client's encoding, or none for the server's, that one is UTF-8. */
enum sql_dialect {
    SQL_BACKSLASH_ESCAPES = 1, /* standard_conforming_strings is off */
    SQL_SHIFT_JIS = 2,         /* client encodings in which a character's second byte can look like ASCII: */
    SQL_DOUBLE_BYTE = 4,       /* SJIS and SHIFT_JIS_2004; BIG5, GBK, UHC, GB18030 and JOHAB */
    SQL_CLIENT_EUC = 8,
    SQL_CLIENT_SINGLE_BYTE = 16,
    SQL_SERVER_EUC = 32,
    SQL_SERVER_SINGLE_BYTE = 64,
    SQL_NOT_UTF8 = 126,
    SQL_ESCAPES_VERTICAL_TAB = 128 /* E'\v' is one, and not the letter */
};

/* From the values that a server reports, any of which may be NULL. */
unsigned sql_dialect_of(const char *client_encoding, const char *server_encoding,
                        const char *standard_conforming_strings, const char *server_version);

/* A name as the server cuts it: to the characters that take 63 bytes in its own encoding. */
struct bytes sql_cut_name(struct bytes name, unsigned dialect);

size_t sql_count_characters(struct bytes text, unsigned dialect);

/* Whether the server certainly knows a name by these very bytes. */
bool sql_name_is_portable(struct bytes name, unsigned dialect);
