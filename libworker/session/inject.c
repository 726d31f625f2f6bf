#include "session/inject.h"

#include "wire/writer.h"

static size_t begin(struct exchange *exchange, char type, struct reply reply)
{
    reply.request = type;
    exchange_expect(exchange, reply);
    return message_begin(exchange_out(exchange), type);
}

void inject_parse(struct exchange *exchange, const char *name, struct bytes sql, struct bytes types,
                  struct reply reply)
{
    struct buffer *out = exchange_out(exchange);
    size_t mark = begin(exchange, 'P', reply);
    write_text(out, name);
    write_bytes(out, sql);
    write_u8(out, 0);
    write_bytes(out, types);
    message_end(out, mark);
}

static void inject_about(struct exchange *exchange, char type, char kind, const char *name,
                         struct reply reply)
{
    size_t mark = begin(exchange, type, reply);
    write_u8(exchange_out(exchange), (uint8_t)kind);
    write_text(exchange_out(exchange), name);
    message_end(exchange_out(exchange), mark);
}

void inject_describe(struct exchange *exchange, const char *name, struct reply reply)
{
    inject_about(exchange, 'D', 'S', name, reply);
}

void inject_close(struct exchange *exchange, const char *name, struct reply reply)
{
    inject_about(exchange, 'C', 'S', name, reply);
}

static void write_all_binary(struct buffer *out)
{
    write_u16(out, 1);
    write_u16(out, 1);
}

static void send_statement(struct exchange *exchange, const struct injection *injection, const char *name,
                           const struct bytes *value)
{
    struct buffer *out = exchange_out(exchange);
    struct reply reply = {.audience = (uint8_t)injection->audience};
    if (exchange->injected != injection) {
        /* Even the first: an error may have made the server skip the last Close. */
        inject_close(exchange, INJECTED_NAME, reply);
        inject_parse(exchange, INJECTED_NAME, bytes_of_text(injection->sql), no_types(), reply);
        exchange->injected = injection;
    }
    struct reply working = {.audience = reply.audience, .duty = (uint8_t)injection->duty};

    size_t mark = begin(exchange, 'B', working);
    write_text(out, INJECTED_NAME);
    write_text(out, INJECTED_NAME);
    write_all_binary(out);
    write_u16(out, (uint16_t)((name != NULL) + (value != NULL)));
    if (name != NULL)
        write_value(out, bytes_of_text(name));
    if (value != NULL)
        write_value(out, *value);
    write_all_binary(out);
    message_end(out, mark);

    mark = begin(exchange, 'E', working);
    write_text(out, INJECTED_NAME);
    write_u32(out, 0);
    message_end(out, mark);
    inject_about(exchange, 'C', 'P', INJECTED_NAME, reply);
}

static bool may_have_set(const struct exchange *exchange, const char *name)
{
    return parameters_get(exchange->server->session.settings, name) != NULL ||
           names_include(&exchange->notes.touched, name);
}

/* Under a client's SERIALIZABLE READ ONLY DEFERRABLE, an errand would wait for other sessions' writers. */
static void choose_isolation(struct exchange *exchange)
{
    static const struct injection LOWER = {"SET transaction_isolation = 'read committed'", OWN, DUTY_NONE};
    if (may_have_set(exchange, "default_transaction_isolation") ||
        may_have_set(exchange, "default_transaction_deferrable"))
        send_statement(exchange, &LOWER, NULL, NULL);
}

void inject(struct exchange *exchange, const struct injection *injection, const char *name,
            const struct bytes *value)
{
    bool begins_transaction =
        injection->audience == OWN && exchange->status == 'I' && !exchange->errand_has_run;
    if (begins_transaction)
        choose_isolation(exchange);
    exchange->errand_has_run |= begins_transaction;
    send_statement(exchange, injection, name, value);
}

void inject_setting(struct exchange *exchange, const struct injection *injection, const char *name,
                    const char *value)
{
    struct bytes bytes = bytes_of_text(value);
    inject(exchange, injection, name, &bytes);
}

void inject_end(struct exchange *exchange, enum audience audience)
{
    if (exchange->injected != NULL)
        inject_close(exchange, INJECTED_NAME, (struct reply){.audience = (uint8_t)audience});
    exchange->injected = NULL;
}

void inject_sync(struct exchange *exchange)
{
    inject_end(exchange, OWN);
    exchange->errand_has_run = false;
    message_end(exchange_out(exchange), begin(exchange, 'S', (struct reply){.audience = OWN}));
}

void inject_fence(struct exchange *exchange)
{
    struct buffer *out = exchange_out(exchange);
    write_header(out, 'C', 1 + sizeof INJECTED_NAME);
    write_u8(out, 'P');
    write_text(out, INJECTED_NAME);
    write_header(out, 'H', 0);
}

void inject_query(struct exchange *exchange, const char *sql)
{
    size_t mark = begin(exchange, 'Q', (struct reply){.audience = OWN, .duty = DUTY_UNNAMED});
    write_text(exchange_out(exchange), sql);
    message_end(exchange_out(exchange), mark);
}
