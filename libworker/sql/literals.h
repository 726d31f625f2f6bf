/* Picks out of any text what may be a custom setting's name, or a number with more digits than a server
 * shows of a setting. It knows no syntax, so it serves for SQL, strings, parameters and other languages. */
#pragma once
#include "base/buffer.h"

enum sql_literal {
    LITERAL_NONE,
    LITERAL_DOTTED_NAME,
    LITERAL_LONG_NUMBER
};

enum {
    SQL_LITERAL_MAX = 128
};

/* Takes the next one off the front of `text`, and puts it in `found`, terminated and in lower case. */
enum sql_literal sql_next_literal(struct bytes *text, char found[SQL_LITERAL_MAX]);
