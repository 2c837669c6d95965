"""The JWTs that an agent accepts, and the addresses that require TLS."""

import time

import jwt
import pytest

from coterie._internal.rpc import credentials, tls
from coterie.errors import InvalidInput, Unauthenticated


@pytest.fixture
def keys_directory(tmp_path):
    credentials.ensure_signing_keys(tmp_path)
    return tmp_path


def test_a_credential_expires_even_after_it_was_accepted(keys_directory, monkeypatch):
    header, verifier = (
        credentials.CredentialSigner(keys_directory, "t/a").get_authorization_header(),
        credentials.CredentialVerifier(keys_directory, "t/a"),
    )
    verifier.verify_header(header)
    claims = jwt.decode(header.split()[1], options={"verify_signature": False})
    assert claims["exp"] <= time.time() + 300
    monkeypatch.setattr(credentials, "LIFETIME_SECONDS", 1)
    short_lived = credentials.CredentialSigner(keys_directory, "t/a").get_authorization_header()
    verifier.verify_header(short_lived)
    time.sleep(1.05)
    with pytest.raises(Unauthenticated, match="expired"):
        verifier.verify_header(short_lived)


@pytest.mark.parametrize(
    ("skew_seconds", "expected"),
    [(400, "400 s ahead of"), (-400, "400 s behind"), (200, None), (-200, None)],
)
def test_clock_skew_beyond_the_lifetime_is_named(
    keys_directory, monkeypatch, skew_seconds, expected
):
    monkeypatch.setattr(time, "time", lambda: 2_000_000_000)
    header = credentials.CredentialSigner(keys_directory, "t/a").get_authorization_header()
    monkeypatch.setattr(time, "time", lambda: 2_000_000_000 + skew_seconds)
    verifier = credentials.CredentialVerifier(keys_directory, "t/a")
    if expected:
        with pytest.raises(Unauthenticated, match=f"clock skew: the clock of t/a .* {expected}"):
            verifier.verify_header(header)
    else:
        verifier.verify_header(header)


def test_a_credential_is_renewed_after_the_clock_is_set_back(keys_directory, monkeypatch):
    signer = credentials.CredentialSigner(keys_directory, "t/a")
    signer.get_authorization_header()
    monkeypatch.setattr(time, "time", lambda: 1_000_000_000)
    verifier = credentials.CredentialVerifier(keys_directory, "t/a")
    verifier.verify_header(signer.get_authorization_header())


@pytest.mark.parametrize(
    "changed",
    [{"aud": "t/b"}, {"aud": "u/a"}, {"aud": None}, {"iss": "t/b"}, {"exp": None}, {"exp": 1}],
)
def test_a_credential_with_a_wrong_claim_is_rejected(keys_directory, changed):
    def verify_claims(claims):
        present_claims = {name: value for name, value in claims.items() if value}
        token = jwt.encode(
            present_claims, jwt.Key.load((keys_directory / "signing.key").read_bytes(), "EdDSA")
        )
        credentials.CredentialVerifier(keys_directory, "t/a").verify_header(f"Bearer {token}")

    valid_claims = {"iss": credentials.ISSUER, "aud": "t/a", "exp": time.time() + 60}
    verify_claims(valid_claims)
    with pytest.raises(Unauthenticated):
        verify_claims(valid_claims | changed)


def test_a_credential_that_the_orchestrator_did_not_sign_is_rejected(keys_directory):
    claims = {"iss": credentials.ISSUER, "aud": "t/a", "exp": time.time() + 60}
    other = jwt.Key.load(credentials.generate_private_key(), "EdDSA")
    for key, algorithm in ((other, "EdDSA"), (None, "none")):
        with pytest.raises(Unauthenticated):
            credentials.CredentialVerifier(keys_directory, "t/a").verify_header(
                f"Bearer {jwt.encode(claims, key, algorithm)}"
            )


@pytest.mark.parametrize("address", ["127.0.0.1:1", "[::1]:1", "LocalHost:1", "unix:/tmp/socket"])
def test_a_local_address_needs_no_tls(address):
    assert tls.resolve_pem_file(address, tls.IDENTITY_FILE, "") is None


@pytest.mark.parametrize("address", ["0.0.0.0:1", "[::]:1", "192.0.2.1:1", "localhost.test:1"])
def test_any_other_address_needs_tls_unless_that_is_turned_off(address):
    with pytest.raises(InvalidInput, match="needs TLS: set COTERIE_TLS"):
        tls.resolve_pem_file(address, tls.IDENTITY_FILE, "")
    assert tls.resolve_pem_file(address, tls.IDENTITY_FILE, "off") is None
