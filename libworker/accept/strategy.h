/* The accept strategies: those built in, one file each, and those loaded from a shared library. */
#pragma once
#include "base/snapshot.h"
#include "pgherd/accept_plugin.h"

extern const struct pgherd_accept_strategy strategy_exclusive;
extern const struct pgherd_accept_strategy strategy_herd;
extern const struct pgherd_accept_strategy strategy_lifo;
extern const struct pgherd_accept_strategy strategy_reuseport;
extern const struct pgherd_accept_strategy strategy_serial;

/* The one that the settings name. If that is a plugin that cannot be loaded: `exclusive`, having logged why.
 */
const struct pgherd_accept_strategy *strategy_of(const struct herd_settings *settings);
