/* What workers tell the supervisor of their clients' statements and mishaps. */
#pragma once
#include "pgherd/board.h"

enum {
    HERD_FAMILY_ACTIVITY = 0x1900,

    HERD_ORDER_REPORT = 0x1901, /* send all that is unreported, which otherwise takes up to a second */

    HERD_EVENT_STATEMENTS = 0x1981, /* tail: a herd_statement_report and its text, again and again */
    HERD_EVENT_INCIDENT = 0x1982    /* herd_incident; tail: a terminated message, then a statement's text */
};

struct herd_statement_counts {
    uint64_t calls; /* failed ones included */
    uint64_t errors;
    uint64_t rows;
    uint64_t wait_ns;
    uint64_t min_ns;
    uint64_t max_ns;
    struct herd_histogram time;
};

/* What has been counted since the last report. */
struct herd_statement_report {
    uint64_t fingerprint; /* 0 for the rare statements, together */
    uint64_t text_size;
    char database[HERD_NAME_SIZE];
    char application_name[HERD_NAME_SIZE];
    struct herd_statement_counts counts;
};

enum herd_incident_kind {
    HERD_INCIDENT_WAIT_TIMEOUT,
    HERD_INCIDENT_QUERY_TIMEOUT,
    HERD_INCIDENT_TRANSACTION_TIMEOUT,
    HERD_INCIDENT_IDLE_TIMEOUT,
    HERD_INCIDENT_LOGIN_FAILED,
    HERD_INCIDENT_SERVER_LOGIN_FAILED,
    HERD_INCIDENT_SERVER_LOST,
    HERD_INCIDENT_SLOW_STATEMENT,
    HERD_INCIDENT_KINDS
};

struct herd_incident {
    uint64_t count;
    uint64_t kind; /* enum herd_incident_kind */
    struct herd_peer peer;
    char database[HERD_NAME_SIZE];
    char user[HERD_NAME_SIZE];
    char application_name[HERD_NAME_SIZE];
};
