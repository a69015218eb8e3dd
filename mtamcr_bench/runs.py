"""A run: the directory that a training fills, and that an agent is loaded from."""

import hashlib
import json
import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import Any

from filelock import FileLock, Timeout
from pydantic import BaseModel

from cochpl_agent.base import Training
from mtamcr_bench import migrations
from mtamcr_bench.documents import convert_to_json, read_validated
from mtamcr_bench.jobs import Job, resolve_dataset_location
from mtamcr_env import storage
from mtamcr_env.data.dataset import Dataset
from mtamcr_env.data.loading import BUILT_IN, DatasetLike, load_dataset
from mtamcr_env.errors import MtamcrError

FORMAT = 2
RECORD = "run.json"
WEIGHTS = "weights.npz"
METRICS = "metrics.jsonl"
CHECKPOINT = "checkpoint.npz"
MIGRATED_CHECKPOINT = "checkpoint-migrated.npz"
LOCK = ".lock"
REMEDY = "Restore the run from a copy, or train again into a new directory."

_CLASS_FLAGS = {"agent": "--agent {}", "prior": "--set prior={}", "simulated_user": "--agent {}"}

type ClassNames = str | Iterable[str] | None


class _RunDocument(BaseModel):
    format: int
    job: Job
    fingerprint: str
    facts: dict[str, Any] | None
    overrides: dict[str, Any] | None = None
    weights_sha256: str | None = None


