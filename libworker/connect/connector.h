/* What all of a process's connections to servers share. */
#pragma once
#include "credentials/keyring.h"

struct connector {
    struct process *process;
    struct questions questions;
    struct keyring keyring;
    struct link tls_contexts;
};

void connector_init(struct connector *connector, struct process *process);

/* The process has new settings. */
void connector_configure(struct connector *connector);
