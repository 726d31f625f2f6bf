/* A session's settings as a value, alike for a client and for a server connection, and the steps that turn
 * one into another.
 *
 * A mark is what a server process cannot forget and a client can notice. A custom setting that was ever made
 * leaves one: from then on it reads as '', not NULL. So does a temporary table. */
#pragma once
#include "state/parameters.h"

/* Marks that are no setting's name. */
#define MARK_TEMPORARY_TABLE " temporary table"
#define MARK_UNKNOWN_SETTING " unknown setting"

struct state {
    struct parameters *settings; /* what has been set since login, in the server's spelling */
    struct parameters *marks;    /* with empty values. A custom setting that has a default is listed too, with
                                    another value, to show that it leaves no mark. */
    struct parameters *reported; /* by ParameterStatus */
};

void state_release(struct state *state);
void state_write(const struct state *state, struct buffer *out);
void state_read(struct state *state, struct reader *reader);

struct mark_cursor {
    struct parameter each;
    const struct state *client;
};

static inline bool mark_next(struct mark_cursor *cursor)
{
    while (parameter_next(&cursor->each)) {
        if (cursor->each.value[0] == '\0' && parameters_get(cursor->client->marks, cursor->each.name) == NULL)
            return true;
    }
    return false;
}

/* The marks that `server` has and `other` lacks, as `cursor.each.name`. */
#define FOREIGN_MARKS_EACH(cursor, server, other)                                                            \
    for (struct mark_cursor cursor = {{.rest = reader_of(parameters_bytes((server)->marks))}, other};        \
         mark_next(&(cursor));)

/* Whether the server has no mark that the client lacks. */
static inline bool state_fits(const struct state *server, const struct state *client)
{
    if (server->marks == NULL || server->marks == client->marks)
        return true;
    FOREIGN_MARKS_EACH (foreign, server, client)
        return false;
    return true;
}

/* One statement. */
struct state_step {
    const char *name;
    const char *value; /* NULL resets */
    bool only_marks;   /* its only purpose is to leave a mark */
};

typedef void state_step_handler(void *context, struct state_step step);

/* `defaults` is what the server reported at login. Identity is dropped first and taken on last, so that the
 * rest is set with the rights of the login. */
void state_plan(const struct state *from, const struct state *to, const struct parameters *defaults,
                state_step_handler *handler, void *context);

/* The steps have been taken. */
void state_assume(struct state *server, const struct state *client);
