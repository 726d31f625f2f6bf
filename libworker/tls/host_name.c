#include "tls/host_name.h"

#include <arpa/inet.h>
#include <openssl/err.h>
#include <openssl/x509v3.h>

#include "base/buffer.h"
#include "pgherd/host_name.h"

enum likeness {
    UNLIKE,
    ALIKE,
    MALFORMED /* no later name makes up for it */
};

static struct bytes bytes_of_string(const ASN1_STRING *string)
{
    return (struct bytes){ASN1_STRING_get0_data(string), (size_t)ASN1_STRING_length(string)};
}

static bool is_spelt(struct bytes name, const char *text)
{
    bool is_same = strlen(text) == name.size;
    for (size_t i = 0; is_same && i < name.size; i++)
        is_same = ascii_lower(name.data[i]) == ascii_lower((uint8_t)text[i]);
    return is_same;
}

/* A star stands for the whole first label, and nothing else. */
static enum likeness compare_name(struct bytes name, const char *host)
{
    if (name.size == 0)
        return UNLIKE;
    if (memchr(name.data, 0, name.size) != NULL)
        return MALFORMED;
    const char *domain = strchr(host, '.');
    bool is_covered = name.size > 2 && name.data[0] == '*' && domain != NULL && domain != host &&
                      is_spelt((struct bytes){name.data + 1, name.size - 1}, domain);
    return is_covered || is_spelt(name, host) ? ALIKE : UNLIKE;
}

static enum likeness compare_address(struct bytes named, struct bytes address)
{
    if (named.size != sizeof(struct in_addr) && named.size != sizeof(struct in6_addr))
        return MALFORMED;
    return bytes_equal(named, address) ? ALIKE : UNLIKE;
}

/* Empty if the host is a name. */
static struct bytes parse_address(const char *host, struct in6_addr *space)
{
    if (inet_aton(host, (struct in_addr *)space) != 0)
        return (struct bytes){space->s6_addr, sizeof(struct in_addr)};
    return (struct bytes){space->s6_addr, inet_pton(AF_INET6, host, space) == 1 ? sizeof *space : 0};
}

static enum likeness compare_common_name(const X509 *certificate, const char *host)
{
    const X509_NAME *subject = X509_get_subject_name(certificate);
    int index = X509_NAME_get_index_by_NID(subject, NID_commonName, -1);
    if (index < 0)
        return UNLIKE;
    return compare_name(bytes_of_string(X509_NAME_ENTRY_get_data(X509_NAME_get_entry(subject, index))), host);
}

bool certificate_names_host(const X509 *certificate, const char *host)
{
    struct in6_addr space;
    struct bytes address = parse_address(host, &space);
    GENERAL_NAMES *names = X509_get_ext_d2i(certificate, NID_subject_alt_name, NULL, NULL);
    enum likeness likeness = UNLIKE;
    bool has_hosts_kind = false;
    for (int i = 0; likeness == UNLIKE && i < sk_GENERAL_NAME_num(names); i++) {
        const GENERAL_NAME *name = sk_GENERAL_NAME_value(names, i);
        has_hosts_kind = has_hosts_kind || name->type == (address.size > 0 ? GEN_IPADD : GEN_DNS);
        if (name->type == GEN_DNS)
            likeness = compare_name(bytes_of_string(name->d.dNSName), host);
        else if (name->type == GEN_IPADD)
            likeness = compare_address(bytes_of_string(name->d.iPAddress), address);
    }
    GENERAL_NAMES_free(names);
    ERR_clear_error();
    if (likeness == UNLIKE && !has_hosts_kind)
        likeness = compare_common_name(certificate, host);
    return likeness == ALIKE;
}

int herd_certificate_names_host(const char *certificate, uint32_t size, const char *host)
{
    const unsigned char *next = (const unsigned char *)certificate;
    X509 *parsed = d2i_X509(NULL, &next, size);
    bool names_host = parsed != NULL && certificate_names_host(parsed, host);
    X509_free(parsed);
    ERR_clear_error();
    return names_host;
}
