"""Answering gateways' heartbeats."""

from stowd_api.cluster import Cluster
from stowd_catalog.database import Database, as_json
from stowd_catalog.volumes import node_volumes
from stowd_common.rpc import api_pb2 as pb


class Membership:
    def __init__(self, database: Database, cluster: Cluster) -> None:
        self._database, self._cluster = database, cluster

    async def Heartbeat(self, report: pb.Report) -> pb.ClusterView:
        if report.downloads:
            ages = ",".join([f"{age:.3f}" for age in report.download_ages])
            await self._database.rows("record_downloads", blobs=report.downloads, ages=ages)
        if report.leaving:
            await self._database.rows("gateway_leaves", name=report.gateway)
            return pb.ClusterView()
        fields = pb.VolumeState.DESCRIPTOR.fields_by_name
        (current_round,) = await self._database.one(
            "gateway_report",
            name=report.gateway,
            round=report.round,
            pins=report.pins,
            writing=report.writing,
            reservations=report.reservations,
            suspects=report.suspects,
            volumes=as_json([{field: getattr(state, field) for field in fields} for state in report.volumes]),
        )
        # Read after the round, so that a gateway that has heard of a round also knows the volumes as of then.
        volumes = await node_volumes(self._database, report.node)
        return pb.ClusterView(
            cluster_id=self._cluster.id,
            epoch=self._cluster.epoch,
            token_public_key=self._cluster.token_public_key,
            volumes=volumes,
            round=current_round,
        )
