/* The workers' test of sslmode=verify-full, for the supervisor's own connections. */
#pragma once
#include "pgherd/types.h"

/* Returns 1 if the certificate, in DER, names the host; otherwise 0. */
int herd_certificate_names_host(const char *certificate, uint32_t size, const char *host);
