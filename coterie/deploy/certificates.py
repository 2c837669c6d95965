"""A private certificate authority (CA).

An identity is a certificate followed by its private key, in one PEM document.
"""

import ipaddress
from collections.abc import Sequence
from datetime import UTC, datetime, timedelta

from cryptography import x509
from cryptography.exceptions import InvalidSignature
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec
from cryptography.x509.oid import ExtendedKeyUsageOID, NameOID

from coterie.errors import InvalidInput

_PEM = serialization.Encoding.PEM
_CA_VALIDITY = timedelta(days=3650)
# Apple platforms reject a server certificate that is valid for more than 825 days.
_SERVER_VALIDITY = timedelta(days=820)
_RENEWAL_WINDOW = timedelta(days=365)
_CLOCK_SKEW = timedelta(days=1)


def generate_ca() -> bytes:
    key = ec.generate_private_key(ec.SECP256R1())
    # The name is unique, because a client that trusts two CAs selects the issuer by name.
    name = _build_subject_name(f"Coterie authority {x509.random_serial_number():x}"[:34])
    certificate = (
        _create_builder(key, name, _CA_VALIDITY, is_ca=True)
        .issuer_name(name)
        .sign(key, hashes.SHA256())
    )
    return _serialize_identity(key, certificate)


def extract_certificate(identity: bytes) -> bytes:
    return x509.load_pem_x509_certificate(identity).public_bytes(_PEM)


def issue_certificate(ca_identity: bytes, hosts: Sequence[str]) -> bytes:
    """Return a server identity for `hosts`. It cannot sign, or authenticate a client."""
    ca_key = serialization.load_pem_private_key(ca_identity, None)
    assert isinstance(ca_key, ec.EllipticCurvePrivateKey)
    key = ec.generate_private_key(ec.SECP256R1())
    ca_key_identifier = x509.AuthorityKeyIdentifier.from_issuer_public_key(ca_key.public_key())
    certificate = (
        _create_builder(key, _build_subject_name("Coterie service"), _SERVER_VALIDITY, is_ca=False)
        .issuer_name(x509.load_pem_x509_certificate(ca_identity).subject)
        .add_extension(
            x509.SubjectAlternativeName(map(_build_alternative_name, hosts)), critical=False
        )
        .add_extension(x509.ExtendedKeyUsage([ExtendedKeyUsageOID.SERVER_AUTH]), critical=False)
        .add_extension(ca_key_identifier, critical=False)
        .sign(ca_key, hashes.SHA256())
    )
    return _serialize_identity(key, certificate)


def needs_renewal(identity: bytes, ca_identity: bytes, hosts: Sequence[str]) -> bool:
    """Whether `identity` is invalid, has another issuer or other hosts, or expires soon."""
    try:
        certificate = x509.load_pem_x509_certificate(identity)
        certificate.verify_directly_issued_by(x509.load_pem_x509_certificate(ca_identity))
    except (ValueError, InvalidSignature):
        return True
    extension = certificate.extensions.get_extension_for_class(x509.SubjectAlternativeName)
    expires_soon = certificate.not_valid_after_utc - datetime.now(UTC) <= _RENEWAL_WINDOW
    return expires_soon or set(map(_build_alternative_name, hosts)) != set(extension.value)


def _create_builder(
    key: ec.EllipticCurvePrivateKey, name: x509.Name, validity: timedelta, *, is_ca: bool
) -> x509.CertificateBuilder:
    now, public_key = datetime.now(UTC), key.public_key()
    key_usage = x509.KeyUsage(
        digital_signature=True,
        content_commitment=False,
        key_encipherment=False,
        data_encipherment=False,
        key_agreement=False,
        key_cert_sign=is_ca,
        crl_sign=is_ca,
        encipher_only=False,
        decipher_only=False,
    )
    return (
        x509.CertificateBuilder()
        .subject_name(name)
        .public_key(public_key)
        .serial_number(x509.random_serial_number())
        .not_valid_before(now - _CLOCK_SKEW)
        .not_valid_after(now + validity)
        .add_extension(x509.BasicConstraints(is_ca, 0 if is_ca else None), True)
        .add_extension(key_usage, critical=True)
        .add_extension(x509.SubjectKeyIdentifier.from_public_key(public_key), critical=False)
    )


def _build_subject_name(common_name: str) -> x509.Name:
    return x509.Name([x509.NameAttribute(NameOID.COMMON_NAME, common_name)])


def _build_alternative_name(host: str) -> x509.GeneralName:
    try:
        return x509.IPAddress(ipaddress.ip_address(host))
    except ValueError:
        # A wildcard is rejected, because it could match an agent's hostname.
        if not (host.isascii() and host.translate(str.maketrans("", "", ".-_")).isalnum()):
            raise InvalidInput(f"{host!r} is neither a hostname nor an IP address") from None
        return x509.DNSName(host)


def _serialize_identity(key: ec.EllipticCurvePrivateKey, certificate: x509.Certificate) -> bytes:
    key_pem = key.private_bytes(
        _PEM, serialization.PrivateFormat.PKCS8, serialization.NoEncryption()
    )
    return certificate.public_bytes(_PEM) + key_pem
