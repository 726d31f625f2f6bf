#include "session/edits.h"

#include <inttypes.h>
#include <stdarg.h>
#include <stdio.h>

#include "protocol/writer.h"
#include "session/pids.h"
#include "session/resets.h"
#include "session/sequences.h"
#include "sql/points.h"

enum {
    RESCANS_MAX = 8,
    GROWTH_MAX = 1024 * 1024 /* past this, a text is edited no further */
};

/* In characters. */
struct shift {
    uint32_t at; /* in the edited text */
    uint32_t removed;
    uint32_t added;
};

struct editor {
    struct session *session;
    const struct request *request;
    struct buffer *out;
    size_t copied;       /* of the client's text */
    uint32_t characters; /* in `out` */
    struct sequence_values values;
    bool has_final_values;
    bool is_in_call;
    bool is_in_currval;
    size_t argument;    /* where that of the present currval begins */
    uint32_t statement; /* the number of the client's statement that others are being added to */
    uint32_t added_statements;
    struct buffer parameters; /* the numbers of those that hold process ids, as on the wire */
};

static uint32_t characters_in(const struct editor *editor, struct bytes text)
{
    return (uint32_t)sql_count_characters(text, session_dialect(editor->session));
}

static void copy_up_to(struct editor *editor, size_t end)
{
    struct bytes kept = {editor->request->sql.data + editor->copied, end - editor->copied};
    write_bytes(editor->out, kept);
    editor->characters += characters_in(editor, kept);
    editor->copied = end;
}

static void replace(struct editor *editor, size_t start, size_t end, struct bytes text)
{
    if (start < editor->copied)
        return;
    copy_up_to(editor, start);
    struct shift shift = {
        editor->characters,
        characters_in(editor, (struct bytes){editor->request->sql.data + start, end - start}),
        characters_in(editor, text)};
    buffer_append(&editor->session->edits.shifts, &shift, sizeof shift);
    write_bytes(editor->out, text);
    editor->characters += shift.added;
    editor->copied = end;
}

__attribute__((format(printf, 4, 5))) static void replace_with(struct editor *editor, size_t start,
                                                               size_t end, const char *format, ...)
{
    char text[256];
    va_list arguments;
    va_start(arguments, format);
    (void)vsnprintf(text, sizeof text, format, arguments);
    va_end(arguments);
    replace(editor, start, end, bytes_of_text(text));
}

/* A subquery gives its column's name to the column that it is in, as a call does. */
static void replace_call(struct editor *editor, const struct sql_point *point, const char *name,
                         int64_t value, const char *type)
{
    if (editor->is_in_call) { /* CALL allows no subquery */
        replace_with(editor, point->start, point->end, " (%" PRId64 ")::pg_catalog.%s", value, type);
        return;
    }
    replace_with(editor, point->start, point->end, " (SELECT (%" PRId64 ")::pg_catalog.%s AS %s)%s%s", value,
                 type, name, point->needs_alias ? " AS " : "", point->needs_alias ? name : "");
}

/* The argument is written twice, and evaluated twice only where the call is made after all. */
static void close_currval_in_call(struct editor *editor, const struct sql_point *point)
{
    replace_with(editor, point->start, point->end, ")::pg_catalog.regclass::pg_catalog.oid");
    for (uint32_t i = 0; i < editor->values.count; i++)
        replace_with(editor, point->end, point->end, " WHEN %" PRIu32 " THEN (%" PRId64 ")::pg_catalog.int8",
                     editor->values.items[i].sequence, editor->values.items[i].value);
    replace_with(editor, point->end, point->end, " ELSE pg_catalog.currval(");
    replace(editor, point->end, point->end,
            (struct bytes){editor->request->sql.data + editor->argument, point->start - editor->argument});
    replace_with(editor, point->end, point->end, ") END");
}

