#include "activity/rows.h"

#include <stdlib.h>

#include "base/clock.h"
#include "protocol/writer.h"

enum {
    SPARE_ALWAYS = 256, /* past this, a report frees the rows that have had no call since the last */
    SPARE_RARE = 1024,  /* past this, a statement that is not common is counted among the rare */
    SPARE_MAX = 4096,
    TAIL_SIZE = 512, /* of a text that is too long, since statements often differ only in their conditions */
    REPORT_MAX = 64 * 1024
};

static const uint64_t REPORT_NS = SECOND;
static const uint64_t COMMON_NS = 50 * MILLISECOND;

static void on_timer(struct timer *timer)
{
    struct rows *rows = CONTAINER_OF(timer, struct rows, timer);
    /* Reports must not pile up for a supervisor that stands still, and crowd out records that matter. */
    if (mailbox_is_flushed(&rows->process->supervisor))
        rows_report(rows);
    else
        timer_start(&rows->process->loop, timer, rows->process->loop.now_ns + REPORT_NS);
}

void rows_init(struct rows *rows, struct process *process)
{
    *rows = (struct rows){.process = process, .rare.references = 1, .timer.expired = on_timer};
}

const char *rows_text(const struct rows *rows, const struct row *row)
{
    return row == &rows->rare ? "" : board_text(rows->process->board, row->index)->text;
}

static size_t character_start(struct bytes text, size_t offset)
{
    for (int i = 0; i < 3 && (text.data[offset] & 0xc0) == 0x80; i++)
        offset--;
    return offset;
}

static void write_on_board(struct rows *rows, const struct row *row, struct bytes text)
{
    static const char gap[] = " [...] ";
    struct herd_statement_text *entry = board_text(rows->process->board, row->index);
    __atomic_store_n(&entry->id, 0, __ATOMIC_RELAXED);
    __atomic_thread_fence(__ATOMIC_RELEASE);
    size_t size = 0;
    if (text.size >= sizeof entry->text) {
        size_t tail = character_start(text, text.size - TAIL_SIZE);
        size = character_start(text, sizeof entry->text - sizeof gap - (text.size - tail));
        memcpy(entry->text, text.data, size);
        memcpy(entry->text + size, gap, sizeof gap - 1);
        size += sizeof gap - 1;
        text = (struct bytes){text.data + tail, text.size - tail};
    }
    if (text.size > 0)
        memcpy(entry->text + size, text.data, text.size);
    entry->text[size + text.size] = '\0';
    __atomic_store_n(&entry->id, row->node.hash, __ATOMIC_RELEASE);
}

static struct row *find(struct rows *rows, uint64_t key)
{
    struct table_node *node = table_find(&rows->table, key);
    if (node == NULL)
        return NULL;
    struct row *row = CONTAINER_OF(node, struct row, node);
    rows->spare -= row->references == 0;
    return row_hold(row);
}

/* NULL if there is no room. */
static struct row *create(struct rows *rows, uint64_t key, struct bytes text)
{
    uint32_t index = board_take_text(rows->process->board);
    if (index == HERD_SLOT_TEXTS)
        return NULL;
    struct row *row = memory_zeroed(sizeof *row);
    row->references = 1;
    row->index = index;
    table_insert(&rows->table, &row->node, key);
    write_on_board(rows, row, text);
    return row;
}

static void destroy(struct rows *rows, struct row *row)
{
    table_remove(&rows->table, &row->node);
    board_free_text(rows->process->board, row->index);
    free(row);
}

static uint64_t hash_of(struct row_owner owner)
{
    return hash_bytes(owner.database, strlen(owner.database), 0) ^
           hash_bytes(owner.application_name, strlen(owner.application_name), 1);
}

static struct row *create_counted(struct rows *rows, struct row_owner owner, struct masked masked,
                                  struct bytes text)
{
    struct row *row = create(rows, masked.fingerprint ^ hash_of(owner), text);
    if (row == NULL)
        return row_hold(&rows->rare);
    row->owner = hash_of(owner);
    row->is_instant = masked.is_instant;
    row->has_password = masked.has_password;
    row->report.fingerprint = masked.fingerprint;
    name_copy(row->report.database, HERD_NAME_SIZE, owner.database);
    name_copy(row->report.application_name, HERD_NAME_SIZE, owner.application_name);
    return row;
}

/* Takes the reference to `masked` over. */
static struct row *with_values(struct rows *rows, struct row *masked, struct bytes sql)
{
    if (!rows->process->settings->log_statement_values || masked->has_password || masked == &rows->rare)
        return masked;
    uint64_t key = hash_bytes(sql.data, sql.size, masked->node.hash);
    struct row *row = find(rows, key);
    if (row != NULL) {
        masked->references--; /* that row holds another */
        return row;
    }
    row = create(rows, key, sql);
    if (row == NULL)
        return masked;
    row->masked = masked;
    row->is_instant = masked->is_instant;
    return row;
}

