#include "tls/transport.h"

#include <arpa/inet.h>
#include <errno.h>
#include <openssl/err.h>
#include <stdlib.h>
#include <sys/socket.h>
#include <unistd.h>

#include "tls/host_name.h"

enum {
    /* Asynchronous libpq reads 8 kB and then waits on the socket, so it hangs on a larger record. */
    CLIENT_RECORD_SIZE = 8192,
    SERVER_RECORD_SIZE = 16384
};

struct tls_session {
    SSL *ssl;
    int fd;
    bool drained;      /* the socket had no more at the last read, so another would be wasted */
    bool hung_up;      /* its end has been announced, and no event will follow */
    bool at_end;       /* a read has met that end */
    bool more_follows; /* the record being written is not the last */
    bool failed;
    const char *failure;
    uint32_t record_size;
    struct buffer early; /* what was read before the switch */
    unsigned int channel_size;
    uint8_t channel[EVP_MAX_MD_SIZE];
};

/* OpenSSL's own socket BIO would raise SIGPIPE, and cannot tell when a read has emptied the socket. */
static int socket_read(BIO *bio, char *target, int room)
{
    struct tls_session *session = BIO_get_data(bio);
    BIO_clear_retry_flags(bio);
    size_t early_size = size_min(buffer_size(&session->early), (size_t)room);
    if (early_size > 0) {
        memcpy(target, buffer_data(&session->early), early_size);
        buffer_consume(&session->early, early_size);
        buffer_trim(&session->early);
        return (int)early_size;
    }
    if (!session->drained) {
        ssize_t count = TEMP_FAILURE_RETRY(recv(session->fd, target, (size_t)room, 0));
        session->drained = count < room && !session->hung_up;
        session->at_end = count == 0;
        if (count >= 0 || errno != EAGAIN)
            return (int)count;
    }
    BIO_set_retry_read(bio);
    return -1;
}

static int socket_write(BIO *bio, const char *data, int size)
{
    struct tls_session *session = BIO_get_data(bio);
    BIO_clear_retry_flags(bio);
    int flags = MSG_NOSIGNAL | (session->more_follows ? MSG_MORE : 0);
    ssize_t count = TEMP_FAILURE_RETRY(send(session->fd, data, (size_t)size, flags));
    if (count < 0 && errno == EAGAIN)
        BIO_set_retry_write(bio);
    return (int)count;
}

static long socket_control(BIO *bio, int command, long number, void *pointer)
{
    (void)number;
    (void)pointer;
    /* Unless told of the end here, OpenSSL takes it for a failure, and nothing more can be sent. */
    if (command == BIO_CTRL_EOF)
        return ((struct tls_session *)BIO_get_data(bio))->at_end;
    return command == BIO_CTRL_FLUSH;
}

static BIO *socket_bio(struct tls_session *session)
{
    static BIO_METHOD *method;
    if (method == NULL) {
        method = BIO_meth_new(BIO_get_new_index() | BIO_TYPE_SOURCE_SINK, "pgherd");
        if (method == NULL)
            return NULL;
        BIO_meth_set_read(method, socket_read);
        BIO_meth_set_write(method, socket_write);
        BIO_meth_set_ctrl(method, socket_control);
    }
    BIO *bio = BIO_new(method);
    if (bio != NULL) {
        BIO_set_data(bio, session);
        BIO_set_init(bio, 1);
    }
    return bio;
}

static struct tls_session *session_for_reading(struct stream *stream)
{
    struct tls_session *session = stream->session;
    session->drained = !stream->readable;
    session->hung_up = stream->hung_up;
    return session;
}

/* After a call that did not succeed: whether it may when the stream is next ready. */
static bool can_wait(struct stream *stream, int result)
{
    struct tls_session *session = stream->session;
    int error = SSL_get_error(session->ssl, result);
    if (error == SSL_ERROR_WANT_WRITE)
        stream_await_room(stream);
    if (error == SSL_ERROR_WANT_READ || error == SSL_ERROR_WANT_WRITE)
        return true;
    session->failed = error != SSL_ERROR_ZERO_RETURN;
    return false;
}

