#include "session/pids.h"

#include <inttypes.h>
#include <stdio.h>

#include "protocol/bind.h"
#include "protocol/writer.h"
#include "sql/points.h"

/* Under pool.shuffle it is there to show that the server changes. */
static bool keeps_first_id(const struct session *session)
{
    return session->client->told_pid != 0 && !session_pool(session)->rules.settings.shuffle;
}

static bool is_asked_by_code(const struct session *session, const struct request *request)
{
    return (catalog_reached_by(session_catalog(session), request->effects) &
            (SQL_ASKS_PID | CATALOG_STORES_PID)) != 0;
}

/* Beside pg_stat_activity and its kin, the call means the process that they show. Stored code cannot be
 * edited. */
static bool may_be_edited(const struct session *session, const struct request *request)
{
    return (request->effects.bits & SQL_ASKS_PID) && !(request->effects.bits & SQL_CHANGES_SCHEMA) &&
           request->is_whole && !(request->reached & SQL_USES_PIDS) && !is_asked_by_code(session, request);
}

bool pids_is_told_another(const struct session *session, const struct request *request)
{
    struct client_session *client = session->client;
    if (!may_be_edited(session, request))
        return false;
    if (client->told_pid == 0 && !pool_can_afford_process(session_pool(session)))
        client->told_pid = client->startup_pid;
    return keeps_first_id(session) && client->told_pid != session->server->lease.server_pid;
}

static bool never(void *context, const char *function)
{
    (void)context;
    (void)function;
    return false;
}

static void note_call(void *is_given, const struct sql_point *point)
{
    *(bool *)is_given |= point->kind == POINT_BACKEND_PID;
}

/* Whether the process's id may come to the client's knowledge, as its own. */
static bool gives_real_id(const struct session *session, const struct request *request)
{
    const struct client_session *client = session->client;
    uint64_t by_code = request->reached & ~request->effects.bits;
    if (may_be_edited(session, request) && request->type != 'P')
        return buffer_size(&session->edits.shifts) == 0 || !keeps_first_id(session);
    if ((by_code & SQL_ASKS_PID) ||
        ((request->effects.bits & SQL_ASKS_PID) && !(request->reached & SQL_USES_PIDS)))
        return true;
    bool is_given = false;
    if (request->effects.bits & SQL_ASKS_PID)
        sql_find_points(request->sql,
                        &(struct sql_point_search){session_dialect(session), &is_given, never, note_call});
    return is_given || ((by_code & CATALOG_STORES_PID) &&
                        (client->told_pid != 0 || pool_can_afford_process(session_pool(session))));
}

void pids_note(struct session *session, const struct request *request)
{
    struct server *server = session->server;
    if (!(request->reached & (SQL_ASKS_PID | CATALOG_STORES_PID)) ||
        session->client->told_pid == server->lease.server_pid || !gives_real_id(session, request))
        return;
    session->client->told_pid = server->lease.server_pid;
    server->session.residue |= RESIDUE_LASTING | RESIDUE_NAMED;
}

static struct pid_mapping *find(const struct progress *progress, uint64_t id)
{
    for (size_t i = 0; i < pids_count(progress); i++) {
        if (pids_of(progress)[i].known == id)
            return &pids_of(progress)[i];
    }
    return NULL;
}

/* One walk over a value serves to list its ids and to replace them. */
struct walk {
    struct progress *listing;
    const struct progress *mappings;
    struct buffer *out;
    bool has_replaced;
};

static uint64_t visit(struct walk *walk, uint64_t id, uint64_t largest)
{
    const struct pid_mapping *mapping = find(walk->mappings, id);
    if (walk->listing != NULL && mapping == NULL && id > 0 && id <= INT32_MAX &&
        pids_count(walk->listing) < PIDS_MAX)
        buffer_append(&walk->listing->pids, &(struct pid_mapping){.known = (uint32_t)id}, sizeof *mapping);
    if (mapping == NULL || mapping->real == 0 || mapping->real == id || mapping->real > largest)
        return id;
    walk->has_replaced = true;
    return mapping->real;
}

