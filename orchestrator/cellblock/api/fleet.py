"""The routes that are about the server and its fleet, and not about one job."""

from fastapi import APIRouter

from cellblock.api.service import Calling, Service
from cellblock.client.wire import Offer
from cellblock.fleet.records import Overview

router = APIRouter(tags=["fleet"])


@router.get("/policies")
def policies(caller: Calling) -> Offer:
    """Who the caller is, and the policies, models and hosts that it may choose among."""
    return caller.service.terms.offer(caller.owner)


@router.get("/fleet")
def fleet(caller: Calling) -> Overview:
    """The nodes, the queue and the warm pool. The counts cover every owner's jobs."""
    return overview(caller.service)


def overview(service: Service) -> Overview:
    running = service.backend.link.if_running()
    if running is None:
        return Overview(nodes={}, engines={}, jobs=0, queued=0, running=0, waiting=0)
    now = running.overview()
    # A pool's name holds a digest of the operator's keys.
    nodes = {id: node.model_copy(update={"pools": ()}) for id, node in now.nodes.items()}
    return now.model_copy(update={"nodes": nodes})