static void open_currval(struct editor *editor, const struct sql_point *point)
{
    if (editor->is_in_call) {
        editor->is_in_currval = editor->values.count > 0;
        editor->argument = point->end;
        if (editor->is_in_currval)
            replace_with(editor, point->start, point->end, " CASE (");
        return;
    }
    for (uint32_t i = 0; i < editor->values.count; i++) {
        const struct sequence_value *known = &editor->values.items[i];
        if (known->sequence == SEQUENCE_LAST)
            continue;
        replace_with(editor, editor->is_in_currval ? point->end : point->start, point->end,
                     "%s WHEN pg_catalog.oideq(s, %" PRIu32 "::pg_catalog.oid) THEN (%" PRId64
                     ")::pg_catalog.int8",
                     editor->is_in_currval ? "" : " (SELECT CASE", known->sequence, known->value);
        editor->is_in_currval = true;
    }
    if (editor->is_in_currval)
        replace_with(editor, point->end, point->end,
                     " ELSE pg_catalog.currval(s) END AS currval FROM (SELECT (");
}

static void add_statement(void *context, struct bytes sql)
{
    struct editor *editor = context;
    uint32_t number = editor->statement + ++editor->added_statements;
    buffer_append(&editor->session->edits.added, &number, sizeof number);
    replace(editor, editor->copied, editor->copied, bytes_of_text("\n;"));
    replace(editor, editor->copied, editor->copied, sql);
}

static void follow_setting(struct editor *editor, const struct sql_point *point)
{
    struct session *session = editor->session;
    struct bytes statement = {editor->request->sql.data + point->start, point->end - point->start};
    struct sql_findings findings = effects_scan(statement, LANGUAGE_SQL, session_dialect(session));
    /* A second statement would make a block of it, in which SET LOCAL gives no warning. */
    bool is_lone_local = effects_name(effects_of(&findings), SQL_NAME_RESET_LOCAL) &&
                         session->pipeline.status == 'I' &&
                         !(editor->request->effects.bits & (SQL_DOES_WORK | SQL_BEGINS));
    if (resets_matter(session, effects_of(&findings)) && !is_lone_local && point->end >= editor->copied) {
        copy_up_to(editor, point->end);
        editor->statement = point->number;
        resets_follow(session, effects_of(&findings), add_statement, editor);
    }
    sql_findings_release(&findings);
}

static void replace_pids(struct editor *editor, const struct sql_point *point)
{
    struct buffer text = {0};
    if (pids_translate_text(
            editor->request->progress,
            (struct bytes){editor->request->sql.data + point->start, point->end - point->start}, &text))
        replace(editor, point->start, point->end, buffer_bytes(&text));
    buffer_release(&text);
}

/* A carried value holds up to the statement that may advance its sequence. */
static void choose_values(struct editor *editor, const struct sql_point *statement)
{
    struct session *session = editor->session;
    struct request so_far = *editor->request;
    if (!(so_far.effects.bits & SQL_READS_SEQUENCE) || editor->has_final_values)
        return;
    editor->has_final_values = statement->number >= RESCANS_MAX || statement->end == so_far.sql.size;
    struct sql_findings findings = {0};
    if (!editor->has_final_values) {
        findings = effects_scan((struct bytes){so_far.sql.data, statement->end}, LANGUAGE_SQL,
                                session_dialect(session));
        so_far.effects = effects_of(&findings);
        so_far.reached = so_far.effects.bits | catalog_reached_by(session_catalog(session), so_far.effects);
        so_far.reached |= effects_name(so_far.effects, SQL_NAME_EXECUTE) ? editor->request->reached : 0;
    }
    sequence_values_clear(&editor->values);
    editor->values = sequences_for(session, &so_far);
    sql_findings_release(&findings);
}

