#include "session/downstream.h"

#include "base/log.h"
#include "session/prepare.h"
#include "session/probe.h"
#include "session/replay.h"
#include "session/reuse.h"
#include "session/splice.h"
#include "session/trace.h"
#include "wire/frame.h"
#include "wire/report.h"
#include "wire/writer.h"

enum {
    READS_PER_TURN = 8,
    INSPECTED_MAX = 1024 * 1024 /* only rows and reports can be longer, and they stream */
};

/* One pass over the server's input. The first `run` bytes of it go to the client as they are, in one piece.
 */
struct pass {
    struct exchange *exchange;
    struct buffer *in;
    size_t run;
};

enum fate {
    FORWARD,
    DROP,
    UNEXPECTED
};

static bool has_listener(const struct exchange *exchange)
{
    return exchange->client != NULL && !exchange->muted;
}

static void send_run(struct pass *pass)
{
    struct exchange *exchange = pass->exchange;
    if (pass->run > 0 && has_listener(exchange)) {
        stream_write(&exchange->client->stream, (struct bytes){buffer_data(pass->in), pass->run});
        exchange->server->pool->entry->counters.bytes_to_clients += pass->run;
    }
    buffer_consume(pass->in, pass->run);
    pass->run = 0;
}

/* Where to write a message that is made up, after all that has been forwarded. */
static struct buffer *client_out(struct pass *pass)
{
    send_run(pass);
    return &pass->exchange->client->stream.out;
}

static enum fate fate_of(const struct reply *reply)
{
    return reply->audience == TO_CLIENT ? FORWARD : DROP;
}

static void pop(struct exchange *exchange)
{
    struct replies *replies = &exchange->replies;
    const struct reply *reply = replies_first(replies);
    if (reply->audience == TO_CLIENT &&
        (reply->request == 'Q' || reply->request == 'E' || reply->request == 'F')) {
        uint64_t now = exchange->sessions->process->loop.now_ns;
        histogram_add(&exchange->server->pool->entry->counters.query_time, now - exchange->busy_since_ns);
        exchange->busy_since_ns = now;
        exchange->timed_out_ns = 0;
        exchange->ran_query = true;
    } else if (reply->audience == TO_CLIENT &&
               reply->request == 'S') { /* its batch may have had no Execute */
        exchange->busy_since_ns = exchange->sessions->process->loop.now_ns;
        exchange->timed_out_ns = 0;
    }
    replies_remove(replies, 0);
    exchange->query_replied = false;
    exchange->in_splice = false;
    /* The end of a COPY that never began, or had failed, is ignored by the server. */
    while (replies->copy_ends > 0 && replies_first(replies)->request == 'c')
        replies_remove(replies, 0);
}

static enum fate complete(struct exchange *exchange, const struct reply *reply)
{
    enum fate fate = fate_of(reply);
    if (reply->duty != DUTY_NONE)
        prepare_commit(exchange, reply);
    pop(exchange);
    return fate;
}

/* Returns how many Syncs were sent during the COPY, which a server that reads them ignores. */
static uint32_t end_copy_in(struct exchange *exchange)
{
    struct replies *replies = &exchange->replies;
    uint32_t syncs = 0;
    exchange->copying_in = false;
    for (; replies->count > 1 && replies_at(replies, 1)->request == 'S'; syncs++)
        replies_remove(replies, 1);
    if (replies->count > 1 && replies_at(replies, 1)->request == 'c')
        replies_remove(replies, 1);
    if (replies->count == 1 && replies_first(replies)->request == 'E')
        exchange->batch_open = true;
    return syncs;
}

/* The server drops everything from the failed message up to the next Sync. */
static void skip_to_sync(struct exchange *exchange)
{
    struct replies *replies = &exchange->replies;
    uint32_t skipped = replies_find(replies, 'S');
    prepare_fail(exchange, replies_first(replies));
    for (uint32_t i = skipped; i > 0; i--)
        prepare_undo(exchange, replies_at(replies, i - 1));
    if (skipped == replies->count) {
        exchange->skipping = true;
        exchange->batch_open = true;
        exchange->fence_due |= exchange->stray_syncs > 0;
    }
    for (uint32_t i = skipped; i > 1; i--)
        replies_remove(replies, 1);
    pop(exchange);
}

static enum fate take_fatal(struct exchange *exchange)
{
    exchange->lost = true;
    exchange->told_of_loss = exchange->client != NULL && !exchange_is_expendable(exchange);
    return exchange->told_of_loss ? FORWARD : DROP;
}

