"""Where a cluster listens, and the certificates that guard it."""

from __future__ import annotations

import ipaddress
import socket
import ssl
from pathlib import Path

from distributed import Security
from distributed.utils import get_ip_interface

from tensorflow_free_tl.cluster.profiles import Certificates, Profile

LOOPBACK = "127.0.0.1"
#: Dask's status pages have no authentication, and by default listen on every interface.
STATUS_PAGE = f"{LOOPBACK}:0"


def listening_ip(profile: Profile) -> str:
    """Return the one address on which the scheduler of a cluster that we start listens."""
    if profile.interface:
        return get_ip_interface(profile.interface)
    host = socket.gethostname() if profile.host == "hostname" else profile.host or LOOPBACK
    try:
        ip = socket.gethostbyname(host)
    except OSError:
        raise ValueError(f"The host {host!r} has no address; set interface instead.") from None
    if ipaddress.ip_address(ip).is_unspecified:
        raise ValueError(f"host must be one address that workers can reach, not {ip}.")
    return ip


def is_loopback(ip: str) -> bool:
    """Tell whether only this machine can reach `ip`."""
    return ipaddress.ip_address(ip).is_loopback


def security_for(profile: Profile, ip: str) -> Security | None:
    """Return the profile's certificates, fresh ones if it needs TLS but has none, or None."""
    if isinstance(profile.tls, Certificates):
        return security_from(profile.tls)
    if profile.tls is False or (profile.tls is None and is_loopback(ip)):
        return None
    try:
        return Security.temporary()
    except ImportError:
        raise ValueError(
            "Making TLS certificates needs tensorflow_free_tl[jobqueue]. Install it, or name "
            "your own in the profile's [tls] table."
        ) from None


def security_from(files: Certificates) -> Security:
    """Return Dask's security settings for a set of PEM files, after checking that they load."""
    for name, path in files:
        if not path.is_file():
            raise FileNotFoundError(f"tls.{name} names {path}, which does not exist.")
    paths = {
        f"tls_{role}_{part}": str(getattr(files, part))
        for role in ("client", "scheduler", "worker")
        for part in ("cert", "key")
    }
    security = Security(require_encryption=True, tls_ca_file=str(files.ca_file), **paths)
    try:
        security.get_connection_args("client")
    except ssl.SSLError as error:
        raise ValueError(f"The [tls] files are not a matching set in PEM form: {error}") from None
    return security


def save_for_workers(security: Security, folder: Path) -> Security:
    """Put certificates in a private folder, since job scripts must not hold them."""
    files = {}
    for name, value in security.get_tls_config_for_role("worker").items():
        if name in Certificates.model_fields:
            files[name] = folder / f"{name}.pem"
            files[name].touch(mode=0o600)
            files[name].write_text(value if "\n" in value else Path(value).read_text())
    return security_from(Certificates(**files))
