#include "protocol/proxy.h"

#include <arpa/inet.h>
#include <stdlib.h>

#include "base/memory.h"
#include "protocol/reader.h"

enum {
    TEXT_MAX_SIZE = 107,
    COMMAND_LOCAL = 0x20,
    COMMAND_PROXY = 0x21,
    TCP_OVER_IPV4 = 0x11,
    TCP_OVER_IPV6 = 0x21
};

static const char TEXT_SIGNATURE[] = "PROXY ";
static const char BINARY_SIGNATURE[] = "\r\n\r\n\0\r\nQUIT\n";

static bool may_begin_with(struct bytes input, const char *signature, size_t size)
{
    return memcmp(input.data, signature, size_min(input.size, size)) == 0;
}

static bool parse_port(const char *word, uint16_t *port)
{
    size_t digits = strspn(word, "0123456789");
    unsigned long value = strtoul(word, NULL, 10);
    *port = (uint16_t)value;
    return digits > 0 && word[digits] == '\0' && value <= UINT16_MAX;
}

static bool parse_words(char *line, struct herd_peer *peer)
{
    char *protocol = strsep(&line, " ");
    if (strcmp(protocol, "UNKNOWN") == 0)
        return true;
    char *source = strsep(&line, " ");
    char *target = strsep(&line, " ");
    char *source_port = strsep(&line, " ");
    if (line == NULL || (strcmp(protocol, "TCP4") != 0 && strcmp(protocol, "TCP6") != 0))
        return false;
    struct herd_peer client = {.family = protocol[3] == '4' ? AF_INET : AF_INET6};
    struct herd_peer balancer = client;
    if (inet_pton(client.family, source, client.address) != 1 || !parse_port(source_port, &client.port) ||
        inet_pton(client.family, target, balancer.address) != 1 || !parse_port(line, &balancer.port))
        return false;
    *peer = client;
    return true;
}

static enum proxy_status parse_text(struct bytes input, size_t *size, struct herd_peer *peer)
{
    const uint8_t *end = memmem(input.data, size_min(input.size, TEXT_MAX_SIZE), "\r\n", 2);
    if (end == NULL)
        return input.size < TEXT_MAX_SIZE ? PROXY_INCOMPLETE : PROXY_INVALID;
    size_t length = (size_t)(end - input.data);
    char line[TEXT_MAX_SIZE] = {0};
    memcpy(line, input.data, length);
    *size = length + 2;
    return strlen(line) == length && parse_words(line + strlen(TEXT_SIGNATURE), peer) ? PROXY_WHOLE
                                                                                      : PROXY_INVALID;
}

static enum proxy_status parse_binary(struct bytes input, size_t *size, struct herd_peer *peer)
{
    struct reader reader = reader_of(input);
    read_bytes(&reader, sizeof BINARY_SIGNATURE - 1);
    uint8_t command = read_u8(&reader);
    uint8_t protocol = read_u8(&reader);
    uint16_t body_size = read_u16(&reader);
    if (reader.failed)
        return PROXY_INCOMPLETE;
    *size = input.size - reader.left + body_size;
    if (*size > PROXY_MAX_SIZE || (command != COMMAND_LOCAL && command != COMMAND_PROXY))
        return PROXY_INVALID;
    struct reader body = reader_of(read_bytes(&reader, body_size));
    if (reader.failed)
        return PROXY_INCOMPLETE;
    if (command == COMMAND_LOCAL || (protocol != TCP_OVER_IPV4 && protocol != TCP_OVER_IPV6))
        return PROXY_WHOLE;

    size_t address_size = protocol == TCP_OVER_IPV4 ? 4 : 16;
    struct bytes source = read_bytes(&body, address_size);
    read_bytes(&body, address_size);
    uint16_t port = read_u16(&body);
    read_u16(&body);
    if (body.failed)
        return PROXY_INVALID;
    *peer = (struct herd_peer){.family = protocol == TCP_OVER_IPV4 ? AF_INET : AF_INET6, .port = port};
    memcpy(peer->address, source.data, source.size);
    return PROXY_WHOLE;
}

enum proxy_status proxy_parse(struct bytes input, size_t *size, struct herd_peer *peer)
{
    if (input.size == 0)
        return PROXY_INCOMPLETE;
    if (may_begin_with(input, TEXT_SIGNATURE, sizeof TEXT_SIGNATURE - 1))
        return parse_text(input, size, peer);
    if (may_begin_with(input, BINARY_SIGNATURE, sizeof BINARY_SIGNATURE - 1))
        return parse_binary(input, size, peer);
    return PROXY_ABSENT;
}
