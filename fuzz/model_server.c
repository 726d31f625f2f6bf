#include "model_server.h"

#include <errno.h>
#include <sys/socket.h>

#include "protocol/frame.h"
#include "protocol/report.h"
#include "protocol/startup.h"
#include "protocol/writer.h"
#include "rig.h"

void model_close(struct model_server *server)
{
    rig_hang_up(&server->fd);
    buffer_release(&server->in);
}

void model_open(struct model_server *server, int fd)
{
    model_close(server);
    *server = (struct model_server){.fd = fd, .status = 'I'};
}

static void write_message(struct buffer *out, char type, const char *body, size_t size)
{
    write_header(out, type, size);
    buffer_append(out, body, size);
}

#define WRITE_MESSAGE(out, type, literal) write_message(out, type, literal, sizeof(literal) - 1)

static void send_all(struct model_server *server, struct buffer *out)
{
    rig_send(server->fd, buffer_bytes(out));
    buffer_release(out);
}

static void greet(struct model_server *server)
{
    struct buffer out = {0};
    WRITE_MESSAGE(&out, 'R', "\0\0\0\0");
    WRITE_MESSAGE(&out, 'S', "client_encoding\0UTF8\0");
    WRITE_MESSAGE(&out, 'S', "server_encoding\0UTF8\0");
    WRITE_MESSAGE(&out, 'S', "standard_conforming_strings\0on\0");
    WRITE_MESSAGE(&out, 'S', "application_name\0\0");
    WRITE_MESSAGE(&out, 'K', "\0\0\0\1key!");
    WRITE_MESSAGE(&out, 'Z', "I");
    send_all(server, &out);
    server->started = true;
}

void model_listen(struct model_server *server)
{
    if (server->fd < 0)
        return;
    ssize_t count = 0;
    while ((count = recv(server->fd, buffer_reserve(&server->in, BUFFER_SMALL), BUFFER_SMALL, 0)) > 0)
        buffer_commit(&server->in, (size_t)count);
    bool has_ended = count == 0 || errno != EAGAIN;
    struct packet packet;
    if (!server->started && packet_peek(buffer_bytes(&server->in), &packet) == PACKET_WHOLE) {
        buffer_consume(&server->in, packet.size);
        has_ended = has_ended || packet.code == CANCEL_REQUEST_CODE;
        if (!has_ended)
            greet(server);
    }
    if (has_ended)
        model_close(server);
}

static void write_result(struct buffer *out, struct bytes result)
{
    struct reader cells = reader_of(result);
    const char *tag = read_text(&cells);
    struct buffer row = {0};
    uint16_t count = 0;
    for (; cells.left > 0; count++)
        write_value(&row, bytes_of_text(read_text(&cells)));
    if (count > 0) {
        write_header(out, 'D', 2 + buffer_size(&row));
        write_u16(out, count);
        write_bytes(out, buffer_bytes(&row));
    }
    buffer_release(&row);
    write_message(out, 'C', tag, strlen(tag) + 1);
}

static void echo_mark(struct buffer *out, struct bytes query)
{
    for (size_t i = 0; i < query.size; i++) {
        if (query.data[i] > MARK) {
            report_write(out, "NOTICE", "00000", NULL, MARK_TEXT "%c", query.data[i]);
            return;
        }
    }
}

static void write_reply(struct buffer *out, const struct frame *request, struct bytes result)
{
    switch (request->type) {
    case 'Q':
        echo_mark(out, request->body);
        write_result(out, result);
        break;
    case 'E':
        write_result(out, result);
        break;
    case 'P':
    case 'B':
        write_header(out, request->type == 'P' ? '1' : '2', 0);
        break;
    case 'C':
        write_header(out, '3', 0);
        break;
    case 'D':
        if (request->body.size > 0 && request->body.data[0] == 'S')
            WRITE_MESSAGE(out, 't', "\0\0");
        write_header(out, 'n', 0);
        break;
    case 'F':
        WRITE_MESSAGE(out, 'V', "\0\0\0\0");
        break;
    default:
        break;
    }
}

void model_answer(struct model_server *server, struct model_manner manner)
{
    struct buffer out = {0};
    if (manner.status != 0)
        server->status = manner.status;
    for (struct frame request; frame_peek(buffer_bytes(&server->in), &request) == FRAME_WHOLE;) {
        buffer_consume(&server->in, frame_size(&request));
        if (server->skips_to_sync && request.type != 'S')
            continue;
        bool ends_in_ready = request.type == 'Q' || request.type == 'S' || request.type == 'F';
        if (manner.fails)
            report_write(&out, "ERROR", "42000", NULL, "as asked");
        else
            write_reply(&out, &request, manner.result);
        server->skips_to_sync = manner.fails && !ends_in_ready;
        manner.fails = false;
        if (ends_in_ready)
            write_message(&out, 'Z', &server->status, 1);
        if (manner.stops_after_one)
            break;
    }
    send_all(server, &out);
}
