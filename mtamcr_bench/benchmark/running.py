"""Submit the unfinished cells of a plan to workers, and store each result as it arrives."""

import pickle
import sys
import time
from collections import defaultdict
from collections.abc import Callable, Iterable
from concurrent.futures import FIRST_COMPLETED, Future, wait
from dataclasses import dataclass, field, replace
from functools import cache
from pathlib import Path

from filelock import BaseFileLock, FileLock, Timeout
from tqdm import tqdm

from mtamcr_bench.benchmark.cells import CELLS, Cell, Record
from mtamcr_bench.benchmark.measuring import Failure, execute_cell
from mtamcr_bench.benchmark.planning import Plan, get_pretraining_key
from mtamcr_bench.benchmark.workers import Workers
from mtamcr_env.errors import MtamcrError
from mtamcr_env.text.terminal import sanitize_text

WORK_DIRECTORY = ".work"  # locks and tracebacks
POLL_SECONDS = 0.5


@dataclass
class Summary:
    run_count: int = 0
    finished_count: int = 0
    failures: dict[str, str] = field(default_factory=dict)  # the reason, by cell name


def open_finished(cell: Cell, directory: Path) -> Record | None:
    """The result of `cell` in `directory`, if any. Raises `MtamcrError` if its file holds another cell."""
    path = cell.get_path(directory)
    if not path.exists():
        return None
    record = Record.open(path)
    if record.cell == cell:
        return record
    stored = record.cell.settings
    changes = [
        f"{name} was {stored.get(name, 'absent')}, is {cell.settings.get(name, 'absent')}"
        for name in sorted(stored | cell.settings)
        if (name in stored, stored.get(name)) != (name in cell.settings, cell.settings.get(name))
    ]
    if record.cell.fingerprint != cell.fingerprint:
        cause = "from other data"
    else:
        cause = f"with other settings ({'; '.join(changes)})" if changes else "for another job or version"
    raise MtamcrError(f"{path} was made {cause}, and is left as it is. Delete it, or choose another --out.")


def find_stale_files(cells: Iterable[Cell], directory: Path) -> list[Path]:
    """The files in `directory` that hold one of `cells` at another version of the code."""
    paths_by_request = defaultdict(list)
    for path in sorted((directory / CELLS).glob("*.json")):
        request_name, _, suffix = path.stem.rpartition("_")
        paths_by_request[request_name if suffix.startswith("v") else path.stem].append(path)
    return [path for cell in cells for path in paths_by_request[cell.request_name] if path.stem != cell.name]


def _print_status(line: str) -> None:
    tqdm.write(sanitize_text(line), file=sys.stderr)


class Benchmark:
    """Runs a plan. A lock on each running cell lets several commands share a directory without repeating a cell."""

    def __init__(self, plan: Plan, directory: Path, device: str = "cpu") -> None:
        self.plan = plan
        self.directory = directory
        self.device = device
        self.summary = Summary()
        self.running: dict[Future[Record | Failure], tuple[Cell, BaseFileLock]] = {}
        self.pickle_dataset = cache(lambda location: pickle.dumps(plan.datasets[location]))

    def run(self, create_workers: Callable[[int], Workers]) -> Summary:
        """`create_workers` receives the number of pending cells, and is called only if there are any."""
        pending = [cell for cell in self.plan.cells if self._needs_run(cell)]
        if not pending:
            return self.summary
        (self.directory.resolve() / WORK_DIRECTORY).mkdir(parents=True, exist_ok=True)
        (self.directory / WORK_DIRECTORY / ".gitignore").write_text("*\n")
        workers = create_workers(len(pending))
        try:
            _print_status(f"Running {len(pending):,} of {len(self.plan.cells):,} cells.")
            self._run_pending(pending, workers)
        finally:
            workers.close()
            for _, lock in self.running.values():
                lock.release()
        return self.summary

    def _run_pending(self, pending: list[Cell], workers: Workers) -> None:
        total = len(pending)
        last_notice = ""
        with tqdm(total=total, unit="cell", smoothing=0, leave=False, disable=None) as progress_bar:
            while pending or self.running:
                capacity = workers.get_capacity()
                self._submit_cells(pending, workers, capacity)
                notice = ""
                if not capacity:
                    notice = "Waiting for a worker to join the cluster."
                elif pending and not self.running:
                    notice = "Waiting for cells that another command is running."
                if notice not in ("", last_notice):
                    _print_status(notice)
                last_notice = notice
                if pending and not self.running:
                    time.sleep(POLL_SECONDS)
                wait(self.running, POLL_SECONDS, FIRST_COMPLETED)
                for future in [future for future in self.running if future.done()]:
                    self._store_outcome(future, workers)
                progress_bar.n = total - len(pending) - len(self.running)
                progress_bar.set_postfix(running=len(self.running), failed=len(self.summary.failures))

    def _needs_run(self, cell: Cell) -> bool:
        try:
            record = open_finished(cell, self.directory)
        except MtamcrError as error:
            self._record_failure(cell.name, str(error))
            return False
        if record is None:
            return True
        if cell.label not in (None, record.cell.label):
            replace(record, cell=cell).save(self.directory)
        self.summary.finished_count += 1
        return False

    def _submit_cells(self, pending: list[Cell], workers: Workers, capacity: int) -> None:
        locked_elsewhere: set[str] = set()
        while len(self.running) < capacity:
            # Two workers that began on the same dataset and seed would both pretrain, or one would wait.
            pretraining = {get_pretraining_key(cell) for cell, _ in self.running.values()}
            available = [cell for cell in pending if not locked_elsewhere or cell.name not in locked_elsewhere]
            if not available:
                return
            cell = next((cell for cell in available if get_pretraining_key(cell) not in pretraining), available[0])
            lock = FileLock(self.directory / WORK_DIRECTORY / f"{cell.name}.lock", blocking=False)
            try:
                lock.acquire()
            except Timeout:
                locked_elsewhere.add(cell.name)
                continue
            pending.remove(cell)
            if self._needs_run(cell):
                future = workers.submit(execute_cell, cell, self.pickle_dataset(cell.job.dataset), self.device)
                self.running[future] = cell, lock
            else:
                lock.release()

    def _store_outcome(self, future: Future[Record | Failure], workers: Workers) -> None:
        name = self.running[future][0].name
        try:
            outcome = future.result()
        except Exception as error:
            outcome = Failure(workers.describe_error(error) or f"{type(error).__name__}: {error}")
        log_path = self.directory / WORK_DIRECTORY / f"{name}.log"
        log_path.unlink(missing_ok=True)
        if isinstance(outcome, Failure):
            if outcome.traceback:
                log_path.write_text("\n".join(map(sanitize_text, outcome.traceback.split("\n"))), encoding="utf-8")
            self._record_failure(name, outcome.reason + (f" (traceback: {log_path})" if outcome.traceback else ""))
        else:
            outcome.save(self.directory)
            self.summary.run_count += 1
            results = outcome.results
            metrics = f"SR {results.sr:.3f}, AT {results.at:.2f}, hDCG {results.hdcg:.3f}"
            _print_status(f"{name}: {metrics}; {outcome.cost['training_seconds']:.0f} s")
        self.running.pop(future)[1].release()

    def _record_failure(self, name: str, reason: str) -> None:
        self.summary.failures[name] = reason
        _print_status(f"{name} FAILED. {reason}")
