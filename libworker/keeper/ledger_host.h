/* What the keeper process does for its ledger. The context is the struct keeper. */
#pragma once
#include "keeper/ledger/host.h"

extern const struct ledger_host keeper_ledger_host;