static struct report_changes changes_to_error(struct exchange *exchange, const struct reply *reply,
                                              struct bytes body, const struct statement_name *server_name)
{
    const char *sqlstate = report_field(body, 'C');
    struct report_changes changes = {0};
    if (reply->duty == DUTY_RENAMED) {
        changes.old_text = server_name->text;
        changes.new_text = reply->prepared->name;
        /* A function has deallocated it, and perhaps others. */
        if (strcmp(sqlstate, "26000") == 0 && strstr(report_field(body, 'M'), server_name->text) != NULL)
            statement_cache_clear(&exchange->server->session.statements);
    }
    if (exchange->timed_out_ns != 0 && strcmp(sqlstate, "57014") == 0)
        changes.hint = "pgherd cancelled it at pool.query_timeout.";
    if ((exchange->notes.effects & SQL_READS_SEQUENCE) && strcmp(sqlstate, "55000") == 0 &&
        !client_is_in_session_mode(exchange->client))
        changes.hint = "The value may be on another server connection. Use RETURNING, read it in the same "
                       "transaction, or turn on pgherd's pool.hold_after_write.";
    return changes;
}

static enum fate pass_error_on(struct pass *pass, const struct reply *reply, const struct frame *frame)
{
    struct exchange *exchange = pass->exchange;
    exchange->server->pool->entry->counters.errors++;
    exchange->notes.erred = true;
    buffer_release(&exchange->notes.deallocated);
    if (!has_listener(exchange))
        return DROP;
    if (buffer_size(&exchange->substitute) > 0) {
        write_bytes(client_out(pass), buffer_bytes(&exchange->substitute));
        buffer_release(&exchange->substitute);
        return DROP;
    }
    struct statement_name server_name = statement_name_of(reply->key);
    struct report_changes changes = changes_to_error(exchange, reply, frame->body, &server_name);
    if ((changes.old_text == NULL && changes.hint == NULL) || frame->body.size < frame->body_size)
        return FORWARD;
    report_rewrite(client_out(pass), frame->body, changes);
    return DROP;
}

static void confirm_reuse(struct pass *pass)
{
    if (pass->exchange->reused_size == 0)
        return;
    send_run(pass);
    reuse_confirm(pass->exchange);
}

static enum fate take_error(struct pass *pass, const struct reply *reply, const struct frame *frame)
{
    struct exchange *exchange = pass->exchange;
    if (reply == NULL || report_is_fatal(frame->body))
        return take_fatal(exchange);
    enum fate fate = DROP;
    if (exchange->reused_size > 0 && reuse_take_error(exchange, frame->body)) {
        skip_to_sync(exchange);
        return DROP;
    }
    confirm_reuse(pass);
    exchange->query_replied = true;
    if (reply->audience != OWN) {
        fate = pass_error_on(pass, reply, frame);
    } else if (buffer_size(&exchange->errand.error) == 0) {
        write_bytes(&exchange->errand.error, frame->body);
        write_u8(&exchange->errand.error, 0);
        exchange->errand.failed_duty = reply->duty;
    }
    char request = reply->request;
    if (exchange->copying_in)
        exchange->stray_syncs += end_copy_in(exchange);
    if (request != 'Q' && request != 'F' && request != 'S')
        skip_to_sync(exchange);
    return fate;
}

static void count_transaction(struct exchange *exchange)
{
    struct herd_pool_counters *counters = &exchange->server->pool->entry->counters;
    struct process *process = exchange->sessions->process;
    if (exchange->ran_query) {
        counters->transactions++;
        process->slot->transactions++;
        if (exchange->transaction_since_ns != 0)
            histogram_add(&counters->transaction_time, process->loop.now_ns - exchange->transaction_since_ns);
        if (exchange->client != NULL)
            trace_event(exchange->client, HERD_TRACE_TRANSACTION, (struct bytes){0});
    }
    exchange->ran_query = false;
    exchange->ended_transaction = true;
    exchange->transaction_since_ns = replies_are_empty(&exchange->replies) ? 0 : process->loop.now_ns;
}

void downstream_send_held_ready(struct exchange *exchange)
{
    struct client *client = exchange->client;
    client_report_parameters(client, exchange->server->session.reported);
    write_ready_for_query(&client->stream.out, exchange->status);
    exchange->ready_held = false;
}

static enum fate pass_ready_on(struct pass *pass)
{
    struct exchange *exchange = pass->exchange;
    struct client *client = exchange->client;
    if (exchange->status == 'I')
        count_transaction(exchange);
    if (client == NULL)
        return DROP;
    bool is_forbidden = exchange->status != 'I' && client->tracked &&
                        client->pool->rules.settings.mode == HERD_MODE_STATEMENT &&
                        !exchange->began_before_statement_mode;
    if (exchange->muted || is_forbidden) {
        send_run(pass);
        if (exchange->muted)
            client_close(client);
        else
            client_fail(client, "0A000", "Use transaction mode for this client.",
                        "transaction blocks are not allowed when pgherd's pool.mode is \"statement\"");
        return DROP;
    }
    exchange->began_before_statement_mode = exchange->status != 'I';
    if (restore_is_due(exchange) && replies_are_empty(&exchange->replies)) {
        exchange->ready_held = true;
        return DROP;
    }
    if (client->reported != exchange->server->session.reported) {
        send_run(pass);
        client_report_parameters(client, exchange->server->session.reported);
    }
    return FORWARD;
}

