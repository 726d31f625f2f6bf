#include "session/fit.h"

#include "protocol/writer.h"
#include "session/work.h"

enum {
    OPENING_MAX_BYTES = 8192
};

static bool defines(const struct session *session, const struct request *request, struct bytes names,
                    const char *mark)
{
    FINDINGS_EACH (each, names) {
        bool is_bound = each.kind == SQL_NAME_SET_PARAMETER || each.kind == SQL_NAME_LOCAL_PARAMETER;
        if (is_bound ? strcmp(changes_bound_name(&each, request->bind_rest, session_dialect(session)).text,
                              mark) == 0
                     : each.kind <= SQL_NAME_RESET_LOCAL && strcmp(each.name, mark) == 0)
            return true;
    }
    return false;
}

/* Whether the server would have a mark that the client lacks, once `names` have been set. */
static bool is_marked_after(const struct session *session, const struct request *request, struct bytes names,
                            uint64_t effects)
{
    FOREIGN_MARKS_EACH (foreign, &session->server->session.state, &session->client->state) {
        const char *mark = foreign.each.name;
        bool is_unknown_too = strcmp(mark, MARK_UNKNOWN_SETTING) == 0 &&
                              ((session->changes.effects | effects) & SQL_UNREADABLE_LOCAL);
        if (!is_unknown_too && !names_include(&session->changes.defined, mark) &&
            !defines(session, request, names, mark))
            return true;
    }
    return false;
}

bool fit_has_foreign_marks(const struct session *session)
{
    return !state_fits(&session->server->session.state, &session->client->state) &&
           is_marked_after(session, NULL, (struct bytes){0}, 0);
}

/* The type of the first message after a Bind and its Describe and Execute; 0 if it has no Execute, or none.
 */
static char after_execute(const struct request *request)
{
    struct reader input = reader_of(request->following);
    bool has_executed = false;
    struct frame frame;
    while (frame_peek((struct bytes){input.next, input.left}, &frame) == FRAME_WHOLE) {
        if (frame.type != 'D' && frame.type != 'H' && (frame.type != 'E' || has_executed))
            return has_executed ? frame.type : '\0';
        has_executed |= frame.type == 'E';
        read_bytes(&input, frame_size(&frame));
    }
    return '\0';
}

static bool is_in_block(const struct session *session, const struct request *request)
{
    return buffer_size(&session->transaction.opening) > 0 || (request->effects.bits & SQL_BEGINS);
}

static bool could_be_sent_again(const struct session *session, const struct request *request)
{
    return !(request->effects.bits & SQL_DOES_WORK) && is_in_block(session, request) && request->is_whole &&
           request->sql.size + buffer_size(&session->transaction.opening) < OPENING_MAX_BYTES &&
           !effects_name(request->effects, SQL_NAME_RESET) && !(request->effects.bits & SQL_RESETS_ALL) &&
           (request->type == 'Q' || (request->type == 'B' && after_execute(request) != '\0'));
}

bool fit_rules_out(const struct session *session, const struct request *request)
{
    /* Those that would tie the client to this process count too. */
    const uint64_t noticing = SQL_READS_CUSTOM | SQL_OPAQUE | CATALOG_UNREAD | SQL_MAY_PIN | SQL_UNREADABLE |
                              SQL_TAINTS | SQL_LINKS | SQL_MAKES_SLOT | SQL_ASKS_PID;
    struct effects effects = request->effects;
    if (!session->client->tracked || !request->is_whole)
        return true;
    if (!is_marked_after(session, request, (struct bytes){effects.names.data, effects.leading_size}, 0))
        return false;
    if (request->reached & noticing)
        return true;
    bool is_alone = !is_in_block(session, request) && (request->type != 'B' || after_execute(request) == 'S');
    return !is_alone && !could_be_sent_again(session, request) &&
           is_marked_after(session, request, effects.names, effects.bits) &&
           (session_pool(session)->notices_marks || pool_can_afford_process(session_pool(session)));
}

static bool is_reserved_by_plpgsql(const char *name)
{
    static const char *const own[] = {"check_asserts", "extra_errors", "extra_warnings",
                                      "print_strict_params", "variable_conflict"};
    bool is_reserved = strncmp(name, "plpgsql.", strlen("plpgsql.")) == 0;
    for (size_t i = 0; i < COUNT_OF(own) && is_reserved; i++)
        is_reserved = strcmp(name + strlen("plpgsql."), own[i]) != 0;
    return is_reserved;
}

/* PL/pgSQL reserves its prefix when it is loaded, and nearly every server process has loaded it. In session
 * mode only the process knows what its client has done. */
bool fit_needs_unused(const struct session *session, const struct request *request)
{
    if (!session->may_have_others_libraries || (!session->client->tracked && session->statements > 1))
        return false;
    FINDINGS_EACH (each, request->effects.names) {
        if (each.kind <= SQL_NAME_SET_LOCAL && is_reserved_by_plpgsql(each.name) &&
            parameters_get(session->client->state.marks, each.name) == NULL)
            return true;
    }
    return false;
}

void fit_note(struct session *session, const struct request *request)
{
    struct transaction *transaction = &session->transaction;
    bool is_needed = session->server->session.state.marks != NULL && !transaction->has_worked &&
                     fit_has_foreign_marks(session);
    if (is_needed && could_be_sent_again(session, request)) {
        write_bytes(&transaction->opening, request->sql);
        write_u8(&transaction->opening, 0);
        return;
    }
    if (transaction->has_worked && (request->reached & SQL_READS_CUSTOM) &&
        !state_fits(&session->server->session.state, &session->client->state))
        session_pool(session)->notices_marks |= is_marked_after(session, request, request->effects.names, 0);
    transaction->has_worked = true;
}

static void finish_restart(struct session *session)
{
    session->is_broken |= pipeline_has_failed(&session->pipeline) || session->pipeline.status != 'T';
}

void fit_restart(struct session *session)
{
    work_begin(session, finish_restart);
    NAMES_EACH (each, &session->transaction.opening)
        internal_simple_query(&session->pipeline, bytes_of_text(each.name),
                              (struct entry){.audience = INTERNAL});
}
