/* Enough of PostgreSQL to give each message a reply of the right kind, so that inputs get deep. */
#pragma once
#include "base/buffer.h"

/* A Query that holds a byte of MARK + n is answered with the notice MARK_TEXT and that byte. */
#define MARK_TEXT "\xf0mark"
enum {
    MARK = 0xf0
};

struct model_server {
    int fd;
    bool started;
    bool skips_to_sync;
    char status;
    struct buffer in;
};

struct model_manner {
    bool fails;           /* at its first message */
    bool stops_after_one; /* message */
    char status;          /* of the transaction from now on; 0 to keep it */
    struct bytes result;  /* a command tag, then the cells of a row; each is terminated */
};

void model_open(struct model_server *server, int fd);
void model_close(struct model_server *server);

/* Read what has come, answer a start-up packet or cancel request at once, and close at the end. */
void model_listen(struct model_server *server);

void model_answer(struct model_server *server, struct model_manner manner);