static enum fate take_ready(struct pass *pass, const struct reply *reply, struct bytes body)
{
    struct exchange *exchange = pass->exchange;
    struct reader reader = reader_of(body);
    char status = (char)read_u8(&reader);
    if (!reader_finished(&reader) || (status != 'I' && status != 'T' && status != 'E'))
        return UNEXPECTED;
    bool ends_query =
        reply != NULL && (reply->request == 'Q' || reply->request == 'F') && exchange->query_replied;
    if (ends_query || (reply != NULL && reply->request == 'S')) {
        exchange->status = status;
        if (!reply->fenced && complete(exchange, reply) == DROP)
            return DROP;
    } else if (exchange->stray_syncs > 0) {
        exchange->status = status;
        exchange->stray_syncs--;
        exchange->batch_open &= !exchange->skipping;
        exchange->skipping = false;
    } else {
        return UNEXPECTED;
    }
    return pass_ready_on(pass);
}

/* Programs tell their own notifications by the process id that they were greeted with. */
static enum fate take_notification(struct pass *pass, struct bytes body)
{
    struct exchange *exchange = pass->exchange;
    struct reader reader = reader_of(body);
    uint32_t sender = read_u32(&reader);
    if (!has_listener(exchange) || reader.failed)
        return DROP;
    struct client *client = exchange->client;
    /* Unless this client may have asked for it, a function has left a LISTEN behind for another. */
    bool is_expected =
        !client->tracked || client->pins != 0 || (exchange->notes.effects & (SQL_LISTENS | SQL_OPAQUE));
    if (!is_expected) {
        exchange->server->doomed = true;
        return DROP;
    }
    if (sender != exchange->server->lease.server_pid)
        return FORWARD;
    struct buffer *out = client_out(pass);
    write_header(out, 'A', body.size);
    write_u32(out, client->entry->pid);
    write_bytes(out, read_rest(&reader));
    return DROP;
}

static enum fate take_description(struct exchange *exchange, const struct reply *reply,
                                  const struct frame *frame)
{
    if (reply->request != 'D')
        return reply->request == 'Q' && frame->type == 'T' ? fate_of(reply) : UNEXPECTED;
    if (reply->duty == DUTY_SHAPE || reply->duty == DUTY_UNNAMED_SHAPE)
        prepare_take_description(exchange, reply, frame->type, frame->body);
    return frame->type == 't' ? fate_of(reply) : complete(exchange, reply);
}

static enum fate take_result(struct exchange *exchange, const struct reply *reply, const struct frame *frame)
{
    if (reply->request != 'Q' && reply->request != 'E')
        return UNEXPECTED;
    if (frame->type == 'G')
        exchange->copying_in = true;
    if (frame->type == 'D' &&
        (reply->duty == DUTY_SET || reply->duty == DUTY_READ_SETTING || reply->duty == DUTY_READ_PIN)) {
        if (frame->body.size < frame->body_size)
            exchange->errand.pins_found |= HERD_PIN_UNKNOWN;
        else if (!probe_take_row(exchange, reply->duty, frame->body))
            return UNEXPECTED;
    }
    if (frame->type == 'C' && reply->audience == TO_CLIENT) {
        struct reader reader = reader_of(frame->body);
        notes_take_tag(exchange, read_text(&reader));
        if (exchange->copying_in) {
            end_copy_in(exchange);
            reply = replies_first(&exchange->replies);
        }
    }
    bool is_last = frame->type == 'C' || frame->type == 'I' || frame->type == 's';
    return is_last && reply->request == 'E' ? complete(exchange, reply) : fate_of(reply);
}

static enum fate take_reply(struct exchange *exchange, const struct reply *reply, const struct frame *frame)
{
    if (exchange->spliced && reply->request == 'Q' && splice_owns_reply(exchange, frame->type, frame->body))
        return DROP;
    switch (frame->type) {
    case '1':
        return reply->request == 'P' ? complete(exchange, reply) : UNEXPECTED;
    case '2':
        return reply->request == 'B' ? complete(exchange, reply) : UNEXPECTED;
    case '3':
        if (!reply->fenced)
            return reply->request == 'C' ? complete(exchange, reply) : UNEXPECTED;
        exchange->stray_syncs = 0;
        pop(exchange);
        return DROP;
    case 't':
    case 'T':
    case 'n':
        return take_description(exchange, reply, frame);
    case 'V':
        return reply->request == 'F' ? fate_of(reply) : UNEXPECTED;
    case 'D':
    case 'C':
    case 'I':
    case 's':
    case 'G':
    case 'H':
    case 'd':
    case 'c':
        return take_result(exchange, reply, frame);
    default:
        return UNEXPECTED;
    }
}

