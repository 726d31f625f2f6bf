/* pool.application_name_add_host: a client's address after its application's name, as "app - 10.0.0.7:5123".
 */
#pragma once
#include "pgherd/types.h"
#include "state/parameters.h"

/* A name that would be too long for the server gives way to the address. */
void application_name_add_host(struct parameters **startup, const struct herd_peer *peer);

/* The name without the address, so that pgherd's own figures and limits go by application. */
void application_name_copy_bare(char bare[HERD_NAME_SIZE], const char *name, const struct herd_peer *peer);
