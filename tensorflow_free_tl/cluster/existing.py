"""A scheduler that someone else started, and that keeps running afterwards."""

from __future__ import annotations

import contextlib
import json
import time
import uuid
from collections.abc import Iterator
from pathlib import Path

from distributed import Client, Security

from tensorflow_free_tl.cluster.network import security_from
from tensorflow_free_tl.cluster.profiles import Certificates, Profile
from tensorflow_free_tl.cluster.tuning import OneBlasThread


@contextlib.contextmanager
def existing_client(profile: Profile) -> Iterator[Client]:
    """Connect to the profile's scheduler, by its address or its scheduler file."""
    address = profile.address or _read_address(profile.scheduler_file or Path(), profile.patience)
    security = security_from(profile.tls) if isinstance(profile.tls, Certificates) else Security()
    if "://" not in address:
        address = f"{'tls' if security.require_encryption else 'tcp'}://{address}"
    if address.startswith("tls://") and not security.get_tls_config_for_role("client")["ca_file"]:
        raise ValueError(f"{address} needs a profile whose [tls] table has ca_file, cert and key.")
    if security.require_encryption and not address.startswith("tls://"):
        raise ValueError(f"TLS was asked for, but {address} does not use it.")
    try:
        client = Client(address, security=security, timeout=profile.patience)
    except OSError as error:
        raise ConnectionError(
            f"Cannot connect to a Dask scheduler at {address}: {error.__cause__ or error}"
        ) from None
    with client:
        name = f"tftl-blas-{uuid.uuid4().hex}"
        client.register_plugin(OneBlasThread(), name=name)
        try:
            yield client
        finally:
            if client.status == "running":
                with contextlib.suppress(OSError):
                    client.unregister_worker_plugin(name)


def _read_address(file: Path, patience: float) -> str:
    """Wait for the file, because scripts often start the scheduler just before the job."""
    deadline = time.monotonic() + patience
    while not (file.is_file() and file.stat().st_size):
        if time.monotonic() > deadline:
            raise FileNotFoundError(f"No scheduler file appeared at {file} in {patience:g} s.")
        time.sleep(0.1)
    try:
        return str(json.loads(file.read_bytes())["address"])
    except (ValueError, KeyError, TypeError):
        raise ValueError(f"{file} is not a Dask scheduler file: it gives no address.") from None
