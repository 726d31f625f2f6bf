#include "relay/application_name.h"

#include <stdio.h>

#include "base/memory.h"
#include "credentials/policy.h"

struct suffix {
    char text[HERD_NAME_SIZE];
};

static struct suffix suffix_of(const struct herd_peer *peer)
{
    struct suffix suffix = {" - unix"};
    if (peer->family != AF_UNIX)
        (void)snprintf(suffix.text, sizeof suffix.text, peer->family == AF_INET6 ? " - [%s]:%u" : " - %s:%u",
                       peer_text(peer).text, (unsigned)peer->port);
    return suffix;
}

void application_name_add_host(struct parameters **startup, const struct herd_peer *peer)
{
    const char *given = parameters_get(*startup, "application_name");
    struct suffix suffix = suffix_of(peer);
    char name[HERD_NAME_SIZE];
    name_copy(name, sizeof name - strlen(suffix.text), given != NULL && given[0] != '\0' ? given : "app");
    memcpy(name + strlen(name), suffix.text, strlen(suffix.text) + 1);
    parameters_put(startup, "application_name", name);
}

void application_name_copy_bare(char bare[HERD_NAME_SIZE], const char *name, const struct herd_peer *peer)
{
    name_copy(bare, HERD_NAME_SIZE, name);
    if (strstr(bare, " - ") == NULL)
        return;
    struct suffix suffix = suffix_of(peer);
    size_t size = strlen(suffix.text);
    if (strlen(bare) > size && strcmp(bare + strlen(bare) - size, suffix.text) == 0)
        memset(bare + strlen(bare) - size, 0, size);
}
