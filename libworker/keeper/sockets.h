/* The keeper's descriptors for each lease: it hands them on, watches them in stock, and sees them closed. */
#pragma once
#include "keeper/state.h"

/* Take the record's descriptor over, as the server's socket or as the end of the pair that stands in for it.
 */
void socket_keep(struct keeper *keeper, struct lease *lease, struct record *record);
void socket_keep_stand_in(struct keeper *keeper, struct lease *lease, struct record *record);

/* An ORDER_LINGERING has come. */
void socket_inherit(struct keeper *keeper, struct record *order);

/* The lease has come back, with the worker's account of the connection's state. */
void socket_stock(struct keeper *keeper, struct lease *lease, struct bytes state);

/* As `grant` and `close` of struct ledger_host. */
void socket_grant(struct keeper *keeper, struct lease *lease, const struct herd_lease *terms);
void socket_close(struct keeper *keeper, struct lease *lease, enum closing_manner manner);

/* Whether the server may have several transactions to run when the lease is closed. */
void socket_note_pipelining(struct keeper *keeper, struct lease *lease, bool is_pipelined);
