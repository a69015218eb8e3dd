"""The catalogue versions of a served directory.

An update never changes the run that it starts from. It adds a version, and then replaces the manifest:

    RUN/service/current.json               the manifest: the served version, and where its data came from
    RUN/service/versions/VERSION/dataset   a copy of the dataset
    RUN/service/versions/VERSION/run       the run's job, trained on that copy
    RUN/service/conversations.sqlite       the default database
"""

import hashlib
import logging
import os
import shutil
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from filelock import FileLock
from pydantic import BaseModel

from mtamcr_bench.chat.views import Host
from mtamcr_bench.jobs import Job
from mtamcr_bench.runs import RECORD, Run, train
from mtamcr_env import storage
from mtamcr_env.data.dataset import Dataset
from mtamcr_env.data.directory import save_dataset
from mtamcr_env.data.loading import BUILT_IN, load_dataset
from mtamcr_env.errors import MtamcrError
from mtamcr_env.text.terminal import print_sanitized

FORMAT = 1
SERVICE_DIRECTORY = "service"
KEPT_VERSIONS = 3
COMPLETE = "complete"  # marks a version whose training has ended; its time orders the versions
LOGGER = logging.getLogger("mtamcr.service")
REMEDY = "Restore it from a copy, or delete it and run the import again."


class Manifest(BaseModel):
    """The data of `version` came from the directory `dataset`, or from `import_dataset(**import_options)`."""

    version: str
    dataset: str | None = None
    dataset_hash: str | None = None
    import_options: dict[str, Any] | None = None


def hash_dataset_directory(directory: Path) -> str:
    """Unlike a fingerprint, this covers names, prices and stock."""
    digest = hashlib.sha256()
    for path in sorted(directory.glob("[!.]*.*")):
        with path.open("rb") as file:
            digest.update(hashlib.file_digest(file, "sha256").digest())
    return digest.hexdigest()[:12]