static ssize_t tls_receive(struct stream *stream, uint8_t *target, size_t room)
{
    struct tls_session *session = session_for_reading(stream);
    size_t total = 0;
    while (total < room && !session->failed) {
        size_t count = 0;
        int result = SSL_read_ex(session->ssl, target + total, room - total, &count);
        total += count;
        if (result != 1 && !can_wait(stream, result)) {
            if (ERR_peek_error() != 0)
                session->failure = tls_take_error();
            break;
        }
        if (result != 1 || (session->drained && !SSL_has_pending(session->ssl))) {
            stream->readable = false;
            return (ssize_t)total;
        }
    }
    return total > 0 ? (ssize_t)total : -1;
}

static ssize_t tls_send(struct stream *stream, const uint8_t *data, size_t size)
{
    struct tls_session *session = stream->session;
    if (session->failed)
        return -1;
    size_t count = 0;
    session->more_follows = size > session->record_size;
    int result = SSL_write_ex(session->ssl, data, size_min(size, session->record_size), &count);
    session->more_follows = false;
    if (result == 1)
        return (ssize_t)count;
    int error = SSL_get_error(session->ssl, result);
    if (error == SSL_ERROR_WANT_WRITE || error == SSL_ERROR_WANT_READ)
        return 0;
    /* Reading goes on: the peer's last words may say why it left. */
    ERR_clear_error();
    return -1;
}

static void tls_finish(struct stream *stream)
{
    struct tls_session *session = stream->session;
    bool peer_listens = !session->failed && !stream->broken && !stream->hung_up && !stream->ended;
    if (peer_listens && SSL_is_init_finished(session->ssl) && SSL_shutdown(session->ssl) < 0)
        ERR_clear_error();
    SSL_free(session->ssl);
    buffer_release(&session->early);
    free(session);
}

static const struct transport tls_transport = {tls_receive, tls_send, tls_finish};

static SSL *begin(struct stream *stream, SSL_CTX *context, uint32_t record_size)
{
    struct tls_session *session = memory_zeroed(sizeof *session);
    SSL *ssl = context != NULL ? SSL_new(context) : NULL;
    BIO *bio = ssl != NULL ? socket_bio(session) : NULL;
    if (bio == NULL) {
        ERR_clear_error();
        SSL_free(ssl);
        free(session);
        return NULL;
    }
    SSL_set_bio(ssl, bio, bio);
    buffer_trim(&stream->in);
    *session = (struct tls_session){
        .ssl = ssl, .fd = stream->watch.fd, .record_size = record_size, .early = stream->in};
    stream->in = (struct buffer){0};
    stream->transport = &tls_transport;
    stream->session = session;
    return ssl;
}

bool tls_accept(struct stream *stream, SSL_CTX *context)
{
    SSL *ssl = begin(stream, context, CLIENT_RECORD_SIZE);
    if (ssl != NULL)
        SSL_set_accept_state(ssl);
    return ssl != NULL;
}

static bool is_address(const char *host)
{
    struct in6_addr address;
    return inet_pton(AF_INET, host, &address) == 1 || inet_pton(AF_INET6, host, &address) == 1;
}

bool tls_connect(struct stream *stream, SSL_CTX *context, const char *host)
{
    SSL *ssl = begin(stream, context, SERVER_RECORD_SIZE);
    if (ssl == NULL)
        return false;
    SSL_set_connect_state(ssl);
    bool named = host[0] == '\0' || is_address(host) || SSL_set_tlsext_host_name(ssl, host) == 1;
    if (named &&
        SSL_set_alpn_protos(ssl, (const unsigned char *)TLS_PROTOCOL_LIST, sizeof TLS_PROTOCOL_LIST - 1) == 0)
        return true;
    ERR_clear_error();
    return false;
}

enum tls_progress tls_handshake(struct stream *stream, const char **cause)
{
    struct tls_session *session = session_for_reading(stream);
    int result = SSL_do_handshake(session->ssl);
    if (result == 1) {
        ERR_clear_error();
        stream->readable =
            !session->drained || SSL_has_pending(session->ssl) || buffer_size(&session->early) > 0;
        return TLS_ESTABLISHED;
    }
    if (can_wait(stream, result))
        return TLS_PENDING;
    session->failed = true;
    *cause = tls_take_error();
    long verdict = SSL_get_verify_result(session->ssl);
    if (verdict != X509_V_OK && SSL_get_verify_mode(session->ssl) != SSL_VERIFY_NONE)
        *cause = X509_verify_cert_error_string(verdict);
    return TLS_FAILED;
}