def _hash_file(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def _can_store_weights(agent: object) -> bool:
    return all(callable(getattr(agent, name, None)) for name in ("weights", "load_weights"))


@dataclass(frozen=True)
class Run:
    """A stored training.

    Attributes:
        directory: Where its files are.
        job: What was trained, with every setting spelled out, so that later defaults do not change it.
        fingerprint: The fingerprint of the dataset.
        facts: What `fit` returned, and `seconds`. `None` until training has ended.
        overrides: The settings that the train command gave. `None` if the run was started in format 1.
        weights_sha256: The hash of the weights file. `None` in format 1, and if the agent has no weights.
        format: The format of the files on disk.
    """

    directory: Path
    job: Job
    fingerprint: str
    facts: dict[str, Any] | None = None
    overrides: dict[str, Any] | None = None
    weights_sha256: str | None = None
    format: int = FORMAT

    @classmethod
    def open(cls, directory: str | Path) -> Run:
        """Read the record of the run in `directory`. This imports nothing that the record names."""
        directory = Path(directory)
        if not (directory / RECORD).exists():
            raise MtamcrError(f"{directory} is not a run: it has no {RECORD}. `mtamcr train` makes one.")
        run = cls(directory, **dict(read_validated(directory / RECORD, _RunDocument, FORMAT, REMEDY)))
        if run.format > 1:
            return run
        with storage.report_corruption(directory / RECORD, REMEDY):
            settings = migrations.migrate_settings(run.job.agent, run.job.settings)
        return replace(run, job=replace(run.job, settings=settings))

    def save(self) -> None:
        content = {name: getattr(self, name) for name in ("fingerprint", "facts", "overrides", "weights_sha256")}
        storage.write_document(self.directory / RECORD, FORMAT, {"job": asdict(self.job)} | content)

    def dataset(self, moved: DatasetLike | None = None) -> Dataset:
        """The dataset that the run was trained on, from `moved` if it is no longer where it was."""
        if moved is None and self.job.dataset not in BUILT_IN and not Path(self.job.dataset).exists():
            raise MtamcrError(
                f"The dataset of {self.directory} no longer exists at {self.job.dataset}. Name it with --dataset."
            )
        dataset = load_dataset(moved or self.job.dataset)
        if dataset.fingerprint != self.fingerprint:
            raise MtamcrError(
                f"{self.directory} was trained on other data than {moved or self.job.dataset} now holds. "
                "Name the original with --dataset, or train again."
            )
        return dataset

    def list_class_flags(self) -> list[str]:
        """The command-line arguments that allow importing the classes that this run names."""
        return [part.format(name) for role, name in self.job.own_classes.items() for part in _CLASS_FLAGS[role].split()]

    def check_classes_allowed(self, own_class: ClassNames) -> None:
        """Raise `MtamcrError` unless `own_class` names each `module:Class` that the run names."""
        allowed = {own_class} if isinstance(own_class, str) else set(own_class or ())
        for role, name in self.job.own_classes.items():
            if not allowed & {name, f"{role}={name}"}:
                raise MtamcrError(
                    f"{self.directory} needs the class {name!r} as its {role.replace('_', ' ')}, and a run cannot make "
                    f"mtamcr import code. If you trust that class, add {_CLASS_FLAGS[role].format(name)} "
                    "(in Python, own_class=)."
                )
        prior = f"prior={self.job.settings.get('prior')}"
        if others := [name for name in allowed if name.startswith("prior=") and name != prior]:
            raise MtamcrError(f"{self.directory} was trained with {prior}, not {others[0]}. Train a new run with it.")

    def agent(self, dataset: Dataset, device: str = "cpu", own_class: ClassNames = None) -> Any:
        """Load the trained agent. `own_class` must name each `module:Class` that the run names."""
        self.check_classes_allowed(own_class)
        if self.facts is None:
            raise MtamcrError(f"{self.directory} has not finished training. Repeat its train command with --resume.")
        agent = self._get_stored_job().build(dataset, device)
        self._load_weights(agent)
        return agent

    def _get_stored_job(self) -> Job:
        """The job without its preset, which may since have gained values for settings that the run lacks."""
        return replace(self.job, preset="default")

    def _load_weights(self, agent: Any) -> None:
        path = self.directory / WEIGHTS
        if not _can_store_weights(agent):
            if hasattr(agent, "fit") or self.weights_sha256:
                raise MtamcrError(
                    f"{self.job.agent} has no weights() and load_weights(), so {self.directory} cannot restore what "
                    "its fit learns. Add both methods, and train again."
                )
            return
        if self.format == 1 and not hasattr(agent, "fit") and not path.exists():
            return  # format 1 stored weights only for a TrainableAgent
        with storage.report_corruption(path, REMEDY):
            if self.weights_sha256 not in (None, _hash_file(path)):
                raise ValueError(f"its SHA-256 differs from the one in {RECORD}, so this run did not write it")
            weights = storage.read_arrays(path, REMEDY)
            agent.load_weights(migrations.migrate_weights(self.job.agent, weights) if self.format == 1 else weights)

    def curves(self) -> list[dict[str, Any]]:
        """The points that training logged."""
        path = self.directory / METRICS
        with storage.report_corruption(path, REMEDY):
            return [json.loads(line) for line in path.read_text().splitlines()] if path.exists() else []


def load_agent(
    run: str | Path, *, dataset: DatasetLike | None = None, device: str = "cpu", own_class: ClassNames = None
) -> Any:
    """Load the trained agent of a run.

    Args:
        run: The directory of the run.
        dataset: Where an imported dataset has moved to.
        device: `cpu`, `cuda` or `auto`.
        own_class: The `module:Class` name, or a list of them, that the run may import as its agent, prior or
            simulated user.
    """
    stored = Run.open(run)
    return stored.agent(stored.dataset(dataset), device, own_class)


def _is_unused(directory: Path) -> bool:
    if not directory.is_dir():
        return not directory.exists()
    return all(path.name == LOCK for path in storage.list_entries(directory))


def _open_to_resume(directory: Path, job: Job) -> Run:
    """The run in `directory`, if `job` repeats its train command. Stored settings stand in for changed defaults."""
    stored = Run.open(directory)
    stored.dataset(job.dataset)
    stored_values = vars(stored.job) | {"dataset": job.dataset, "settings": job.settings}
    differences = {name: stored_values[name] for name, value in vars(job).items() if value != stored_values[name]}
    # A format-1 command gives settings by the names and values from before their migration.
    unmigrated = read_validated(directory / RECORD, _RunDocument, FORMAT, REMEDY).job.settings
    overrides = stored.overrides or {}
    for name, value in convert_to_json(job.settings).items():
        if not any(name in known and known[name] == value for known in (stored.job.settings, unmigrated, overrides)):
            differences[name] = stored.job.settings.get(name)
    if omitted := overrides.keys() - job.settings.keys():
        defaults = replace(job, settings={}).resolve_settings()
        differences |= {name: overrides[name] for name in omitted if overrides[name] != defaults.get(name)}
    if "prior" in stored.job.own_classes and "prior" not in job.settings:
        prior = stored.job.settings["prior"]
        if prior != replace(job, settings={}).resolve_settings().get("prior"):
            differences["prior"] = prior
    if differences:
        listed = ", ".join(f"{name} was {value!r}" for name, value in list(differences.items())[:4])
        raise MtamcrError(f"{directory} was started with other settings: {listed}. Repeat those.")
    overrides = convert_to_json(job.settings) if stored.overrides is None else overrides
    return replace(stored, job=replace(stored.job, dataset=job.dataset), overrides=overrides)


def _migrate_unfinished(run: Run) -> Run:
    """Convert an unfinished run to `FORMAT`. Writing the record is the commit point, so a crash loses nothing."""
    checkpoint = run.directory / CHECKPOINT
    migrated = run.directory / MIGRATED_CHECKPOINT
    if run.format == 1:
        migrated.unlink(missing_ok=True)
        if checkpoint.exists():
            with storage.report_corruption(checkpoint, REMEDY):
                arrays = migrations.migrate_checkpoint(run.job.agent, storage.read_arrays(checkpoint, REMEDY))
            storage.write_arrays(migrated, arrays)
        settings = run._get_stored_job().resolve_settings()
        run = replace(run, job=replace(run.job, settings=settings), format=FORMAT)
        run.save()
    if migrated.exists():
        migrated.replace(checkpoint)
    return run


@contextmanager
def _lock_directory(directory: Path) -> Iterator[None]:
    directory.resolve().mkdir(parents=True, exist_ok=True)
    lock = FileLock(directory / LOCK, blocking=False)
    try:
        lock.acquire()
    except Timeout:
        raise MtamcrError(f"Another process is training {directory}. Wait for it, or stop it.") from None
    try:
        yield
    finally:
        lock.release()


def train(
    job: Job,
    out: str | Path,
    *,
    resume: bool = False,
    device: str = "auto",
    progress: bool = False,
    watch: Callable[[dict[str, Any]], None] = lambda point: None,
) -> Run:
    """Do `job`, pretraining included, and store it as a run.

    Args:
        job: What to train.
        out: The directory of the run: absent or empty, unless `resume` is set.
        resume: Continue the run in `out`, which must have been started with the same `job`.
        device: `cpu`, `cuda` or `auto`.
        progress: Show a progress bar.
        watch: Called with each point that the agent logs.
    """
    Training(job.episodes)  # validates the count before anything is downloaded
    directory = Path(out)
    dataset = load_dataset(job.dataset)
    job = replace(job, dataset=resolve_dataset_location(job.dataset))

    def prepare_run() -> Run:
        if _is_unused(directory):
            resolved = replace(job, settings=job.resolve_settings())
            return Run(directory, resolved, dataset.fingerprint, overrides=convert_to_json(job.settings))
        if not resume:
            raise MtamcrError(f"{directory} already exists. Choose another --out, or continue it with --resume.")
        return _open_to_resume(directory, job)

    run = prepare_run()
    agent = run._get_stored_job().build(dataset, device)
    if hasattr(agent, "fit") and not _can_store_weights(agent):
        raise MtamcrError(
            f"{job.agent} has fit() but not weights() and load_weights(), so a run would lose what it learns. "
            "Add both methods, or use `mtamcr benchmark`, which stores no weights."
        )
    if run.facts is not None:
        run._load_weights(agent)
        return run
    with _lock_directory(directory):
        if prepare_run() != run:
            raise MtamcrError(f"Another process has changed {directory}. Repeat the command with --resume.")
        for partial_file in directory.glob(".*.partial"):
            partial_file.unlink()
        run = _migrate_unfinished(run)
        run.save()
        return _fit_and_store(run, agent, progress, watch)


def _fit_and_store(run: Run, agent: Any, progress: bool, watch: Callable[[dict[str, Any]], None]) -> Run:
    metrics_path = run.directory / METRICS
    lines: list[str] = []

    def log_point(point: dict[str, Any]) -> None:
        point = convert_to_json(point)
        lines.append(json.dumps(point) + "\n")
        with storage.open_atomic(metrics_path) as file:
            file.write("".join(lines).encode())
        watch(point)

    start_time = time.perf_counter()
    facts = run.job.fit(agent, progress=progress, log=log_point, checkpoint=run.directory / CHECKPOINT)
    if _can_store_weights(agent):
        storage.write_arrays(run.directory / WEIGHTS, agent.weights())
        run = replace(run, weights_sha256=_hash_file(run.directory / WEIGHTS))
    run = replace(run, facts={"seconds": time.perf_counter() - start_time} | facts)
    run.save()
    (run.directory / CHECKPOINT).unlink(missing_ok=True)
    return run
