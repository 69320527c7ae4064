"""Answering gateways' heartbeats."""

from stowd_api.cluster import Cluster
from stowd_catalog.database import Database
from stowd_catalog.volumes import node_volumes
from stowd_common.rpc import api_pb2 as pb


class Membership:
    def __init__(self, database: Database, cluster: Cluster) -> None:
        self._database, self._cluster = database, cluster

    async def Heartbeat(self, report: pb.Report) -> pb.ClusterView:
        return pb.ClusterView(
            cluster_id=self._cluster.id,
            epoch=self._cluster.epoch,
            token_public_key=self._cluster.token_public_key,
            volumes=await node_volumes(self._database, report.node),
        )