static void walk_text(struct walk *walk, struct bytes text)
{
    for (size_t at = 0, size = 0; at < text.size; at += size) {
        uint64_t id = 0;
        for (size = 0; at + size < text.size && text.data[at + size] >= '0' && text.data[at + size] <= '9';
             size++)
            id = id > INT32_MAX ? id : id * 10 + (text.data[at + size] - (unsigned)'0');
        uint64_t real = visit(walk, id, INT32_MAX);
        char digits[sizeof "4294967295"];
        (void)snprintf(digits, sizeof digits, "%" PRIu32, (uint32_t)real);
        size += size == 0;
        write_bytes(walk->out, real != id ? bytes_of_text(digits) : (struct bytes){text.data + at, size});
    }
}

static void walk_integer(struct walk *walk, struct bytes value)
{
    uint64_t id = 0;
    for (size_t i = 0; i < value.size; i++)
        id = id << 8 | value.data[i];
    id = visit(walk, id, value.size == 2 ? INT16_MAX : INT32_MAX);
    for (size_t i = value.size; i > 0; i--)
        write_u8(walk->out, (uint8_t)(id >> 8 * (i - 1)));
}

static bool is_integer(struct bytes value)
{
    return value.size == 2 || value.size == 4 || value.size == 8;
}

static void walk_binary(struct walk *walk, struct bytes value)
{
    if (is_integer(value)) {
        walk_integer(walk, value);
        return;
    }
    struct reader array = reader_of(value);
    size_t header = 12 + 8 * (size_t)read_u32(&array);
    array = reader_of(value);
    write_bytes(walk->out, read_bytes(&array, size_min(header, value.size)));
    while (array.left > 0) {
        struct reader element = array;
        struct bytes cell = read_value(&element);
        bool is_id = !element.failed && is_integer(cell);
        write_bytes(walk->out, read_bytes(&array, array.left - element.left - (is_id ? cell.size : 0)));
        if (is_id)
            walk_integer(walk, read_bytes(&array, cell.size));
    }
}

void pids_list_text(struct progress *progress, struct bytes text)
{
    struct buffer unused = {0};
    walk_text(&(struct walk){progress, progress, &unused, false}, text);
    buffer_release(&unused);
}

void pids_list_parameter(struct progress *progress, struct bytes bind_rest, uint32_t number)
{
    struct buffer unused = {0};
    BIND_VALUES_EACH (each, bind_rest) {
        if (each.number == number)
            (each.is_binary ? walk_binary : walk_text)(&(struct walk){progress, progress, &unused, false},
                                                       each.value);
    }
    buffer_release(&unused);
}

bool pids_translate_text(const struct progress *progress, struct bytes text, struct buffer *out)
{
    struct walk walk = {NULL, progress, out, false};
    walk_text(&walk, text);
    return walk.has_replaced;
}

static bool is_listed(struct bytes numbers, uint32_t number)
{
    for (struct reader reader = reader_of(numbers); reader.left > 0;) {
        if (read_u32(&reader) == number)
            return true;
    }
    return false;
}

void pids_translate_bind(const struct progress *progress, struct bytes bind_rest, struct bytes numbers,
                         struct buffer *out)
{
    struct bind_cursor each = bind_cursor_of(bind_rest);
    if (numbers.size == 0 || each.rest.failed)
        return;
    struct buffer value = {0};
    struct walk walk = {NULL, progress, &value, false};
    buffer_append(out, bind_rest.data, bind_rest.size - each.rest.left);
    while (bind_next(&each)) {
        bool is_walked = each.value.size > 0 && is_listed(numbers, each.number);
        if (is_walked)
            (each.is_binary ? walk_binary : walk_text)(&walk, each.value);
        write_value(out, is_walked ? buffer_bytes(&value) : each.value);
        buffer_release(&value);
    }
    write_bytes(out, read_rest(&each.rest));
    if (!walk.has_replaced || each.rest.failed)
        buffer_release(out);
}
