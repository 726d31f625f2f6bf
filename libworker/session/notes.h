/* What a client's statements may have done to its session since the server was last asked. */
#pragma once
#include "session/effects.h"

struct exchange;

/* Each list is a run of terminated names. */
struct notes {
    uint32_t effects; /* enum sql_effect */
    bool began;       /* a Bind or a Query has been sent */
    bool ran;
    bool erred;
    bool rolled_back;          /* wholly, or to a savepoint */
    bool changes_dialect;      /* the way that text is split into tokens */
    bool resets_all;           /* and its start-up settings have not been put back yet */
    bool reset_has_run;        /* an Execute has been sent since a reset was bound */
    bool holds_after_execute;  /* a portal may drop statements: its outcome is awaited before more is sent */
    uint64_t salt;             /* not 0 while SQL may be parsed otherwise than the known settings say */
    bool salt_awaits_report;   /* and only because the server has not reported its settings yet */
    struct buffer touched;     /* settings that may have changed */
    struct buffer chosen;      /* those of them that were last set, not reset */
    struct buffer resets;      /* settings that have been reset, and not put back yet */
    struct buffer deallocated; /* statements, in the order of their DEALLOCATE tags to come */
    struct buffer strays;      /* statements that have been made on the server under the client's own names */
};

struct name_cursor {
    const char *name;
    struct reader rest;
};

static inline bool name_next(struct name_cursor *cursor)
{
    cursor->name = read_text(&cursor->rest);
    return !cursor->rest.failed;
}

#define NAMES_EACH(cursor, list)                                                                             \
    for (struct name_cursor cursor = {.rest = reader_of(buffer_bytes(list))}; name_next(&(cursor));)

bool names_include(const struct buffer *list, const char *name);

/* Adds nothing that is there already. */
void names_add(struct buffer *list, const char *name);

/* A statement is being sent. `bind_rest` is its Bind from the parameter formats on, if it has one. */
void notes_take_effects(struct exchange *exchange, struct effects effects, struct bytes bind_rest);

/* A statement of the client has completed. */
void notes_take_tag(struct exchange *exchange, const char *tag);

static inline bool notes_have_resets(const struct notes *notes)
{
    return notes->resets_all || buffer_size(&notes->resets) > 0;
}

/* Every batch has had its ReadyForQuery. */
static inline void notes_take_report(struct notes *notes)
{
    if (notes->salt_awaits_report)
        notes->salt = 0;
}

/* Their start-up values are being put back. */
void notes_forget_resets(struct notes *notes);

/* Whether there is state that only the present server knows of. */
bool notes_are_blank(const struct notes *notes);
void notes_clear(struct notes *notes);
