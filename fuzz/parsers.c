/* The parsers of start-up packets, PROXY headers, SCRAM messages and reports. The first byte picks one. */
#include <sys/socket.h>

#include "protocol/frame.h"
#include "protocol/proxy.h"
#include "protocol/report.h"
#include "protocol/sasl.h"
#include "protocol/startup.h"
#include "target.h"

static bool lies_within(struct bytes part, struct bytes whole)
{
    return part.size == 0 || (part.data >= whole.data && part.data + part.size <= whole.data + whole.size);
}

static void check_startup(struct bytes input)
{
    struct packet packet;
    if (packet_peek(input, &packet) == PACKET_WHOLE)
        assert(packet.size <= input.size && lies_within(packet.body, input));

    struct startup startup;
    if (startup_parse(input, &startup)) {
        assert(startup.user[0] != '\0' && startup.database[0] != '\0');
        struct reader settings = reader_of(buffer_bytes(&startup.settings));
        while (settings.left > 0) {
            const char *name = read_text(&settings);
            read_text(&settings);
            assert(name[0] != '\0' && !startup_name_is_identity(name) && strcmp(name, "options") != 0);
            assert(strcmp(name, "replication") != 0 || startup.replication != REPLICATION_NONE);
        }
        assert(reader_finished(&settings));
    } else {
        assert(strlen(startup.sqlstate) == 5 && startup.complaint[0] != '\0');
    }
    startup_release(&startup);
}

static void check_proxy(struct bytes input)
{
    size_t size = 0;
    struct herd_peer peer = {.family = AF_UNIX};
    enum proxy_status status = proxy_parse(input, &size, &peer);
    assert(status != PROXY_INCOMPLETE || input.size < PROXY_MAX_SIZE);
    assert(status == PROXY_WHOLE || peer.family == AF_UNIX);
    if (status == PROXY_WHOLE) {
        assert(size <= input.size);
        assert(proxy_parse((struct bytes){input.data, size - 1}, &size, &peer) == PROXY_INCOMPLETE);
    }
}

static void check_sasl(struct bytes input)
{
    struct client_first client_first;
    struct server_first server_first;
    struct client_final final;
    uint8_t signature[HERD_DIGEST_SIZE];
    if (sasl_parse_client_first(input, &client_first))
        assert(client_first.header.size + client_first.bare.size == input.size &&
               lies_within(client_first.nonce, client_first.bare));
    if (sasl_parse_server_first(input, &server_first))
        assert(server_first.salt.size <= HERD_SALT_MAX &&
               server_first.salt.iterations <= HERD_ITERATIONS_MAX);
    if (sasl_parse_client_final(input, &final))
        assert(lies_within(final.nonce, final.without_proof) && lies_within(final.without_proof, input));
    if (sasl_parse_server_final(input, signature))
        assert(input.data[0] == 'v');
}

static void check_report(struct bytes body)
{
    struct buffer out = {0};
    report_rewrite(&out, body, (struct report_changes){"FATAL", "a hint", "12", "old", "new"});
    struct frame frame;
    assert(frame_peek(buffer_bytes(&out), &frame) == FRAME_WHOLE && frame_size(&frame) == buffer_size(&out));
    assert(strcmp(report_field(frame.body, 'C'), report_field(body, 'C')) == 0);
    assert(!report_is_fatal(body) || report_is_fatal(frame.body));
    buffer_release(&out);
    if (frame_peek(body, &frame) == FRAME_WHOLE)
        assert(lies_within(frame.body, body));
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    static void (*const CHECKS[])(struct bytes) = {check_startup, check_proxy, check_sasl, check_report};
    if (size > 0)
        CHECKS[data[0] % COUNT_OF(CHECKS)]((struct bytes){data + 1, size - 1});
    return 0;
}
