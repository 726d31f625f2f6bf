#include "activity/calls.h"

#include <stdlib.h>

#include "activity/incidents.h"
#include "activity/names.h"
#include "base/clock.h"
#include "base/log.h"
#include "protocol/reader.h"
#include "protocol/writer.h"

enum {
    LOOK_AHEAD = 4,
    SPARES_MAX = 64
};

enum stage {
    STAGE_PARSED,
    STAGE_BOUND,
    STAGE_CLOSED /* no later message belongs to it */
};

struct call {
    struct row *row; /* held */
    uint64_t name;   /* a hash: of its statement's name, then of its portal's */
    uint64_t arrived_ns;
    uint64_t time_ns;
    uint64_t wait_ns;
    uint64_t rows; /* before it has ended: the most that its Execute asked for */
    uint32_t serial;
    uint8_t stage;
    bool is_executed;
    bool is_resumed; /* it fetches more from a portal, and is no call of its own */
    bool has_failed;
    bool has_run; /* to its end, or else it was passed over */
};

struct open_calls {
    struct buffer queue;     /* of struct call */
    uint32_t ended;          /* how many at its front have had all their replies */
    struct names statements; /* the named ones, in session mode */
    struct names portals;
};

/* Empty ones, so that a transaction allocates nothing. */
static struct open_calls *spares[SPARES_MAX];
static size_t spare_count;

static uint64_t now_of(const struct caller *caller)
{
    return caller->rows->process->loop.now_ns;
}

static struct row_owner owner_of(const struct caller *caller)
{
    return (struct row_owner){caller->pool->database, caller->entry->application_name};
}

static uint32_t count_of(const struct open_calls *calls)
{
    return (uint32_t)(buffer_size(&calls->queue) / sizeof(struct call));
}

static struct call *call_at(const struct open_calls *calls, uint32_t index)
{
    return (struct call *)(void *)buffer_data(&calls->queue) + index;
}

/* NULL if it has ended. */
static struct call *latest(const struct open_calls *calls)
{
    return count_of(calls) > calls->ended ? call_at(calls, count_of(calls) - 1) : NULL;
}

static void show(const struct caller *caller, struct row *row, uint64_t since_ns)
{
    struct calls *calls = caller->calls;
    caller->entry->query_since_ns = since_ns;
    if (row == calls->shown)
        return;
    caller->entry->query_index = row->index;
    caller->entry->query_id = row->node.hash;
    rows_drop(caller->rows, calls->shown);
    calls->shown = row_hold(row);
}

/* A server keeps a batch's replies until its end, so a BEGIN that looks unfinished is not what runs. */
static struct call *running(const struct open_calls *calls)
{
    uint32_t index = calls->ended;
    uint32_t count = count_of(calls);
    while (index + 1 < count && index < calls->ended + LOOK_AHEAD &&
           (call_at(calls, index)->row->is_instant || !call_at(calls, index)->is_executed))
        index++;
    return index < count ? call_at(calls, index) : NULL;
}

static void show_running(const struct caller *caller)
{
    const struct call *call = running(caller->calls->open);
    if (call != NULL)
        show(caller, call->row, call->arrived_ns);
}

/* Takes the reference to `row` over. */
static struct call *begin(const struct caller *caller, struct row *row)
{
    struct open_calls *calls = caller->calls->open;
    struct call *call = (struct call *)(void *)buffer_reserve(&calls->queue, sizeof *call);
    *call = (struct call){
        .row = row, .arrived_ns = now_of(caller), .serial = ++caller->calls->serial, .stage = STAGE_CLOSED};
    buffer_commit(&calls->queue, sizeof *call);
    show_running(caller);
    return call;
}

static struct row *row_of_text(const struct caller *caller, struct bytes sql, bool is_cut)
{
    uint64_t fingerprint = 0;
    struct mask_source source = {sql, client_session_dialect(caller->session), is_cut};
    return rows_obtain(caller->rows, owner_of(caller), source, &fingerprint);
}

static struct row *row_of_label(const struct caller *caller, const char *label)
{
    return row_of_text(caller, bytes_of_text(label), false);
}

/* The text at the front of `rest`, which lacks its terminator if the message has not all come. */
static struct row *row_of_message(const struct caller *caller, struct bytes rest)
{
    size_t size = rest.size > 0 ? strnlen((const char *)rest.data, rest.size) : 0;
    return row_of_text(caller, (struct bytes){rest.data, size}, size == rest.size);
}

