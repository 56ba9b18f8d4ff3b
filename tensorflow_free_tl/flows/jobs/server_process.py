"""The private Prefect server, which `server` runs as a child process."""

import gc
import os
import socket
import sys
import threading
import time

STARTUP_SECONDS = 180.0
SHUTDOWN_SECONDS = 20.0


def _serve(scheduling: bool) -> None:
    """Print the port once requests are served, and serve until standard input closes."""
    # Start-up only builds objects that last, so looking for garbage among them is time lost.
    gc.disable()
    import uvicorn
    from prefect.server.api.server import create_app

    listener = socket.create_server(("127.0.0.1", 0))
    app = create_app(ephemeral=not scheduling, final=True)
    gc.freeze()
    gc.enable()
    server = uvicorn.Server(uvicorn.Config(app, log_level="error", timeout_keep_alive=60))

    def follow_parent() -> None:
        deadline = time.monotonic() + STARTUP_SECONDS
        while not server.started and time.monotonic() < deadline:
            time.sleep(0.05)
        try:
            if server.started:
                print(listener.getsockname()[1], flush=True)
                sys.stdin.read()
                server.should_exit = True
                time.sleep(SHUTDOWN_SECONDS)
        finally:
            os._exit(1)

    threading.Thread(target=follow_parent, daemon=True).start()
    server.run([listener])


if __name__ == "__main__":
    _serve("--scheduling" in sys.argv)
    # The database is closed by now, and unloading the server's modules would take a second more.
    os._exit(0)
