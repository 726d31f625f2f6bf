#include "session/errors.h"

#include "session/matching.h"
#include "session/reuse.h"
#include "session/statements.h"
#include "wire/report.h"
#include "wire/writer.h"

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
    if (!pass_has_listener(exchange))
        return DROP;
    if (buffer_size(&exchange->substitute) > 0) {
        write_bytes(pass_client_out(pass), buffer_bytes(&exchange->substitute));
        buffer_release(&exchange->substitute);
        return DROP;
    }
    struct statement_name server_name = statement_name_of(reply->key);
    struct report_changes changes = changes_to_error(exchange, reply, frame->body, &server_name);
    if ((changes.old_text == NULL && changes.hint == NULL) || frame->body.size < frame->body_size)
        return FORWARD;
    report_rewrite(pass_client_out(pass), frame->body, changes);
    return DROP;
}

enum fate errors_take(struct pass *pass, const struct reply *reply, const struct frame *frame)
{
    struct exchange *exchange = pass->exchange;
    if (reply == NULL || report_is_fatal(frame->body))
        return take_fatal(exchange);
    enum fate fate = DROP;
    if (exchange->reused_size > 0 && reuse_take_error(exchange, frame->body)) {
        matching_skip_to_sync(exchange);
        return DROP;
    }
    reuse_confirm(pass);
    exchange->query_replied = true;
    if (reply->audience != OWN) {
        fate = pass_error_on(pass, reply, frame);
    } else if (!errand_has_failed(&exchange->errand)) {
        write_bytes(&exchange->errand.error, frame->body);
        write_u8(&exchange->errand.error, 0);
        exchange->errand.failed_duty = reply->duty;
    }
    bool ends_batch = reply_ends_batch(reply);
    if (exchange->copying_in)
        exchange->stray_syncs += matching_end_copy_in(exchange);
    if (!ends_batch)
        matching_skip_to_sync(exchange);
    return fate;
}