static struct row *row_of_statement(const struct caller *caller, const char *name)
{
    const struct client_session *session = caller->session;
    const struct named *named = names_find(&caller->calls->open->statements, name);
    struct row *known = name[0] == '\0' ? caller->calls->unnamed : named != NULL ? named->row : NULL;
    if (known != NULL && (name[0] == '\0' || !session->tracked))
        return rows_obtain_like(caller->rows, owner_of(caller), known);
    unsigned dialect = client_session_dialect(session);
    const struct prepared *prepared =
        name[0] == '\0' ? session->statements.unnamed : statements_find(&session->statements, name, dialect);
    if (prepared == NULL)
        return row_of_label(caller, "(prepared statement)");
    struct statement *statement = prepared->statement;
    struct mask_source source = {statement->sql, parameters_dialect(prepared->context.reported), false};
    return rows_obtain(caller->rows, owner_of(caller), source, &statement->fingerprint);
}

static uint64_t hash_of(const char *name)
{
    return name[0] == '\0' ? 0 : hash_bytes(name, strlen(name), 0);
}

/* The latest call, if this message goes on with it. */
static struct call *continued(const struct open_calls *calls, enum stage stage, const char *name)
{
    struct call *call = latest(calls);
    return call != NULL && call->stage == stage && call->name == hash_of(name) ? call : NULL;
}

/* Holds `row`; NULL forgets the name. */
static void name_statement(const struct caller *caller, const char *name, struct row *row)
{
    if (name[0] != '\0') {
        names_assign(&caller->calls->open->statements, caller->rows, name, row);
        return;
    }
    struct row *former = caller->calls->unnamed;
    caller->calls->unnamed = row != NULL ? row_hold(row) : NULL;
    rows_drop(caller->rows, former);
}

static void take_parse(const struct caller *caller, struct reader *reader)
{
    const char *name = read_text(reader);
    struct call *call = begin(caller, row_of_message(caller, read_rest(reader)));
    call->stage = STAGE_PARSED;
    call->name = hash_of(name);
    if (name[0] == '\0' || !caller->session->tracked)
        name_statement(caller, name, call->row);
}

static void take_bind(const struct caller *caller, struct reader *reader)
{
    const char *portal = read_text(reader);
    const char *name = read_text(reader);
    struct call *call = continued(caller->calls->open, STAGE_PARSED, name);
    if (call == NULL)
        call = begin(caller, row_of_statement(caller, name));
    call->stage = STAGE_BOUND;
    call->name = hash_of(portal);
    names_assign(&caller->calls->open->portals, caller->rows, portal, call->row);
}

static void take_execute(const struct caller *caller, struct reader *reader)
{
    const char *name = read_text(reader);
    struct named *portal = names_find(&caller->calls->open->portals, name);
    struct call *call = continued(caller->calls->open, STAGE_BOUND, name);
    if (call == NULL)
        call = begin(caller, portal != NULL ? row_hold(portal->row) : row_of_label(caller, "(open cursor)"));
    call->stage = STAGE_CLOSED;
    call->is_executed = true;
    call->rows = read_u32(reader);
    if (portal != NULL) {
        call->is_resumed = portal->has_run;
        portal->has_run = true;
    }
}

static void take_close(const struct caller *caller, struct reader *reader)
{
    if (read_u8(reader) == 'S')
        name_statement(caller, read_text(reader), NULL);
    else
        names_assign(&caller->calls->open->portals, caller->rows, read_text(reader), NULL);
}

static void open_calls(struct calls *calls)
{
    if (calls->open == NULL)
        calls->open = spare_count > 0 ? spares[--spare_count] : memory_zeroed(sizeof(struct open_calls));
}

void calls_take_request(const struct caller *caller, const struct frame *frame)
{
    open_calls(caller->calls);
    struct reader reader = reader_of(frame->body);
    if (frame->type == 'Q')
        begin(caller, row_of_message(caller, frame->body))->is_executed = true;
    else if (frame->type == 'F')
        begin(caller, row_of_label(caller, "(function call)"))->is_executed = true;
    else if (frame->type == 'P')
        take_parse(caller, &reader);
    else if (frame->type == 'B')
        take_bind(caller, &reader);
    else if (frame->type == 'E')
        take_execute(caller, &reader);
    else if (frame->type == 'C')
        take_close(caller, &reader);
    else if (frame->type == 'S' && latest(caller->calls->open) != NULL)
        latest(caller->calls->open)->stage = STAGE_CLOSED;
}