static void edit_point(void *context, const struct sql_point *point)
{
    struct editor *editor = context;
    const struct request *request = editor->request;
    if (buffer_size(editor->out) > request->sql.size + GROWTH_MAX && point->kind != POINT_CURRVAL_CLOSE)
        return;
    switch (point->kind) {
    case POINT_STATEMENT:
    case POINT_CALL:
        editor->is_in_call = point->kind == POINT_CALL;
        choose_values(editor, point);
        break;
    case POINT_SETTING:
        if (request->type == 'Q')
            follow_setting(editor, point);
        break;
    case POINT_LASTVAL:
        for (uint32_t i = 0; i < editor->values.count; i++) {
            if (editor->values.items[i].sequence == SEQUENCE_LAST)
                replace_call(editor, point, "lastval", editor->values.items[i].value, "int8");
        }
        break;
    case POINT_BACKEND_PID:
        if (pids_is_told_another(editor->session, request))
            replace_call(editor, point, "pg_backend_pid", editor->session->client->told_pid, "int4");
        break;
    case POINT_CURRVAL_OPEN:
        open_currval(editor, point);
        break;
    case POINT_CURRVAL_CLOSE:
        if (editor->is_in_currval && editor->is_in_call)
            close_currval_in_call(editor, point);
        else if (editor->is_in_currval)
            replace_with(editor, point->start, point->end, ")::pg_catalog.regclass) AS currval (s))%s",
                         point->needs_alias ? " AS currval" : "");
        editor->is_in_currval = false;
        break;
    case POINT_PIDS:
        replace_pids(editor, point);
        break;
    case POINT_PID_PARAMETER:
        write_u32(&editor->parameters, point->number);
        break;
    }
}

static bool signals(void *context, const char *function)
{
    const struct editor *editor = context;
    struct catalog *catalog = session_catalog(editor->session);
    FINDINGS_EACH (each, editor->request->effects.mentions) {
        if ((editor->request->reached & SQL_SIGNALS) && (each.kind & SQL_USE_CALL) &&
            strcmp(each.name, function) == 0)
            return (catalog_reached(catalog, catalog_obtain(catalog, function, SQL_USE_CALL)) &
                    SQL_SIGNALS) != 0;
    }
    return false;
}

static void search(struct editor *editor, void (*found)(void *, const struct sql_point *))
{
    struct sql_point_search points = {session_dialect(editor->session), editor, signals, found};
    sql_find_points(editor->request->sql, &points);
}

static void list_point(void *context, const struct sql_point *point)
{
    const struct request *request = ((struct editor *)context)->request;
    if (point->kind == POINT_PIDS)
        pids_list_text(request->progress,
                       (struct bytes){request->sql.data + point->start, point->end - point->start});
    else if (point->kind == POINT_PID_PARAMETER)
        pids_list_parameter(request->progress, request->bind_rest, point->number);
}

void edits_find_pids(struct session *session, const struct request *request)
{
    struct editor editor = {.session = session, .request = request};
    search(&editor, list_point);
}

bool edits_may_apply(const struct session *session, struct effects effects, uint64_t reached)
{
    return (effects.bits & (SQL_READS_SEQUENCE | SQL_ASKS_PID)) || (reached & SQL_USES_PIDS) ||
           resets_matter(session, effects);
}

void edits_make(struct session *session, const struct request *request, struct buffer *sql,
                struct buffer *bind_rest)
{
    struct editor editor = {.session = session, .request = request, .out = sql};
    edits_release(session);
    search(&editor, edit_point);
    if (edits_are_in_force(session))
        copy_up_to(&editor, request->sql.size);
    else
        buffer_release(sql);
    pids_translate_bind(request->progress, request->bind_rest, buffer_bytes(&editor.parameters), bind_rest);
    buffer_release(&editor.parameters);
    sequence_values_clear(&editor.values);
}

bool edits_own_tag(struct session *session, const char *tag)
{
    struct edits *edits = &session->edits;
    uint32_t number = edits->tags++;
    if (buffer_size(&edits->added) == 0 || memcmp(buffer_data(&edits->added), &number, sizeof number) != 0)
        return false;
    buffer_consume(&edits->added, sizeof number);
    return strcmp(tag, "SET") == 0;
}

uint32_t edits_position(const struct session *session, uint32_t position)
{
    struct bytes shifts = buffer_bytes(&session->edits.shifts);
    uint32_t original = position;
    for (size_t at = 0; at < shifts.size; at += sizeof(struct shift)) {
        struct shift shift;
        memcpy(&shift, shifts.data + at, sizeof shift);
        if (position > shift.at + shift.added)
            original += shift.removed - shift.added;
        else if (position > shift.at)
            original -= position - shift.at - 1;
    }
    return original;
}

void edits_release(struct session *session)
{
    buffer_release(&session->edits.shifts);
    buffer_release(&session->edits.added);
    session->edits.tags = 0;
}
