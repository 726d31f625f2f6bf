/* Turning text from one of PostgreSQL's encodings into another, as a server would. Encodings go by the names
 * that it reports. */
#pragma once
#include "base/buffer.h"
#include "base/memory.h"

/* Whether text passes between the two unchanged. */
bool encodings_agree(const char *one, const char *other);

/* Appends to `out`. Returns false if this system lacks the conversion, or `to` lacks a character. */
MUST_CHECK bool encoding_convert(const char *from, const char *to, struct bytes text, struct buffer *out);

/* Whether the system has the conversion, which text other than ASCII needs. */
bool encoding_is_convertible(const char *from, const char *to);