static enum fate take_message(struct pass *pass, const struct frame *frame)
{
    struct exchange *exchange = pass->exchange;
    const struct reply *reply = replies_first(&exchange->replies);
    switch (frame->type) {
    case 'Z':
        return take_ready(pass, reply, frame->body);
    case 'E':
        return take_error(pass, reply, frame);
    case 'N':
        return reply != NULL ? fate_of(reply) : exchange->used ? FORWARD : DROP;
    case 'A':
        return take_notification(pass, frame->body);
    case 'S': /* the client hears of it with its next ReadyForQuery, as from PostgreSQL */
        return server_note_parameter(exchange->server, frame->body) ? DROP : UNEXPECTED;
    default:
        if (frame->type == '2')
            confirm_reuse(pass);
        exchange->query_replied = true;
        return reply != NULL ? take_reply(exchange, reply, frame) : UNEXPECTED;
    }
}

static struct bytes unread(const struct pass *pass)
{
    struct reader reader = reader_of(buffer_bytes(pass->in));
    read_bytes(&reader, pass->run);
    return read_rest(&reader);
}

static void dispose(struct pass *pass, size_t size, bool discarding)
{
    if (discarding) {
        send_run(pass);
        buffer_consume(pass->in, size);
    } else {
        pass->run += size;
    }
}

/* The bulk of all traffic: further whole rows of a result that is being forwarded. */
static void take_rows(struct pass *pass, char type)
{
    struct reader reader = reader_of(unread(pass));
    size_t available = reader.left;
    size_t left = available;
    while (read_u8(&reader) == (uint8_t)type) {
        read_bytes(&reader, (uint32_t)(read_u32(&reader) - 4));
        if (reader.failed)
            break;
        left = reader.left;
    }
    pass->run += available - left;
}

static bool may_stream(const struct exchange *exchange, const struct frame *frame)
{
    if (frame->type == 'E' || frame->type == 'N')
        return frame->body.size >= INSPECTED_MAX;
    bool is_data = frame->type == 'D' || frame->type == 'd' || frame->type == 'V';
    return is_data && (exchange->phase == PHASE_RELAYING || frame->body.size >= INSPECTED_MAX);
}

/* Returns false when more input is needed. */
static bool take_next(struct pass *pass)
{
    struct exchange *exchange = pass->exchange;
    struct bytes input = unread(pass);
    if (exchange->passing > 0) {
        size_t size = size_min(input.size, exchange->passing);
        exchange->passing -= (uint32_t)size;
        dispose(pass, size, exchange->discarding);
        return exchange->passing == 0;
    }
    struct frame frame;
    enum frame_status status = frame_peek(input, &frame);
    if (status == FRAME_INCOMPLETE)
        return false;
    bool incomplete = status == FRAME_PARTIAL && !may_stream(exchange, &frame);
    if (incomplete && frame.body.size < INSPECTED_MAX)
        return false;

    enum fate fate = status == FRAME_INVALID || incomplete ? UNEXPECTED : take_message(pass, &frame);
    if (fate == UNEXPECTED) {
        LOG_WARNING(
            "server process %u sent a malformed or unexpected message of type %d; closing its connection",
            exchange->server->lease.server_pid, (unsigned char)frame.type);
        exchange->lost = true;
        return false;
    }
    exchange->passing = frame.body_size - (uint32_t)frame.body.size;
    exchange->discarding = fate == DROP;
    dispose(pass, FRAME_HEADER_SIZE + frame.body.size, fate == DROP);
    if (fate == FORWARD && status == FRAME_WHOLE && (frame.type == 'D' || frame.type == 'd'))
        take_rows(pass, frame.type);
    return !exchange->lost;
}

void downstream_run(struct exchange *exchange)
{
    struct stream *stream = &exchange->server->stream;
    struct pass pass = {exchange, &stream->in, 0};
    for (int reads = 0; stream->readable && !exchange->lost; reads++) {
        struct client *client = exchange->client;
        if (reads > 0 && client != NULL && !client->stream.awaits_room)
            stream_flush(&client->stream);
        exchange->throttled = client != NULL && client->stream.awaits_room;
        if (exchange->throttled)
            break;
        if (reads == READS_PER_TURN) {
            exchange_wake(exchange);
            break;
        }
        if (!stream_fill(stream, BUFFER_LARGE))
            break;
        while (take_next(&pass))
            continue;
        send_run(&pass);
    }
    buffer_trim(&stream->in);
    exchange->lost |= stream->ended;
}
