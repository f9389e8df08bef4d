import errno
import os
import shutil
from ipaddress import ip_address
from pathlib import Path

import pytest
from cryptography import x509
from cryptography.x509.verification import PolicyBuilder, Store, VerificationError

from fedrobust import InputError
from fedrobust.deployment.certificates import Keys, write_certificates
from fedrobust.deployment.names import client_named
from fedrobust.deployment.rehearsal import write_split
from fedrobust.manifest.loading import load_manifest

KEYS = Path("keys")


def contents():
    return {path: path.read_bytes() for path in KEYS.glob("*/*")}


def certificate(party):
    return Keys.read(KEYS / party).parsed()[0]


def test_the_servers_certificate_passes_a_strict_verifier_for_its_hosts_only():
    write_certificates(KEYS, 1, ["Hub.example.org", "192.0.2.7"], 30)
    policy = PolicyBuilder().store(Store([certificate("authority")]))
    for host in (x509.DNSName("hub.example.org"), x509.IPAddress(ip_address("192.0.2.7"))):
        assert len(policy.build_server_verifier(host).verify(certificate("server"), [])) == 2
    for host, party in (("other.example.org", "server"), ("site-0", "site-0")):
        with pytest.raises(VerificationError):
            policy.build_server_verifier(x509.DNSName(host)).verify(certificate(party), [])


@pytest.mark.skipif(os.name != "posix", reason="reads mode bits")
def test_private_keys_are_their_owners_alone_and_each_is_in_one_folder():
    before = os.umask(0)
    try:
        write_certificates(KEYS, 2, ["hub"], 30)
    finally:
        os.umask(before)
    private = {path: text for path, text in contents().items() if b"PRIVATE KEY" in text}
    assert len(set(private.values())) == len(private) == 6
    modes = {(path.stat().st_mode & 0o777, path.parent.stat().st_mode & 0o777) for path in private}
    assert modes == {(0o600, 0o700)}


def test_a_second_call_only_adds():
    write_certificates(KEYS, 1, ["hub"], 30)
    before = contents()
    assert write_certificates(KEYS, 2, ["hub"], 30) == [KEYS / "site-1"]
    certificate("site-1").verify_directly_issued_by(certificate("authority"))
    with pytest.raises(InputError, match="is not valid for elsewhere"):
        write_certificates(KEYS, 3, ["elsewhere"], 30)
    assert before.items() < contents().items()
    shutil.rmtree(KEYS / "authority")
    with pytest.raises(InputError, match="authority: is missing"):
        write_certificates(KEYS, 3, ["hub"], 30)


def test_unusable_keys_are_named():
    with pytest.raises(InputError, match="no port"):
        write_certificates(KEYS, 1, ["hub:9400"], 30)
    assert not KEYS.exists()
    write_certificates(KEYS, 3, ["hub"], -0.5)
    shutil.copy(KEYS / "site-0/private.key", KEYS / "site-1")
    (KEYS / "site-2/ca.crt").write_text("no PEM")
    for site, cause in enumerate(
        ["expired on", "does not belong", "not unencrypted PEM", "ca.crt"]
    ):
        with pytest.raises(InputError, match=cause):
            Keys.read(KEYS / f"site-{site}")


def test_each_client_has_exactly_one_name():
    assert [client_named(name, 11) for name in ("site-0", "site-10")] == [0, 10]
    for name in (
        "site-11",
        "site-01",
        "site--1",
        "site-1\n",
        "Site-1",
        "site-\u0661",
        "server",
        "",
    ):
        assert client_named(name, 11) is None


def test_a_certificate_of_another_authority_is_named():
    for name in ("a", "b"):
        write_certificates(Path(name), 1, ["localhost"], 1)
    Path("b/site-0/ca.crt").replace("a/site-0/ca.crt")
    with pytest.raises(InputError, match="from another authority"):
        Keys.read(Path("a/site-0"))


@pytest.mark.parametrize("files", [0, 2, 4, 7])
def test_a_full_disk_leaves_nothing_that_blocks_the_next_try(files, monkeypatch):
    room = iter(range(files))

    def sync(descriptor):
        if next(room, None) is None:
            raise OSError(errno.ENOSPC, "No space left")

    with monkeypatch.context() as patch:
        patch.setattr("os.fsync", sync)
        with pytest.raises(InputError, match="No space left"):
            write_certificates(Path("keys"), 1, ["localhost"], 1)
        room = iter(range(files))
        with pytest.raises(InputError, match="No space left"):
            write_split(load_manifest({"data": "digits"}), "manifest", Path("data"))
    write_certificates(Path("keys"), 1, ["localhost"], 1)
    assert [bool(Keys.read(folder)) for folder in Path("keys").iterdir()] == [True] * 3
    assert len(write_split(load_manifest({"data": "digits"}), "manifest", Path("data"))) == 12