static SSL *ssl_of(const struct stream *stream)
{
    return stream->transport == &tls_transport ? ((struct tls_session *)stream->session)->ssl : NULL;
}

const char *tls_failure(const struct stream *stream)
{
    return ssl_of(stream) != NULL ? ((struct tls_session *)stream->session)->failure : NULL;
}

bool tls_agreed_on_protocol(const struct stream *stream)
{
    const unsigned char *name = NULL;
    unsigned int size = 0;
    SSL_get0_alpn_selected(ssl_of(stream), &name, &size);
    return bytes_equal((struct bytes){name, size}, bytes_of_text(&TLS_PROTOCOL_LIST[1]));
}

static X509 *verified_peer(const struct stream *stream)
{
    SSL *ssl = ssl_of(stream);
    if (ssl == NULL || SSL_get_verify_mode(ssl) == SSL_VERIFY_NONE || SSL_get_verify_result(ssl) != X509_V_OK)
        return NULL;
    return SSL_get0_peer_certificate(ssl);
}

bool tls_peer_is_verified(const struct stream *stream)
{
    return verified_peer(stream) != NULL;
}

bool tls_peer_is_host(const struct stream *stream, const char *host)
{
    X509 *certificate = verified_peer(stream);
    return certificate != NULL && certificate_names_host(certificate, host);
}

static void append_common_name(const X509_NAME *subject, struct buffer *name)
{
    int index = X509_NAME_get_index_by_NID(subject, NID_commonName, -1);
    if (index < 0)
        return;
    unsigned char *text = NULL;
    int size = ASN1_STRING_to_UTF8(&text, X509_NAME_ENTRY_get_data(X509_NAME_get_entry(subject, index)));
    if (size > 0)
        buffer_append(name, text, (size_t)size);
    OPENSSL_free(text);
}

static void append_subject(const X509_NAME *subject, struct buffer *name)
{
    BIO *memory = BIO_new(BIO_s_mem());
    if (memory != NULL && X509_NAME_print_ex(memory, subject, 0, XN_FLAG_RFC2253) > 0) {
        char *text = NULL;
        long size = BIO_get_mem_data(memory, &text);
        buffer_append(name, text, (size_t)size);
    }
    BIO_free(memory);
}

bool tls_peer_name(const struct stream *stream, enum tls_name which, struct buffer *name)
{
    X509 *certificate = verified_peer(stream);
    if (certificate == NULL)
        return false;
    if (which == TLS_SUBJECT)
        append_subject(X509_get_subject_name(certificate), name);
    else
        append_common_name(X509_get_subject_name(certificate), name);
    ERR_clear_error();
    return buffer_size(name) > 0 && memchr(buffer_data(name), '\0', buffer_size(name)) == NULL;
}

static const EVP_MD *channel_hash(X509 *certificate)
{
    int hash = NID_undef;
    if (certificate == NULL || X509_get_signature_info(certificate, &hash, NULL, NULL, NULL) != 1)
        return NULL;
    return EVP_get_digestbynid(hash == NID_md5 || hash == NID_sha1 ? NID_sha256 : hash);
}

struct bytes tls_channel(struct stream *stream)
{
    SSL *ssl = ssl_of(stream);
    if (ssl == NULL)
        return (struct bytes){NULL, 0};
    struct tls_session *session = stream->session;
    if (session->channel_size == 0) {
        X509 *certificate = SSL_is_server(ssl) ? SSL_get_certificate(ssl) : SSL_get0_peer_certificate(ssl);
        const EVP_MD *hash = channel_hash(certificate);
        if (hash == NULL || X509_digest(certificate, hash, session->channel, &session->channel_size) != 1)
            ERR_clear_error();
    }
    return (struct bytes){session->channel, session->channel_size};
}
