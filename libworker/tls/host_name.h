/* Whether a certificate names a host, by libpq's rules. OpenSSL's refuse names that those accept. */
#pragma once
#include <openssl/x509.h>
#include <stdbool.h>

bool certificate_names_host(const X509 *certificate, const char *host);
