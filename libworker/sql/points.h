/* Finds the places in a text where a server would not give the answer that the client's own would. */
#pragma once
#include "base/buffer.h"

enum sql_point_kind {
    POINT_STATEMENT,     /* a whole one that is evaluated, ahead of the points in it */
    POINT_CALL,          /* in place of that, a CALL, whose arguments may have no subquery */
    POINT_SETTING,       /* a whole SET or RESET, without its semicolon */
    POINT_LASTVAL,       /* a whole call */
    POINT_BACKEND_PID,   /* likewise, unless it is compared with the id of a process, or passed as one */
    POINT_CURRVAL_OPEN,  /* a call, up to its argument */
    POINT_CURRVAL_CLOSE, /* its closing parenthesis */
    POINT_PIDS,          /* a number or a string, in which any run of digits is a process id */
    POINT_PID_PARAMETER  /* a parameter that holds one or several */
};

/* Any space and comments ahead of it count as part of it. */
struct sql_point {
    enum sql_point_kind kind;
    size_t start;
    size_t end;
    uint32_t number;  /* of a parameter; of a SET or RESET, how many statements come before it */
    bool needs_alias; /* the call is a whole item of FROM, and has none */
};

struct sql_point_search {
    unsigned dialect;
    void *context;
    bool (*signals)(void *context,
                    const char *function); /* whether it passes its arguments on as process ids */
    void (*found)(void *context, const struct sql_point *point); /* in the order of the text */
};

void sql_find_points(struct bytes sql, const struct sql_point_search *search);
