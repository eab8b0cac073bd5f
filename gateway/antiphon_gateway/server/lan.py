"""Makes what `--lan` needs: an address that a phone can reach, a certificate and a QR code."""

import contextlib
import datetime
import io
import ipaddress
import socket
import tempfile
from collections.abc import Iterator
from pathlib import Path

import psutil
import segno
from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec

from antiphon_protocol.errors import CommandError

# Homes use the first, offices the second, and containers mostly the third.
_NETWORKS = [
    ipaddress.ip_network(each) for each in ("192.168.0.0/16", "10.0.0.0/8", "172.16.0.0/12")
]
_VALID_DAYS = 365  # Apple's systems refuse much more


def lan_address(host: str) -> str:
    if host not in ("127.0.0.1", "localhost", "0.0.0.0", "::", "::1"):
        return host
    up = {name for name, state in psutil.net_if_stats().items() if state.isup}
    found = [
        ipaddress.ip_address(each.address)
        for name, addresses in psutil.net_if_addrs().items()
        for each in addresses
        if name in up and each.family == socket.AF_INET
    ]
    for network in _NETWORKS:
        if address := next((each for each in found if each in network), None):
            return str(address)
    raise CommandError("--lan finds no address on a local network; name one with --host.")


@contextlib.contextmanager
def certificate(host: str) -> Iterator[Path]:
    """Yields a file with a new self-signed certificate and its key."""
    try:
        subject: x509.GeneralName = x509.IPAddress(ipaddress.ip_address(host))
    except ValueError:
        subject = x509.DNSName(host.encode("idna").decode())
    key, now = ec.generate_private_key(ec.SECP256R1()), datetime.datetime.now(datetime.UTC)
    name = x509.Name([x509.NameAttribute(x509.NameOID.COMMON_NAME, "Antiphon")])
    since, until = (now + datetime.timedelta(days) for days in (-1, _VALID_DAYS))
    signed = (
        x509.CertificateBuilder(
            name, name, key.public_key(), x509.random_serial_number(), since, until
        )
        .add_extension(x509.SubjectAlternativeName([subject]), critical=False)
        .add_extension(
            x509.ExtendedKeyUsage([x509.oid.ExtendedKeyUsageOID.SERVER_AUTH]), critical=False
        )
        .sign(key, hashes.SHA256())
    )
    pem = serialization.Encoding.PEM
    secret = key.private_bytes(pem, serialization.PrivateFormat.PKCS8, serialization.NoEncryption())
    with tempfile.TemporaryDirectory(prefix="antiphon-") as folder:
        (file := Path(folder) / "lan.pem").write_bytes(secret + signed.public_bytes(pem))
        yield file


def invitation(link: str) -> str:
    code = io.StringIO()
    segno.make_qr(link).terminal(code, border=2)  # in colours and spaces, which any terminal has
    warning = (
        "The browser will warn of the certificate, which was made just now; go on to the page."
    )
    return f"On a phone on the same network, open {link}\n{code.getvalue()}{warning}"
