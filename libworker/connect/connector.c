#include "connect/connector.h"

#include "tls/context.h"

void connector_init(struct connector *connector, struct process *process)
{
    *connector = (struct connector){.process = process, .questions.process = process};
    keyring_init(&connector->keyring, &connector->questions);
    list_init(&connector->tls_contexts);
}

void connector_configure(struct connector *connector)
{
    tls_contexts_prune(&connector->tls_contexts, connector->process->settings);
}
