#include "session/reads.h"

static const char *const SERVER_PARAMETERS[] = {"in_hot_standby", "server_version"};

unsigned reads_judge_statement(struct effects effects, uint64_t reached)
{
    static const struct {
        uint64_t effects;
        enum herd_primary_reason reason;
    } reasons[] = {
        {SQL_WRITES | SQL_ADVANCES_SEQUENCE | SQL_NOTIFIES | SQL_CHANGES_SCHEMA, HERD_PRIMARY_WRITES},
        {SQL_OPAQUE | CATALOG_UNREAD, HERD_PRIMARY_UNKNOWN_CODE},
        {SQL_SERVER_SPECIFIC | SQL_ADVISORY | SQL_ASKS_PID | SQL_USES_PIDS, HERD_PRIMARY_SERVER_SPECIFIC},
        {~(SQL_DESCRIPTIVE | SQL_READS_CUSTOM | SQL_UNREADABLE_LOCAL | CATALOG_AFFECTS_PARSING),
         HERD_PRIMARY_SESSION_STATE},
    };
    for (size_t i = 0; i < COUNT_OF(reasons); i++) {
        if (reached & reasons[i].effects)
            return reasons[i].reason;
    }
    FINDINGS_EACH (each, effects.names) {
        if (each.kind != SQL_NAME_SET_LOCAL && each.kind != SQL_NAME_LOCAL_PARAMETER)
            return HERD_PRIMARY_SESSION_STATE;
    }
    return 0;
}

/* Before PostgreSQL 14 it is not reported. */
static bool is_read_only_by_default(const struct client_session *client)
{
    return parameters_agree(client->state.reported, "default_transaction_read_only", "on") ||
           parameters_agree(client->state.settings, "default_transaction_read_only", "on");
}

unsigned reads_judge_beginning(const struct client_session *client, enum herd_reads reads, uint64_t bits)
{
    bool is_single = !(bits & SQL_BEGINS);
    if (is_single && (bits & SQL_NOT_PLANNABLE))
        return HERD_PRIMARY_SESSION_STATE;
    bool is_read = is_single
                       ? reads == HERD_READS_AUTO
                       : (bits & (SQL_BEGINS_READ_ONLY | SQL_BEGINS_UNDECLARED)) == SQL_BEGINS_READ_ONLY;
    if (!is_read && !is_read_only_by_default(client))
        return HERD_PRIMARY_NOT_DECLARED;
    return parameters_agree(client->state.settings, "default_transaction_isolation", "serializable")
               ? HERD_PRIMARY_SERVER_SPECIFIC
               : 0;
}

/* A lock there would exclude nobody, and the rest would tie the client to a server that takes no writes. */
bool reads_rule_out(uint64_t reached)
{
    return (reached &
            (SQL_ADVISORY | SQL_LOCKS | SQL_HOLDS_CURSOR | SQL_PREPARES | SQL_LISTENS | SQL_NOTIFIES |
             SQL_UNREADABLE | SQL_TAINTS | SQL_LINKS | SQL_ASKS_PID | SQL_SIGNALS)) != 0;
}

bool reads_defaults_agree(const struct session *session)
{
    static const char *const names[] = {"timezone", "datestyle", "intervalstyle",
                                        "standard_conforming_strings", "search_path"};
    const struct state *client = &session->client->state;
    for (size_t i = 0; i < COUNT_OF(names) && client->reported != session->server->session.defaults; i++) {
        const char *told = parameters_get(client->reported, names[i]);
        if (parameters_get(client->settings, names[i]) == NULL &&
            !parameters_agree(session->server->session.defaults, names[i], told))
            return false;
    }
    return true;
}

bool reads_is_server_parameter(const char *name)
{
    return strcmp(name, SERVER_PARAMETERS[0]) == 0 || strcmp(name, SERVER_PARAMETERS[1]) == 0;
}

void reads_adopt_server_parameters(struct parameters **known, const struct parameters *reported)
{
    for (size_t i = 0; i < COUNT_OF(SERVER_PARAMETERS) && *known != NULL && *known != reported; i++) {
        const char *value = parameters_get(reported, SERVER_PARAMETERS[i]);
        if (!parameters_agree(*known, SERVER_PARAMETERS[i], value))
            parameters_put(known, SERVER_PARAMETERS[i], value);
    }
}
