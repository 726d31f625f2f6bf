#include "tls/context.h"

#include <openssl/err.h>
#include <openssl/pem.h>
#include <stdlib.h>

#include "base/log.h"
#include "base/snapshot.h"

struct tls_context {
    struct link link;
    uint64_t id;
    enum tls_role role;
    SSL_CTX *context; /* NULL if it could not be made */
};

const char *tls_take_error(void)
{
    const char *reason = ERR_reason_error_string(ERR_peek_error());
    ERR_clear_error();
    return reason != NULL ? reason : TLS_CLOSED;
}

static bool load_chain(SSL_CTX *context, const char *pem)
{
    BIO *input = BIO_new_mem_buf(pem, -1);
    X509 *certificate = PEM_read_bio_X509(input, NULL, NULL, "");
    bool loaded = certificate != NULL && SSL_CTX_use_certificate(context, certificate) == 1;
    X509_free(certificate);
    while (loaded && (certificate = PEM_read_bio_X509(input, NULL, NULL, "")) != NULL) {
        loaded = SSL_CTX_add1_chain_cert(context, certificate) == 1;
        X509_free(certificate);
    }
    BIO_free(input);
    if (loaded)
        ERR_clear_error(); /* the end of the input */
    return loaded;
}

static bool load_key(SSL_CTX *context, const char *pem, const char *password)
{
    BIO *input = BIO_new_mem_buf(pem, -1);
    EVP_PKEY *key = PEM_read_bio_PrivateKey(input, NULL, NULL, (void *)password);
    bool loaded = key != NULL && SSL_CTX_use_PrivateKey(context, key) == 1;
    EVP_PKEY_free(key);
    BIO_free(input);
    return loaded;
}

static bool load_roots(SSL_CTX *context, const char *pem, enum tls_role role)
{
    BIO *input = BIO_new_mem_buf(pem, -1);
    STACK_OF(X509_INFO) *items = PEM_X509_INFO_read_bio(input, NULL, NULL, "");
    X509_STORE *store = SSL_CTX_get_cert_store(context);
    bool loaded = sk_X509_INFO_num(items) > 0;
    for (int i = 0; loaded && i < sk_X509_INFO_num(items); i++) {
        X509_INFO *item = sk_X509_INFO_value(items, i);
        if (item->x509 != NULL)
            loaded = X509_STORE_add_cert(store, item->x509) == 1 &&
                     (role == TLS_TOWARD_SERVERS || SSL_CTX_add_client_CA(context, item->x509) == 1);
        if (loaded && item->crl != NULL)
            loaded = X509_STORE_add_crl(store, item->crl) == 1 &&
                     X509_STORE_set_flags(store, X509_V_FLAG_CRL_CHECK | X509_V_FLAG_CRL_CHECK_ALL) == 1;
    }
    sk_X509_INFO_pop_free(items, X509_INFO_free);
    BIO_free(input);
    return loaded;
}

/* A client that names only other protocols has been led here by mistake, or by an attacker. */
static int choose_protocol(SSL *ssl, const unsigned char **chosen, unsigned char *chosen_size,
                           const unsigned char *offered, unsigned int offered_size, void *unused)
{
    (void)ssl;
    (void)unused;
    int outcome =
        SSL_select_next_proto((unsigned char **)chosen, chosen_size, (const unsigned char *)TLS_PROTOCOL_LIST,
                              sizeof TLS_PROTOCOL_LIST - 1, offered, offered_size);
    return outcome == OPENSSL_NPN_NEGOTIATED ? SSL_TLSEXT_ERR_OK : SSL_TLSEXT_ERR_ALERT_FATAL;
}

static bool configure(SSL_CTX *context, const struct herd_settings *settings,
                      const struct herd_tls_material *material, enum tls_role role)
{
    /* PostgreSQL's clients never resume a session, and its messages carry their own lengths. */
    SSL_CTX_set_options(context, SSL_OP_NO_TICKET | SSL_OP_NO_RENEGOTIATION | SSL_OP_NO_COMPRESSION |
                                     SSL_OP_CIPHER_SERVER_PREFERENCE | SSL_OP_IGNORE_UNEXPECTED_EOF);
    SSL_CTX_set_session_cache_mode(context, SSL_SESS_CACHE_OFF);
    SSL_CTX_set_num_tickets(context, 0);
    SSL_CTX_set_mode(context, SSL_MODE_ACCEPT_MOVING_WRITE_BUFFER | SSL_MODE_RELEASE_BUFFERS);
    SSL_CTX_set_read_ahead(context, 1);
    if (SSL_CTX_set_min_proto_version(context, material->only_tls13 ? TLS1_3_VERSION : TLS1_2_VERSION) != 1)
        return false;
    if (role == TLS_TOWARD_CLIENTS) {
        SSL_CTX_set_alpn_select_cb(context, choose_protocol, NULL);
        if (SSL_CTX_set_cipher_list(context, "ECDHE+AESGCM:ECDHE+CHACHA20") != 1 ||
            SSL_CTX_set_ciphersuites(
                context, "TLS_AES_128_GCM_SHA256:TLS_AES_256_GCM_SHA384:TLS_CHACHA20_POLY1305_SHA256") != 1)
            return false;
    }
    if (material->certificates != 0 &&
        (!load_chain(context, snapshot_text(settings, material->certificates)) ||
         !load_key(context, snapshot_text(settings, material->key),
                   snapshot_text(settings, material->key_password))))
        return false;
    if (material->roots != 0 || material->system_roots)
        SSL_CTX_set_verify(context, SSL_VERIFY_PEER, NULL);
    if (material->system_roots && SSL_CTX_set_default_verify_paths(context) != 1)
        return false;
    return material->roots == 0 || load_roots(context, snapshot_text(settings, material->roots), role);
}

SSL_CTX *tls_context_for(struct link *contexts, const struct herd_settings *settings,
                         const struct herd_tls_material *material, enum tls_role role)
{
    LIST_EACH (link, contexts) {
        struct tls_context *known = CONTAINER_OF(link, struct tls_context, link);
        if (known->id == material->id && known->role == role)
            return known->context;
    }
    SSL_CTX *context = SSL_CTX_new(role == TLS_TOWARD_CLIENTS ? TLS_server_method() : TLS_client_method());
    if (context == NULL || !configure(context, settings, material, role)) {
        LOG_ERROR("cannot use the certificates for TLS toward %s: %s",
                  role == TLS_TOWARD_CLIENTS ? "clients" : "servers", tls_take_error());
        SSL_CTX_free(context);
        context = NULL;
    }
    /* SSL_get_error() takes anything in the queue, as from a provider that did not load, for a session's
     * failure. */
    ERR_clear_error();
    struct tls_context *made = memory_zeroed(sizeof *made);
    *made = (struct tls_context){.id = material->id, .role = role, .context = context};
    list_append(contexts, &made->link);
    return context;
}

static bool is_named(const struct tls_context *known, const struct herd_settings *settings)
{
    if (known->role == TLS_TOWARD_CLIENTS)
        return known->id == settings->login.tls.id;
    const struct herd_backend *backends = snapshot_items(settings, settings->backends);
    for (size_t i = 0; i < settings->backends.count; i++) {
        if (backends[i].login.tls.id == known->id)
            return true;
    }
    return false;
}

void tls_contexts_prune(struct link *contexts, const struct herd_settings *settings)
{
    LIST_EACH (link, contexts) {
        struct tls_context *known = CONTAINER_OF(link, struct tls_context, link);
        if (is_named(known, settings))
            continue;
        list_remove(link);
        SSL_CTX_free(known->context);
        free(known);
    }
}
