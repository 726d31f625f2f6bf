/* All that the relay tells ../activity/ of its clients. */
#pragma once
#include "relay/assignment.h"

/* The message at the front of the client's input is about to be dealt with, perhaps not for the first time.
 */
void activity_take_request(struct client *client, const struct frame *frame);

/* Whole messages that have been sent without passing one by one. */
void activity_take_batch(struct client *client, struct bytes messages);

/* The messages of the present batch are back in the client's input, and their replies forgotten. */
void activity_take_back(struct client *client);

/* The pending message has failed without a server's help. */
void activity_take_refusal(struct client *client);

/* A message that the client is to see, before `timing` knows of it. `entry` is what it answers. */
void activity_take_reply(struct assignment *assignment, const struct frame *frame, const struct entry *entry);

/* The server's input has been dealt with. */
void activity_pause(struct assignment *assignment);

/* Have an event recorded, with the client's names and its running or last statement. */
void activity_report(struct client *client, enum herd_incident_kind kind, const char *message);

/* Likewise, in the words of the error that the client is about to get. */
void activity_report_refusal(struct client *client, enum herd_incident_kind kind);

/* For log.connections. */
void activity_log_login(const struct client *client);
void activity_log_logout(const struct client *client);

/* The last statement, without its values, as it moves with its client. */
struct last_statement {
    uint64_t since_ns;
    char text[HERD_TEXT_SIZE];
};

void activity_save(struct client *client, struct last_statement *last);
void activity_restore(struct client *client, const struct last_statement *last);

/* Before the client parts from its server. */
void activity_forget(struct client *client);

void activity_configure(struct relay *relay);

/* Send the supervisor all that has been counted. */
void activity_flush(struct relay *relay);