struct row *rows_obtain(struct rows *rows, struct row_owner owner, struct mask_source source,
                        uint64_t *fingerprint)
{
    if (*fingerprint == 0)
        *fingerprint = mask_statement(source, NULL).fingerprint;
    struct row *row = find(rows, *fingerprint ^ hash_of(owner));
    if (row == NULL) {
        struct buffer text = {0};
        struct masked masked = mask_statement(source, &text);
        masked.fingerprint = *fingerprint;
        row = create_counted(rows, owner, masked, buffer_bytes(&text));
        buffer_release(&text);
    }
    return with_values(rows, row, source.sql);
}

struct row *rows_obtain_like(struct rows *rows, struct row_owner owner, struct row *like)
{
    const struct row *counted = row_masked(like);
    if (like == &rows->rare || counted->owner == hash_of(owner))
        return row_hold(like);
    struct masked masked = {counted->report.fingerprint, counted->is_instant, counted->has_password};
    struct row *row = find(rows, masked.fingerprint ^ hash_of(owner));
    if (row == NULL)
        row = create_counted(rows, owner, masked, bytes_of_text(rows_text(rows, counted)));
    return like->masked != NULL ? with_values(rows, row, bytes_of_text(rows_text(rows, like))) : row;
}

struct row *rows_obtain_text(struct rows *rows, struct bytes text)
{
    uint64_t key = hash_bytes(text.data, text.size, 0);
    struct row *row = find(rows, key);
    row = row != NULL ? row : create(rows, key, text);
    return row != NULL ? row : row_hold(&rows->rare);
}

struct herd_statement_counts *rows_counts(struct rows *rows, struct row *row)
{
    row = row_masked(row);
    if (!row->is_unreported) {
        row->is_unreported = true;
        rows->process->slot->news++;
        timer_ring_by(&rows->process->loop, &rows->timer, rows->process->loop.now_ns + REPORT_NS);
    }
    return &row->report.counts;
}

static void add_counts(struct herd_statement_counts *sum, const struct herd_statement_counts *more)
{
    if (more->calls > 0 && (sum->calls == 0 || more->min_ns < sum->min_ns))
        sum->min_ns = more->min_ns;
    sum->max_ns = more->max_ns > sum->max_ns ? more->max_ns : sum->max_ns;
    sum->calls += more->calls;
    sum->errors += more->errors;
    sum->rows += more->rows;
    sum->wait_ns += more->wait_ns;
    sum->time.sum_ns += more->time.sum_ns;
    for (size_t i = 0; i < HERD_HISTOGRAM_BUCKETS; i++)
        sum->time.buckets[i] += more->time.buckets[i];
}

static void note_if_common(struct row *row)
{
    const struct herd_statement_counts *counts = &row->report.counts;
    row->is_common |= counts->calls > 1 || counts->time.sum_ns >= COMMON_NS;
}

static void set_aside(struct rows *rows, struct row *row)
{
    note_if_common(row);
    if (rows->spare < (row->is_common ? SPARE_MAX : SPARE_RARE)) {
        rows->spare++;
        return;
    }
    if (row->is_unreported)
        add_counts(rows_counts(rows, &rows->rare), &row->report.counts);
    destroy(rows, row);
}

void rows_drop(struct rows *rows, struct row *row)
{
    if (row == NULL || --row->references > 0)
        return;
    struct row *masked = row->masked;
    if (masked == NULL) {
        set_aside(rows, row);
        return;
    }
    destroy(rows, row);
    if (--masked->references == 0)
        set_aside(rows, masked);
}

void rows_configure(struct rows *rows)
{
    if (rows->process->settings->log_statement_values)
        return;
    for (struct table_node *node = NULL; (node = table_walk(&rows->table, node)) != NULL;) {
        const struct row *row = CONTAINER_OF(node, struct row, node);
        if (row->masked != NULL)
            write_on_board(rows, row, bytes_of_text(rows_text(rows, row->masked)));
    }
}

static void send_reports(struct rows *rows, struct buffer *out)
{
    struct record record = {.type = HERD_EVENT_STATEMENTS, .tail = buffer_bytes(out)};
    if (record.tail.size > 0)
        mailbox_send(&rows->process->supervisor, &record);
    buffer_release(out);
}

static void report_row(struct rows *rows, struct row *row, struct buffer *out)
{
    if (!row->is_unreported)
        return;
    struct bytes text = bytes_of_text(rows_text(rows, row));
    row->report.text_size = text.size;
    write_bytes(out, BODY_OF(row->report));
    write_bytes(out, text);
    note_if_common(row);
    row->report.counts = (struct herd_statement_counts){0};
    row->is_unreported = false;
    if (buffer_size(out) >= REPORT_MAX)
        send_reports(rows, out);
}

void rows_report(struct rows *rows)
{
    timer_stop(&rows->process->loop, &rows->timer);
    struct buffer out = {0};
    for (struct table_node *node = table_walk(&rows->table, NULL), *next = NULL; node != NULL; node = next) {
        next = table_walk(&rows->table, node);
        struct row *row = CONTAINER_OF(node, struct row, node);
        bool was_called = row->is_unreported;
        report_row(rows, row, &out);
        if (row->references == 0 && rows->spare > SPARE_ALWAYS && !(was_called && row->is_common)) {
            rows->spare--;
            destroy(rows, row);
        }
    }
    report_row(rows, &rows->rare, &out);
    send_reports(rows, &out);
}
