"""The RQ worker. It hands each activation to a thread, and runs no other callable."""

import logging
import time
from collections.abc import Callable
from typing import Any

from rq import Queue, SimpleWorker
from rq.job import Job
from rq.serializers import JSONSerializer

from cellblock.fleet.connection import ACTIVATE, Connection, queue_name

log = logging.getLogger(__name__)


class Worker(SimpleWorker):
    """Leases do the work of RQ's registries and heartbeats, which are too slow to see a crash."""

    activate: Callable[[str, int], None]

    def execute_job(self, job: Job, queue: Queue) -> None:
        match job.func_name, job.args:
            case (name, [str(id), int(epoch)]) if name == ACTIVATE:
                self.activate(id, epoch)
            case _:
                log.error("dropped an RQ job that is not an activation")
        with self.connection.pipeline(transaction=False) as pipeline:
            pipeline.lrem(queue.intermediate_queue_key, 1, job.id)
            pipeline.delete(job.key)
            pipeline.execute()

    @property
    def should_run_maintenance_tasks(self) -> bool:
        return False

    def _install_signal_handlers(self) -> None:
        """Only the main thread may."""

    def subscribe(self) -> None:
        """RQ's commands are for workers that fork."""

    def register_birth(self) -> None:
        """Nodes are listed in the fleet's own rows."""

    def register_death(self) -> None:
        pass

    def heartbeat(self, timeout: int | None = None, pipeline: Any = None) -> None:
        pass

    def set_state(self, state: str, pipeline: Any = None) -> None:
        pass


def deliver_forever(url: str, node: str, activate: Callable[[str, int], None]) -> None:
    while True:
        redis = Connection(url).redis
        queue = Queue(queue_name(node), redis, serializer=JSONSerializer)
        worker = Worker(
            [queue],
            connection=redis,
            serializer=JSONSerializer,
            prepare_for_work=False,
            worker_ttl=25,
        )
        worker.activate = activate
        worker.max_connection_wait_time = 1.0
        try:
            worker.work(logging_level="CRITICAL")
        except Exception as error:
            log.warning("the RQ worker stopped: %s", error)
        time.sleep(0.5)
