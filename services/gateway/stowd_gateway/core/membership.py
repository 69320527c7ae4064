"""The gateway's heartbeat: it says what it is doing, and learns its volumes and how to check tokens."""

import asyncio
import contextlib
import logging
import time
from collections.abc import AsyncIterator

from stowd_common.errors import UNAVAILABLE, StowdError
from stowd_common.rpc import api_pb2 as pb
from stowd_common.rpc.token_pb2 import Claims
from stowd_common.service import background
from stowd_common.settings import Settings
from stowd_common.tokens import TokenChecker
from stowd_gateway.core.activity import MAX_UNREPORTED_DOWNLOADS, Activity
from stowd_gateway.core.api_client import CALL_SECONDS, ApiClient
from stowd_gateway.core.volume_watch import VolumeWatch
from stowd_storage.volumes import Volumes

log = logging.getLogger(__name__)

HEARTBEAT_SECONDS = 0.25
VOLUME_REPORT_SECONDS = 1
DOWNLOAD_REPORT_SECONDS = 300
LEAVING_SECONDS = 2


class Membership:
    def __init__(self, api: ApiClient, settings: Settings, process: int = 0) -> None:
        self._api, self._node = api, settings.node
        # A restarted gateway has the name of the one before it, whose pins it thereby drops.
        self._name = f"{settings.node}/{settings.host}:{settings.port}/{process}"
        self._volumes = Volumes()
        self._watch = VolumeWatch(self._volumes)
        self._view = pb.ClusterView()
        self._round = self._covered_round = 0
        self._volumes_due = 0.0
        self._downloads_due = time.monotonic() + DOWNLOAD_REPORT_SECONDS
        self._tokens: TokenChecker | None = None
        self._joined = asyncio.Event()
        self.activity = Activity(self._volumes)
        self.trouble = "waiting for the api"

    async def check_token(self, token: bytes) -> Claims:
        """Nothing is admitted before the first report, so GC knows of every gateway that serves."""
        if self._tokens is None:
            with contextlib.suppress(TimeoutError):
                await asyncio.wait_for(self._joined.wait(), CALL_SECONDS)
        if self._tokens is None:
            raise StowdError(UNAVAILABLE)
        return self._tokens.check(token)

    @contextlib.asynccontextmanager
    async def reporting(self) -> AsyncIterator[None]:
        async with background(self._keep_reporting()):
            yield
        if self._joined.is_set():
            with contextlib.suppress(StowdError, TimeoutError):
                await asyncio.wait_for(self._report(leaving=True), LEAVING_SECONDS)

    async def _keep_reporting(self) -> None:
        while True:
            try:
                await self._report()
            except StowdError as error:
                log.warning("The heartbeat failed: %s", error.message)
                self.trouble = UNAVAILABLE.message
            else:
                if self._covered_round != self._round:
                    continue
            await asyncio.sleep(HEARTBEAT_SECONDS)

    async def _report(self, *, leaving: bool = False) -> None:
        activity, now = self.activity, time.monotonic()
        report = pb.Report(node=self._node, gateway=self._name, round=self._round, leaving=leaving)
        if now >= self._volumes_due:
            report.volumes.extend(await self._watch.look())
        new_round = self._covered_round != self._round
        if new_round:
            await activity.settle()
        activity.describe(report)
        suspects = set(self._volumes.suspects)
        report.suspects = b"".join(suspects)
        downloads: dict[bytes, float] = {}
        crowded = len(activity.downloads) > MAX_UNREPORTED_DOWNLOADS // 4
        if new_round or leaving or crowded or now >= self._downloads_due:
            downloads, activity.downloads = activity.downloads, {}
            now = time.monotonic()
            report.downloads = b"".join(downloads)
            report.download_ages.extend([now - moment for moment in downloads.values()])
            self._downloads_due = now + DOWNLOAD_REPORT_SECONDS
        try:
            view = await self._api.call(self._api.cluster.Heartbeat, report)
        except BaseException:
            activity.downloads = downloads | activity.downloads
            raise
        self._volumes.suspects -= suspects
        self._covered_round = report.round
        if report.volumes:
            self._volumes_due = now + VOLUME_REPORT_SECONDS
        if not leaving:
            self._learn(view)

    def _learn(self, view: pb.ClusterView) -> None:
        self._round, view.round = view.round, 0
        if view != self._view:
            self._view = view
            self._tokens = TokenChecker(view.token_public_key, view.epoch)
            self._volumes.update(view.cluster_id, view.volumes)
            self._volumes_due = 0
        self._joined.set()
        self.trouble = ""
