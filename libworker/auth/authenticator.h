/* Everything between accept() and an authenticated client: the start-up packet, TLS, authentication, and the
 * limits on pending logins. Each connection given to authenticator_enter() ends in exactly one of the three
 * handlers. */
#pragma once
#include "auth/handlers.h"
#include "connect/connector.h"

struct authenticator;

struct authenticator *authenticator_create(struct connector *connector,
                                           const struct authenticator_handlers *handlers, void *context);
void authenticator_configure(struct authenticator *authenticator);

/* A record of HERD_FAMILY_LOGIN has come from the supervisor. */
void authenticator_handle(struct authenticator *authenticator, struct record *record);

/* Takes `fd` over. */
void authenticator_enter(struct authenticator *authenticator, int fd, const struct herd_peer *peer);

/* The pooler is shutting down: close connections that are silent, and answer logins with 57P03. */
void authenticator_drain(struct authenticator *authenticator);
