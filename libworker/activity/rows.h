/* A worker's statistics: a row for each masked statement, database and application. Counts stay only until
 * they have been reported. A row's text lies on the scoreboard, where clients' entries point to it. */
#pragma once
#include "activity/mask.h"
#include "base/table.h"
#include "pgherd/activity.h"
#include "shared/process.h"

/* Both are padded with zeros to HERD_NAME_SIZE. */
struct row_owner {
    const char *database;
    const char *application_name;
};

struct row {
    struct table_node node;
    uint32_t references;
    uint32_t index; /* of its text */
    bool is_instant;
    bool has_password;
    bool is_unreported;
    bool is_common;     /* called more than once, or for long */
    struct row *masked; /* held; not NULL if this is only a text with its values, and counts go there */
    uint64_t owner;     /* a hash */
    struct herd_statement_report report;
};

struct rows {
    struct process *process;
    struct table table;
    uint32_t spare; /* rows that nothing refers to */
    struct row rare;
    struct timer timer;
};

void rows_init(struct rows *rows, struct process *process);

/* The next four give a reference; to the row of rare statements, if there is no room for another.
 * `fingerprint` caches that of the text between calls, and begins as 0. */
struct row *rows_obtain(struct rows *rows, struct row_owner owner, struct mask_source source,
                        uint64_t *fingerprint);

/* The same statement, for an owner that may differ. */
struct row *rows_obtain_like(struct rows *rows, struct row_owner owner, struct row *like);

/* For a text that is masked already, and is only to be shown. */
struct row *rows_obtain_text(struct rows *rows, struct bytes text);

static inline struct row *row_hold(struct row *row)
{
    row->references++;
    return row;
}

/* `row` may be NULL. */
void rows_drop(struct rows *rows, struct row *row);

/* Where to add to, for the next report. */
struct herd_statement_counts *rows_counts(struct rows *rows, struct row *row);

const char *rows_text(const struct rows *rows, const struct row *row);

/* Follow the process's settings. */
void rows_configure(struct rows *rows);

void rows_report(struct rows *rows);

static inline struct row *row_masked(struct row *row)
{
    return row->masked != NULL ? row->masked : row;
}
