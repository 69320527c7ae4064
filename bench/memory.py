"""The most memory of its own that a gateway process takes. Run as `python -m bench.memory`."""

import re
import resource
import threading
import time
from contextlib import ExitStack, contextmanager
from pathlib import Path

from bench.load import call, connect, new_store, put_large
from stowd_common.limits import GIB, MIB

STALLED = 1000
STALL_SECONDS = 5


@contextmanager
def peak_of(store, what):
    status, peak, ended = Path(f"/proc/{store.pid_of('gateway')}/status"), 0, threading.Event()

    def sample():
        nonlocal peak
        while not ended.wait(0.02):
            peak = max(peak, sum(map(int, re.findall(r"Rss(?:Anon|Shmem):\s+(\d+)", status.read_text()))))

    sampler, began = threading.Thread(target=sample), time.monotonic()
    sampler.start()
    try:
        yield
    finally:
        ended.set()
        sampler.join()
    print(f"{what:32} {peak / 1024:5.0f} MiB  ({time.monotonic() - began:.1f} s)", flush=True)


def stall(store, head, body=b""):
    with ExitStack() as sockets:
        for _ in range(STALLED):
            link = sockets.enter_context(connect(store))
            link.sendall(
                f"{head}\r\nHost: bench\r\nAuthorization: Bearer {store.key}\r\n\r\n".encode() + body
            )
        time.sleep(STALL_SECONDS)
        began = time.monotonic()
        assert call(store, "GET", "/bench/large", headers={"Range": f"bytes=0-{GIB - 1}"}) == GIB
        print(f"{'':34}beside them, 1 GiB took {time.monotonic() - began:.1f} s")


def measure(store):
    with peak_of(store, "idle"):
        time.sleep(0.5)
    with peak_of(store, "uploading 10 GiB"):
        put_large(store, "/bench/large", 10 * 1024)
    with peak_of(store, "downloading 10 GiB"):
        assert call(store, "GET", "/bench/large") == 10 * GIB
    with peak_of(store, f"{STALLED:,} stalled readers"):
        stall(store, "GET /bench/large HTTP/1.1")
    with peak_of(store.restart(), f"{STALLED:,} stalled writers"):
        stall(store, f"PUT /bench/stalled HTTP/1.1\r\nContent-Length: {8 * MIB}", bytes(MIB))


def main():
    _, most_files = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (most_files, most_files))
    for tls in (False, True):
        print("TLS" if tls else "HTTP")
        # One process, so that it has all of the load.
        with new_store("--gateway-processes", 1, "--idle-timeout", "10m", tls=tls) as store:
            measure(store)


if __name__ == "__main__":
    main()
