"""Names that wait together are resolved by one message and one statement."""

import asyncio

from stowd_common.rpc import api_pb2 as pb
from stowd_gateway.core.activity import Activity
from stowd_gateway.core.admission import Ticket
from stowd_gateway.core.api_client import ApiClient
from stowd_gateway.core.batching import Batcher, settle

MAX_LOOKUPS = 512

_Lookup = tuple[asyncio.Future[pb.Entry], bytes, bytes]


class Resolver:
    def __init__(self, api: ApiClient, activity: Activity) -> None:
        self._api, self._activity = api, activity
        self._new_future = asyncio.get_running_loop().create_future
        self._batcher = Batcher[_Lookup](self._run, MAX_LOOKUPS)

    def resolve(self, ticket: Ticket, name: bytes) -> asyncio.Future[pb.Entry]:
        # A lookup never joins one in flight, which may have begun before the last write was acknowledged.
        future = self._new_future()
        self._batcher.add(0, (future, ticket.token, name))
        return future

    async def _run(self, lookups: list[_Lookup]) -> None:
        futures, tokens, names = zip(*lookups, strict=True)
        with self._activity.looking_up():
            reply = await self._api.resolves.ask(pb.Lookups(tokens=tokens, names=names))
            for future, entry in zip(futures, reply.entries, strict=True):
                settle(future, entry.error, entry)
