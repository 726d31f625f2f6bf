/* ErrorResponse and NoticeResponse. */
#pragma once
#include "base/buffer.h"

/* Append a whole message. The severities "ERROR" and "FATAL" make an ErrorResponse, others a notice.
 * `hint` may be NULL. The text is cut at 1 kB. */
__attribute__((cold, format(printf, 5, 6))) void report_write(struct buffer *out, const char *severity,
                                                              const char *sqlstate, const char *hint,
                                                              const char *format, ...);

/* Likewise; `detail` may be NULL too. */
void report_write_detailed(struct buffer *out, const char *severity, const char *sqlstate, const char *text,
                           const char *detail, const char *hint);

/* A field of a report's body, such as 'C' or 'M'; empty if it is missing or the body is malformed. */
const char *report_field(struct bytes body, char code);

bool report_is_fatal(struct bytes body);

/* What report_rewrite() changes; NULL leaves a thing alone. */
struct report_changes {
    const char *severity;
    const char *hint;
    const char *position;
    const char *old_text; /* in the primary message, the first `old_text` becomes `new_text` */
    const char *new_text;
};

/* Append an ErrorResponse made from another's body. */
void report_rewrite(struct buffer *out, struct bytes body, struct report_changes changes);