void calls_note_wait(const struct caller *caller, uint64_t wait_ns)
{
    struct call *call = caller->calls->open != NULL ? latest(caller->calls->open) : NULL;
    if (call == NULL || wait_ns <= call->wait_ns)
        return;
    rows_counts(caller->rows, call->row)->wait_ns += wait_ns - call->wait_ns;
    call->wait_ns = wait_ns;
}

static void tell_of_slow(const struct caller *caller, const struct call *call)
{
    const char *text = rows_text(caller->rows, call->row);
    double seconds = clock_seconds(call->time_ns);
    double wait_seconds = clock_seconds(call->wait_ns);
    /* No site's allowance applies, since the operator has asked for every one. */
    log_write(&(struct log_site){0}, HERD_LOG_WARNING,
              "slow statement: %.3f s, after %.3f s waiting for a server (database \"%s\", user \"%s\", "
              "application \"%s\"): %s",
              seconds, wait_seconds, caller->pool->database,
              board_client_user(caller->rows->process->board, caller->entry), caller->entry->application_name,
              text);
    incident_report(incident_of_client(HERD_INCIDENT_SLOW_STATEMENT, caller->pool, caller->entry), text,
                    "a statement took %.3f s, after %.3f s waiting for a server", seconds, wait_seconds);
}

static void count(const struct caller *caller, const struct call *call)
{
    struct herd_statement_counts *counts = rows_counts(caller->rows, call->row);
    counts->errors += call->has_failed;
    counts->rows += call->rows;
    if (call->is_resumed) {
        counts->time.sum_ns += call->time_ns;
    } else {
        if (counts->calls++ == 0 || call->time_ns < counts->min_ns)
            counts->min_ns = call->time_ns;
        counts->max_ns = call->time_ns > counts->max_ns ? call->time_ns : counts->max_ns;
        histogram_add(&counts->time, call->time_ns);
    }
    uint64_t slow_ns = caller->rows->process->settings->log_slow_statement_ns;
    if (slow_ns != 0 && call->time_ns + call->wait_ns >= slow_ns)
        tell_of_slow(caller, call);
}

/* The replies of these came together, so nothing tells which of them took the time. */
static void share_time(struct open_calls *calls)
{
    uint64_t total_ns = 0;
    uint32_t sharers = 0;
    for (uint32_t i = 0; i < calls->ended; i++) {
        const struct call *call = call_at(calls, i);
        total_ns += call->time_ns;
        sharers += call->has_run && !call->row->is_instant;
    }
    for (uint32_t i = 0; sharers > 0 && i < calls->ended; i++) {
        struct call *call = call_at(calls, i);
        call->time_ns = call->has_run && !call->row->is_instant ? total_ns / sharers : 0;
    }
}

static void count_ended(const struct caller *caller)
{
    struct open_calls *calls = caller->calls->open;
    if (calls->ended > 1)
        share_time(calls);
    for (; calls->ended > 0; calls->ended--) {
        const struct call *call = call_at(calls, 0);
        if (call->has_run) {
            count(caller, call);
            show(caller, call->row, call->arrived_ns);
        }
        rows_drop(caller->rows, call->row);
        buffer_consume(&calls->queue, sizeof *call);
    }
    if (buffer_size(&calls->queue) == 0)
        buffer_release(&calls->queue);
    show_running(caller);
}

/* Pass over all before the call with this serial number. NULL if that has ended. */
static struct call *reach(struct open_calls *calls, uint32_t serial)
{
    while (calls->ended < count_of(calls) && (int32_t)(call_at(calls, calls->ended)->serial - serial) < 0)
        calls->ended++;
    bool is_there = calls->ended < count_of(calls) && call_at(calls, calls->ended)->serial == serial;
    return is_there ? call_at(calls, calls->ended) : NULL;
}

static void end(const struct caller *caller, struct call *call, uint64_t busy_since_ns)
{
    call->has_run = true;
    call->time_ns = now_of(caller) - busy_since_ns;
    caller->calls->open->ended++;
}

/* The number that ends a command's tag, or 0. */
static uint64_t rows_in(struct bytes tag)
{
    uint64_t rows = 0;
    struct reader reader = reader_of(tag);
    for (uint8_t next; (next = read_u8(&reader)) != 0;)
        rows = next >= '0' && next <= '9' ? rows * 10 + (next - '0') : 0;
    return rows;
}

