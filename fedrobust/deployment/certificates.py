"""A private certificate authority, and a folder of keys for the server and for each site."""

import ipaddress
import os
import re
import shutil
import tempfile
from collections.abc import Mapping, Sequence
from datetime import UTC, datetime, timedelta
from pathlib import Path
from typing import NamedTuple

from cryptography import x509
from cryptography.exceptions import InvalidSignature
from cryptography.hazmat.primitives import hashes
from cryptography.hazmat.primitives.asymmetric import ec
from cryptography.hazmat.primitives.asymmetric.types import PrivateKeyTypes
from cryptography.hazmat.primitives.serialization import (
    Encoding,
    NoEncryption,
    PrivateFormat,
    PublicFormat,
    load_pem_private_key,
)
from cryptography.x509.oid import ExtendedKeyUsageOID, NameOID

from fedrobust.core.runtime.errors import InputError
from fedrobust.deployment.names import site_name

AUTHORITY, CERTIFICATE, KEY = "ca.crt", "certificate.pem", "private.key"
NODE_KEY, NODE_PUBLIC_KEY = "supernode.key", "supernode.pub"
AUTHORITY_DAYS = 3650
CLOCK_SKEW = timedelta(days=1)
HOST_NAME = re.compile(r"(\*\.)?[A-Za-z0-9_-]+(\.[A-Za-z0-9_-]+)*")


class Keys(NamedTuple):
    """One party's files, in PEM."""

    authority: bytes
    certificate: bytes
    key: bytes

    @classmethod
    def read(cls, folder: Path) -> Keys:
        try:
            keys = cls(*((folder / name).read_bytes() for name in (AUTHORITY, CERTIFICATE, KEY)))
            authorities = x509.load_pem_x509_certificates(keys.authority)
            certificate, key = keys.parsed()
        except OSError as error:
            raise InputError(f"{error.filename}: {error.strerror}") from None
        except ValueError, TypeError:
            raise InputError(f"{folder}: its keys are not unencrypted PEM files") from None
        if certificate.public_key() != key.public_key():
            raise InputError(f"{folder}: {KEY} does not belong to {CERTIFICATE}")
        if not any(_has_signed(authority, certificate) for authority in authorities):
            raise InputError(
                f"{folder}: {CERTIFICATE} is from another authority than {AUTHORITY}; all three "
                "files must come from one folder of `fedrobust certificates`"
            )
        if (end := certificate.not_valid_after_utc) < datetime.now(UTC):
            raise InputError(f"{folder / CERTIFICATE}: expired on {end:%Y-%m-%d}")
        return keys

    def parsed(self) -> tuple[x509.Certificate, PrivateKeyTypes]:
        certificate = x509.load_pem_x509_certificate(self.certificate)
        return certificate, load_pem_private_key(self.key, None)

    def files(self) -> dict[str, bytes]:
        return {AUTHORITY: self.authority, CERTIFICATE: self.certificate, KEY: self.key}


def _has_signed(authority: x509.Certificate, certificate: x509.Certificate) -> bool:
    try:
        certificate.verify_directly_issued_by(authority)
    except ValueError, TypeError, InvalidSignature:
        return False
    return True


def write_certificates(folder: Path, sites: int, hosts: Sequence[str], days: int) -> list[Path]:
    """Make the parties' folders that are missing, and list them. No key is ever replaced."""
    addresses = x509.SubjectAlternativeName([_address(host) for host in hosts])
    own, server = folder / "authority", folder / "server"
    made = []
    try:
        if server.exists():
            _require_hosts(server, addresses)
        if not own.exists():
            if server.exists() or any(folder.glob("site-*/")):
                raise InputError(f"{own}: is missing, and only it can sign for these sites")
            made.append(_write(own, _issue("fedrobust authority", None, AUTHORITY_DAYS).files()))
        authority = Keys.read(own)
        if not server.exists():
            made.append(_write(server, _issue("server", authority, days, addresses).files()))
        for name in map(site_name, range(sites)):
            if not (folder / name).exists():
                files = _issue(name, authority, days).files() | _node_keys()
                made.append(_write(folder / name, files))
    except OSError as error:
        raise InputError(f"{error.filename or folder}: {error.strerror}") from None
    return made


