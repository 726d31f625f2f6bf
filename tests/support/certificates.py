"""Throwaway certificate authorities."""

import datetime
import hashlib
import ipaddress
import itertools
from dataclasses import dataclass
from pathlib import Path

from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec

PEM = serialization.Encoding.PEM
DAY = datetime.timedelta(days=1)
SIGNS_CERTIFICATES_AND_LISTS = x509.KeyUsage(*[False] * 5, True, True, False, False)

_serial = itertools.count(1)


@dataclass
class Identity:
    cert: Path
    key: Path
    serial: int

    @property
    def as_pooler(self):
        return {"cert_file": str(self.cert), "key_file": str(self.key)}

    @property
    def as_client(self):
        return {"sslcert": str(self.cert), "sslkey": str(self.key)}


def _name(common_name):
    return x509.Name([x509.NameAttribute(x509.NameOID.COMMON_NAME, common_name)])


def _alternative(host):
    if isinstance(host, x509.GeneralName):
        return host
    try:
        return x509.IPAddress(ipaddress.ip_address(host))
    except ValueError:
        return x509.DNSName(host)


class Authority:
    def __init__(self, directory, name):
        self._directory = directory
        self._name = _name(name)
        # As `openssl rehash` names files: by the subject in lower case, without its outer header.
        self.name_hash = hashlib.sha1(_name(name.lower()).public_bytes()[2:]).digest()[3::-1].hex()
        self._key = ec.generate_private_key(ec.SECP256R1())
        self._now = datetime.datetime.now(datetime.UTC)
        extensions = [x509.BasicConstraints(True, None), SIGNS_CERTIFICATES_AND_LISTS]
        self.file = str(self._sign(name, self._key, extensions, DAY, None).cert)

    def issue(self, name, *hosts, expired=False, pass_phrase=None):
        extensions = [x509.SubjectAlternativeName(map(_alternative, hosts))] if hosts else []
        key = ec.generate_private_key(ec.SECP256R1())
        return self._sign(name, key, extensions, -DAY if expired else DAY, pass_phrase)

    def revoke(self, identity):
        """The path of a revocation list."""
        entry = x509.RevokedCertificateBuilder(identity.serial, self._now - DAY).build()
        builder = x509.CertificateRevocationListBuilder(self._name, self._now - DAY, self._now + DAY)
        path = self._directory / f"{next(_serial)}.crl"
        path.write_bytes(
            builder.add_revoked_certificate(entry).sign(self._key, hashes.SHA256()).public_bytes(PEM)
        )
        return str(path)

    def _sign(self, name, key, extensions, life, pass_phrase):
        serial = next(_serial)
        builder = x509.CertificateBuilder(
            self._name, _name(name), key.public_key(), serial, self._now - 2 * DAY, self._now + life
        )
        # Python 3.13 verifies strictly, and so wants these.
        identifiers = [
            x509.SubjectKeyIdentifier.from_public_key(key.public_key()),
            x509.AuthorityKeyIdentifier.from_issuer_public_key(self._key.public_key()),
        ]
        for extension in [*extensions, *identifiers]:
            builder = builder.add_extension(extension, critical=isinstance(extension, x509.BasicConstraints))
        identity = Identity(self._directory / f"{serial}.crt", self._directory / f"{serial}.key", serial)
        identity.cert.write_bytes(builder.sign(self._key, hashes.SHA256()).public_bytes(PEM))
        protection = (
            serialization.BestAvailableEncryption(pass_phrase.encode())
            if pass_phrase
            else serialization.NoEncryption()
        )
        identity.key.touch(mode=0o600)
        identity.key.write_bytes(key.private_bytes(PEM, serialization.PrivateFormat.PKCS8, protection))
        return identity
