/* What a client's statements may have done to its session since the server was last asked. */
#pragma once
#include "state/catalog.h"
#include "state/client_session.h"
#include "state/names.h"

/* A further effect: code has run that was not known beforehand, and so is asked about as if it were opaque.
 */
#define CHANGES_UNFORESEEN CATALOG_UNREAD

/* The lists hold terminated names. Zeroed, it is blank. */
struct changes {
    uint64_t effects;
    bool has_run;
    bool is_urgent;          /* the client's own text shows them, so they are asked about at once */
    bool erred;              /* some statement has failed */
    bool rolled_back;        /* or been undone, wholly or to a savepoint */
    bool sets_by_code;       /* perhaps with more rights than the login has */
    struct buffer touched;   /* settings that may have changed */
    struct buffer chosen;    /* those of them that the text last set, and did not reset */
    struct buffer reset;     /* those that it reset; one that is in both lists may have had either */
    struct buffer defined;   /* custom settings, new to the client, that may have been made in any way */
    struct buffer literals;  /* see sql/literals.h */
    struct buffer sequences; /* the object ids of those that may have been advanced, as on the wire */
};

/* The name that a finding of kind SQL_NAME_SET_PARAMETER or SQL_NAME_LOCAL_PARAMETER is given by a Bind. */
struct bound_name {
    char text[256]; /* empty if it cannot be read */
};

struct bound_name changes_bound_name(const struct finding *finding, struct bytes bind_rest, unsigned dialect);

/* A client's own statement. `bind_rest` is its Bind from the parameter formats on, if it has one. */
void changes_take_statement(struct changes *changes, const struct client_session *client,
                            struct effects effects, struct bytes bind_rest);

/* Stored code. */
void changes_take_facts(struct changes *changes, const struct client_session *client,
                        const struct catalog_facts *facts);

void changes_take_literals(struct changes *changes, struct bytes text);
void changes_take_bound_literals(struct changes *changes, struct bytes bind_rest);
void changes_touch(struct changes *changes, const char *name);

/* Whether there may be settings or pins that only the present server knows of. */
bool changes_need_probe(const struct changes *changes, const struct client_session *client);

/* Whether that may include a mark, which no reset would undo. */
bool changes_may_mark(const struct changes *changes);

static inline bool changes_are_opaque(const struct changes *changes)
{
    return (changes->effects & (SQL_OPAQUE | CHANGES_UNFORESEEN)) != 0;
}

void changes_clear_settings(struct changes *changes); /* and pins */
void changes_clear_sequences(struct changes *changes);
void changes_clear(struct changes *changes);