def _address(host: str) -> x509.GeneralName:
    try:
        return x509.IPAddress(ipaddress.ip_address(host))
    except ValueError:
        if not HOST_NAME.fullmatch(host):
            raise InputError(f"--host {host}: expected a name or an address, no port") from None
        return x509.DNSName(host.lower())


def _require_hosts(server: Path, wanted: x509.SubjectAlternativeName) -> None:
    extensions = Keys.read(server).parsed()[0].extensions
    known = extensions.get_extension_for_class(x509.SubjectAlternativeName).value
    if missing := [str(address.value) for address in wanted if address not in list(known)]:
        raise InputError(f"{server}: is not valid for {missing[0]}; move it away to get a new one")


def _issue(
    name: str,
    authority: Keys | None,
    days: int,
    addresses: x509.SubjectAlternativeName | None = None,
) -> Keys:
    """An authority's keys if none signs, a server's if it has addresses, and else a site's.

    Each certificate has one use, so that a site can neither pose as the server nor sign.
    """
    key, now = _new_key(), datetime.now(UTC)
    subject = x509.Name([x509.NameAttribute(NameOID.COMMON_NAME, name)])
    issuer, signer = authority.parsed() if authority else (None, key)
    assert isinstance(signer, ec.EllipticCurvePrivateKey)
    signs = authority is None
    usage = x509.KeyUsage(not signs, False, False, False, False, signs, signs, False, False)
    builder = (
        x509.CertificateBuilder()
        .subject_name(subject)
        .issuer_name(issuer.subject if issuer else subject)
        .public_key(key.public_key())
        .serial_number(x509.random_serial_number())
        .not_valid_before(now - CLOCK_SKEW)
        .not_valid_after(now + timedelta(days))
        .add_extension(x509.BasicConstraints(signs, 0 if signs else None), critical=True)
        .add_extension(usage, critical=True)
    )
    extensions: list[x509.ExtensionType] = [
        x509.SubjectKeyIdentifier.from_public_key(key.public_key()),
        x509.AuthorityKeyIdentifier.from_issuer_public_key(signer.public_key()),
    ]
    if addresses:
        extensions += [addresses, x509.ExtendedKeyUsage([ExtendedKeyUsageOID.SERVER_AUTH])]
    elif authority:
        extensions.append(x509.ExtendedKeyUsage([ExtendedKeyUsageOID.CLIENT_AUTH]))
    for extension in extensions:
        builder = builder.add_extension(extension, critical=False)
    certificate = builder.sign(signer, hashes.SHA384()).public_bytes(Encoding.PEM)
    private = key.private_bytes(Encoding.PEM, PrivateFormat.PKCS8, NoEncryption())
    return Keys(authority.certificate if authority else certificate, certificate, private)


def _new_key() -> ec.EllipticCurvePrivateKey:
    return ec.generate_private_key(ec.SECP384R1())


def _node_keys() -> dict[str, bytes]:
    key = _new_key()
    return {
        NODE_KEY: key.private_bytes(Encoding.PEM, PrivateFormat.OpenSSH, NoEncryption()),
        NODE_PUBLIC_KEY: key.public_key().public_bytes(Encoding.OpenSSH, PublicFormat.OpenSSH),
    }


def _write(folder: Path, files: Mapping[str, bytes]) -> Path:
    """Whole or not at all, since a folder that exists is never written again."""
    folder.parent.mkdir(parents=True, exist_ok=True)
    draft = Path(tempfile.mkdtemp(prefix=f".{folder.name}-", dir=folder.parent))
    try:
        for name, content in files.items():
            mode = 0o600 if name.endswith(".key") else 0o644
            with os.fdopen(os.open(draft / name, os.O_WRONLY | os.O_CREAT, mode), "wb") as file:
                file.write(content)
                file.flush()
                os.fsync(file.fileno())
        return draft.rename(folder)
    finally:
        shutil.rmtree(draft, ignore_errors=True)