static void take_error(const struct caller *caller, struct call *call, struct answered answered)
{
    struct open_calls *calls = caller->calls->open;
    bool is_simple = answered.request == 'Q' || answered.request == 'F';
    /* A commit that fails at the Sync is the fault of the statement before it. */
    if (call == NULL && answered.request == 'S' && calls->ended > 0) {
        call_at(calls, calls->ended - 1)->has_failed = true;
        call_at(calls, calls->ended - 1)->rows = 0;
    }
    if (call == NULL)
        return;
    call->has_failed = true;
    if (!is_simple) {
        call->rows = 0;
        end(caller, call, answered.busy_since_ns);
    }
}

void calls_take_reply(const struct caller *caller, const struct frame *frame, struct answered answered)
{
    struct open_calls *calls = caller->calls->open;
    if (calls == NULL)
        return;
    char type = frame->type;
    struct call *call = reach(calls, answered.serial);
    if (type == 'E') {
        take_error(caller, call, answered);
    } else if (call != NULL && type == 'Z' && answered.request == 'S') {
        calls->ended++; /* it was only prepared, or was skipped */
    } else if (call != NULL && answered.request != 'E') {
        call->rows += type == 'C' ? rows_in(frame->body) : 0;
        if (type == 'Z')
            end(caller, call, answered.busy_since_ns);
    } else if (call != NULL && (type == 'C' || type == 'I' || type == 's')) {
        call->rows = type == 's' ? call->rows : rows_in(frame->body);
        end(caller, call, answered.busy_since_ns);
    }
    if (type == 'Z')
        count_ended(caller);
}

void calls_pause(const struct caller *caller)
{
    if (caller->calls->open != NULL && caller->calls->open->ended > 0)
        count_ended(caller);
}

void calls_refuse(const struct caller *caller)
{
    if (caller->calls->open == NULL)
        return;
    struct call *call = reach(caller->calls->open, caller->calls->serial);
    if (call != NULL) {
        call->has_failed = true;
        call->rows = 0;
        end(caller, call, now_of(caller));
    }
    count_ended(caller);
}

void calls_end_transaction(const struct caller *caller)
{
    struct open_calls *calls = caller->calls->open;
    if (calls == NULL || count_of(calls) > 0)
        return;
    names_release(&calls->portals, caller->rows);
    if (calls->statements.table != NULL)
        return;
    caller->calls->open = NULL;
    if (spare_count < SPARES_MAX)
        spares[spare_count++] = calls;
    else
        free(calls);
}

void calls_take_back(const struct caller *caller)
{
    struct open_calls *calls = caller->calls->open;
    if (calls == NULL)
        return;
    calls->ended = count_of(calls);
    for (uint32_t i = 0; i < calls->ended; i++)
        call_at(calls, i)->has_run = false;
    count_ended(caller);
}

void calls_show_text(const struct caller *caller, struct bytes text, uint64_t since_ns)
{
    struct row *row = rows_obtain_text(caller->rows, text);
    show(caller, row, since_ns);
    rows_drop(caller->rows, row);
}

void calls_write_statements(const struct caller *caller, struct buffer *out)
{
    const struct calls *calls = caller->calls;
    write_u8(out, calls->unnamed != NULL);
    if (calls->unnamed != NULL)
        rows_write(caller->rows, calls->unnamed, out);
    if (calls->open != NULL)
        names_write(&calls->open->statements, caller->rows, out);
}

void calls_read_statements(const struct caller *caller, struct reader *reader)
{
    if (read_u8(reader) != 0)
        caller->calls->unnamed = rows_read(caller->rows, owner_of(caller), reader);
    if (reader->left == 0)
        return;
    open_calls(caller->calls);
    names_read(&caller->calls->open->statements, caller->rows, owner_of(caller), reader);
}

static void release_open(const struct caller *caller, uint64_t busy_since_ns)
{
    struct open_calls *calls = caller->calls->open;
    count_ended(caller);
    struct call *call = busy_since_ns != 0 ? running(calls) : NULL;
    if (call != NULL) {
        reach(calls, call->serial);
        call->has_failed = true;
        call->rows = 0;
        end(caller, call, busy_since_ns);
    }
    calls->ended = count_of(calls);
    count_ended(caller);
    names_release(&calls->statements, caller->rows);
    calls_end_transaction(caller);
}

void calls_release(const struct caller *caller, uint64_t busy_since_ns)
{
    struct calls *calls = caller->calls;
    if (calls->open != NULL)
        release_open(caller, busy_since_ns);
    rows_drop(caller->rows, calls->unnamed);
    rows_drop(caller->rows, calls->shown);
    calls->unnamed = calls->shown = NULL;
    caller->entry->query_id = caller->entry->query_since_ns = 0;
}
