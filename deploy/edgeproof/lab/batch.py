"""Many jobs: different devices work at once, and each takes its own in turn."""

import logging
from collections import deque
from collections.abc import Iterable
from multiprocessing.connection import wait
from pathlib import Path

from edgeproof.lab import fleet, overview
from edgeproof.lab.history.store import History
from edgeproof.lab.jobs import Selection, find_jobs, passed_over
from edgeproof.lab.worker import Outcome, Worker
from edgeproof.pipeline.cache import ConversionCache
from edgeproof.pipeline.folder import replace_own, withdraw
from edgeproof.pipeline.plan import DEFAULT_OUT, Options, Plan
from edgeproof.report import html, junit
from edgeproof.report.failure import Failure
from edgeproof.report.storage import JUNIT

log = logging.getLogger(__name__)

OVERVIEW = "overview.html"


def run_all(
    selection: Selection,
    options: Options,
    cache: ConversionCache | None,
    history: History | None = None,
) -> dict[str, Outcome]:
    """Every job's outcome by its name. The folder above the jobs' gets a summary of all."""
    root = options.out or DEFAULT_OUT
    _summarize(root, None, None)
    plans, broken = find_jobs(selection, options)
    for line in passed_over(selection, [*plans, *broken]):
        log.warning("%s", line)
    for plan in plans:
        withdraw(plan.out, "the job was waiting for its turn")
    outcomes: dict[str, Outcome] = {}
    for job in broken:
        job.withdraw(root)
        outcomes[job.name] = Failure.of(job.error, debug=options.debug)
    outcomes |= _run_jobs(plans, cache, history)
    page = fleet.to_page(outcomes, {plan.name for plan in plans})
    _summarize(root, overview.junit(outcomes), page)
    return outcomes


def _summarize(root: Path, suites: bytes | None, page: bytes | None) -> None:
    replace_own(root / JUNIT, suites, junit.is_ours)
    replace_own(root / OVERVIEW, page, html.is_ours)


def _run_jobs(
    plans: Iterable[Plan], cache: ConversionCache | None, history: History | None
) -> dict[str, Outcome]:
    queues: dict[str, deque[Plan]] = {}
    for plan in plans:
        queues.setdefault(_device(plan), deque()).append(plan)
    outcomes: dict[str, Outcome] = {}
    working: dict[str, Worker] = {}
    try:
        while working or any(queues.values()):
            for device, queue in queues.items():
                if queue and device not in working:
                    working[device] = Worker(queue.popleft(), cache)
            ready = wait([worker.connection for worker in working.values()])
            for device, worker in list(working.items()):
                if worker.connection in ready and (outcome := worker.outcome()):
                    outcomes[worker.plan.name] = outcome
                    working.pop(device).close()
                    if history and not isinstance(outcome, Failure):
                        history.add(outcome)
    finally:
        for worker in working.values():
            worker.interrupt()
        for worker in working.values():
            worker.finish()
    return outcomes


def _device(plan: Plan) -> str:
    """Two profiles of one board are told apart here; the runners' lock makes them take turns."""
    on_device = plan.place == "device" and not plan.options.convert_only
    return plan.request.device.model_dump_json() if on_device else "host"
