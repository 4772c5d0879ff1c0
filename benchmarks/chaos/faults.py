"""Fault injection. Each fault is a context manager that begins on entry and has ended after exit."""

import time
from contextlib import contextmanager

from tests.support.kafka.cluster import Cluster
from tests.support.service import Service
from tests.support.waiting import wait_until

SESSION_TIMEOUT_SECONDS = 6
MAX_WORKER_COUNT = 4


class FaultInjector:
    def __init__(self, cluster: Cluster, service: Service, rng):
        self._cluster, self._service, self._rng = cluster, service, rng
        self.workers = [service.start(), service.start()]

    def draw_schedule(self, fault_count):
        """Return ``fault_count`` faults in a seeded order, with every kind about equally frequent."""
        faults = [
            self.kill_worker,
            self.terminate_worker,
            self.freeze_worker,
            self.scale_up,
            self.scale_down,
            self.restart_broker,
            self.crash_all_brokers,
        ]
        return self._rng.sample((faults * fault_count)[:fault_count], fault_count)

    def _start_worker(self):
        self.workers.append(self._service.start())
        return self.workers[-1]

    def _pop_random_worker(self):
        worker = self.workers.pop(self._rng.randrange(len(self.workers)))
        worker.assert_running()
        return worker

    def _stop_random_worker(self):
        worker = self._pop_random_worker().wait_until_serving()
        assert worker.stop() == 0, f"a worker failed on SIGTERM:\n{worker.log}"

    def _wait_for_workers_to_connect(self):
        """Wait before an outage, because a worker that cannot reach a broker at startup exits by design."""
        wait_until(
            lambda: all("joining group" in worker.log for worker in self.workers), "workers to connect"
        )

    @contextmanager
    def kill_worker(self):
        self._pop_random_worker().kill()
        self._start_worker()
        yield

    @contextmanager
    def terminate_worker(self):
        self._stop_random_worker()
        self._start_worker()
        yield

    @contextmanager
    def freeze_worker(self):
        self._wait_for_workers_to_connect()
        worker = self._rng.choice(self.workers)
        worker.freeze()
        yield
        time.sleep(SESSION_TIMEOUT_SECONDS + self._rng.uniform(1, 6))
        worker.resume()

    @contextmanager
    def scale_up(self):
        if len(self.workers) == MAX_WORKER_COUNT:
            self._stop_random_worker()
        remaining_capacity = MAX_WORKER_COUNT - len(self.workers)
        for worker in [self._start_worker() for _ in range(self._rng.randint(1, remaining_capacity))]:
            worker.wait_until_ready()
        yield

    @contextmanager
    def scale_down(self):
        if len(self.workers) == 1:
            self._start_worker().wait_until_ready()
        for _ in range(self._rng.randint(1, len(self.workers) - 1)):
            self._stop_random_worker()
        yield

    @contextmanager
    def restart_broker(self):
        self._wait_for_workers_to_connect()
        self._rng.choice(self._cluster.brokers).stop(crash=self._rng.random() < 0.5)
        yield
        self._cluster.start()

    @contextmanager
    def crash_all_brokers(self):
        self._wait_for_workers_to_connect()
        self._cluster.stop(crash=True)
        yield
        time.sleep(self._rng.uniform(2, 2 * SESSION_TIMEOUT_SECONDS))
        self._cluster.start()
