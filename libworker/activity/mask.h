/* A statement without its values. Literals and parameters become "?", comments go, and a list after IN or
 * ARRAY, or the rows of VALUES, read the same at any length. */
#pragma once
#include "base/buffer.h"

struct masked {
    uint64_t fingerprint; /* never 0; blind to letter case and spacing too */
    bool is_instant;      /* BEGIN, SET and their like, which wait for nothing */
    bool has_password;    /* it must be masked even where values are shown */
};

struct mask_source {
    struct bytes sql;
    unsigned dialect;
    bool is_cut; /* only the beginning has come */
};

/* `text` may be NULL, which is quicker. */
struct masked mask_statement(struct mask_source source, struct buffer *text);
