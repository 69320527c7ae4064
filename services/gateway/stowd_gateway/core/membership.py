"""The gateway's heartbeat, through which it learns its volumes and how to check tokens."""

import asyncio
import logging

from stowd_common.errors import UNAVAILABLE, StowdError
from stowd_common.rpc import api_pb2 as pb
from stowd_common.rpc.token_pb2 import Claims
from stowd_common.tokens import TokenChecker
from stowd_gateway.core.api_client import ApiClient
from stowd_storage.volumes import Volumes

log = logging.getLogger(__name__)

HEARTBEAT_SECONDS = 1


class Membership:
    def __init__(self, api: ApiClient, node: str) -> None:
        self._api, self._node = api, node
        self._view = pb.ClusterView()
        self._tokens: TokenChecker | None = None
        self.volumes = Volumes()
        self.trouble = "waiting for the api"

    async def check_token(self, token: bytes) -> Claims:
        if self._tokens is None:
            await self._report()
        assert self._tokens is not None
        return self._tokens.check(token)

    async def keep_reporting(self) -> None:
        while True:
            try:
                await self._report()
            except StowdError as error:
                log.warning("The heartbeat failed: %s", error.message)
                self.trouble = UNAVAILABLE.message
            await asyncio.sleep(HEARTBEAT_SECONDS)

    async def _report(self) -> None:
        view = await self._api.call(self._api.cluster.Heartbeat, pb.Report(node=self._node))
        if view != self._view:
            self._view = view
            self._tokens = TokenChecker(view.token_public_key, view.epoch)
            self.volumes.update(view.cluster_id, view.volumes)
        self.trouble = "" if view.volumes else f"node {self._node} has no volume"
