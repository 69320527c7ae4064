"""The settings of the three services."""

from dataclasses import dataclass
from datetime import timedelta
from pathlib import Path


@dataclass(frozen=True)
class Settings:
    data: Path
    database: str = ""
    node: str = "local"
    host: str = "127.0.0.1"
    port: int = 8700
    status_host: str = "127.0.0.1"
    tls_cert: Path | None = None
    tls_key: Path | None = None
    domain: tuple[str, ...] = ("localhost",)
    idle_timeout: timedelta = timedelta(seconds=60)
    drain_timeout: timedelta = timedelta(seconds=30)
    token_ttl: timedelta = timedelta(minutes=5)
    upload_expiry: timedelta = timedelta(days=7)
    job_lease: timedelta = timedelta(seconds=30)
    log_level: str = "info"

    @property
    def control_port(self) -> int:
        return self.port + 1

    def status_port(self, service: str) -> int:
        return self.port + {"api": 2, "gateway": 3, "worker": 4}[service]

    @property
    def run_directory(self) -> Path:
        """Private to the services' user: whoever reaches the api's socket is trusted as a gateway."""
        return self.data / "run"

    @property
    def cluster_key_file(self) -> Path:
        return self.data / "cluster.key"