@dataclass(frozen=True)
class Deployment:
    """A run, or the output directory of `mtamcr serve`. It is picklable, for worker processes.

    Attributes:
        moved_dataset: Where the run's dataset is now, if it has moved.
        own_class: The `module:Class` names that the run may import.
        by_type, embeddings: As for `Host`.
    """

    directory: Path
    moved_dataset: str | None = None
    device: str = "cpu"
    own_class: Any = None
    by_type: bool | None = None
    embeddings: bool = False

    @property
    def service_directory(self) -> Path:
        return self.directory / SERVICE_DIRECTORY

    def read_manifest(self) -> Manifest | None:
        """None until the first update."""
        path = self.service_directory / "current.json"
        if not path.exists():
            return None
        with storage.report_corruption(path, REMEDY):
            return Manifest(**storage.read_document(path, FORMAT, REMEDY))

    def resolve_database_url(self) -> str:
        """The default SQLite database: in the directory or, if that is read-only, in the cache."""
        from sqlalchemy import URL  # the terminal chat works without the `web` extra

        directory = self.service_directory.resolve()
        if not os.access(directory if directory.exists() else self.directory, os.W_OK):
            directory = storage.get_cache_home() / "services" / hashlib.sha256(bytes(directory)).hexdigest()[:16]
            LOGGER.warning("%s is read-only, so conversations are stored in %s.", self.directory, directory)
        directory.mkdir(parents=True, exist_ok=True)
        return URL.create("sqlite", database=str(directory / "conversations.sqlite")).render_as_string()

    def open_run(self, manifest: Manifest | None) -> Run:
        return Run.open(self._get_version_directory(manifest.version) / "run" if manifest else self.directory)

    def load_dataset(self, manifest: Manifest | None) -> Dataset:
        location = self._get_version_directory(manifest.version) / "dataset" if manifest else self.moved_dataset
        return self.open_run(manifest).dataset(location)

    def load_host(self) -> Host:
        """The published version or, if there is none, the run itself."""
        manifest = self.read_manifest()
        run = self.open_run(manifest)
        dataset = self.load_dataset(manifest)
        agent = run.agent(dataset, self.device, self.own_class)
        version = manifest.version if manifest else None
        return Host(agent, dataset, run.job.rules, by_type=self.by_type, embeddings=self.embeddings, version=version)

    def reload_host(self, current: Host) -> Host | None:
        """The published version, unless it is `current`."""
        manifest = self.read_manifest()
        return self.load_host() if manifest and manifest.version != current.version else None

    def follow_source_dataset(self) -> None:
        """Update if the run's dataset was imported again, since the run can then no longer be loaded."""
        manifest = self.read_manifest()
        source = manifest.dataset if manifest else self.open_run(None).job.dataset
        if self.moved_dataset or source is None or source in BUILT_IN or not Path(source).exists():
            return
        if manifest:
            has_changed = hash_dataset_directory(Path(source)) != manifest.dataset_hash
        else:
            has_changed = load_dataset(source).fingerprint != self.open_run(None).fingerprint
        if has_changed:
            print_sanitized(f"{source} has changed since training. Training a new version on it.")
            self.update_from_dataset(source)

    def update_from_dataset(self, location: str) -> Manifest:
        """Publish a version for the imported dataset in the directory `location`."""
        if location in BUILT_IN:
            raise MtamcrError(f"The built-in dataset {location!r} has no updates. Give --items or --dataset.")
        dataset = load_dataset(location)
        path = Path(location).expanduser().resolve()
        return self._publish(dataset, dataset=str(path), dataset_hash=hash_dataset_directory(path))

    def update_from_export(self, import_options: dict[str, Any]) -> Manifest:
        """Import with the keywords `import_options`, print the report, and publish a version for the result."""
        from mtamcr_env.importing import import_dataset  # pandas would slow every worker's start

        self._check_directory()
        options = dict(import_options)
        for name in options.keys() & {"items", "interactions"}:
            paths = options[name] if isinstance(options[name], list) else [options[name]]
            paths = [str(Path(path).expanduser().absolute()) for path in paths]
            options[name] = paths if len(paths) > 1 else paths[0]
        result = import_dataset(**options)
        print_sanitized(*str(result).splitlines())
        first_file = options["items"][0] if isinstance(options["items"], list) else options["items"]
        return self._publish(replace(result.dataset, name=Path(first_file).stem), import_options=options)

    def _get_version_directory(self, version: str) -> Path:
        return self.service_directory / "versions" / version

    def _check_directory(self) -> None:
        is_known = (self.directory / RECORD).exists() or (self.service_directory / "versions").exists()
        if not is_known and self.directory.exists() and storage.list_entries(self.directory):
            raise MtamcrError(f"{self.directory} holds something other than a finder or a run. Choose another --out.")

    def _select_job(self) -> Job:
        manifest = self.read_manifest()
        if manifest is None and not (self.directory / RECORD).exists():
            return Job("planner")
        run = self.open_run(manifest)
        run.check_classes_allowed(self.own_class)
        return run.job

    def _publish(self, imported: Dataset, **source: Any) -> Manifest:
        job = self._select_job()
        versions = self.service_directory / "versions"
        versions.mkdir(parents=True, exist_ok=True)
        with FileLock(self.service_directory / ".lock"):
            staging = self.service_directory / "staging"
            shutil.rmtree(staging, ignore_errors=True)
            save_dataset(imported, staging)
            manifest = Manifest(version=hash_dataset_directory(staging), **source)
            directory = self._get_version_directory(manifest.version)
            if not (directory / COMPLETE).exists():
                shutil.rmtree(directory, ignore_errors=True)
                directory.mkdir()
                location = staging.rename(directory / "dataset").resolve()
                train(replace(job, dataset=str(location)), directory / "run", device=self.device, progress=True)
            shutil.rmtree(staging, ignore_errors=True)
            (directory / COMPLETE).touch()
            storage.write_document(self.service_directory / "current.json", FORMAT, manifest.model_dump())
            markers = sorted(versions.glob(f"*/{COMPLETE}"), key=lambda path: path.stat().st_mtime)
            for outdated in {marker.parent for marker in markers[:-KEPT_VERSIONS]} - {directory}:
                shutil.rmtree(outdated)
        return manifest
