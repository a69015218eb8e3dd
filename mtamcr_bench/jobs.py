"""One training, described in plain values: what a run records and what a benchmark cell repeats."""

import inspect
import json
from collections.abc import Mapping
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any, ClassVar

from pydantic import ConfigDict

from cochpl_agent.base import TrainableAgent, Training
from mtamcr_bench.documents import convert_to_json
from mtamcr_bench.registry import create_settings, is_own_class, resolve_agent_class
from mtamcr_env.data.dataset import Dataset
from mtamcr_env.data.loading import BUILT_IN
from mtamcr_env.errors import MtamcrError
from mtamcr_env.evaluation import evaluate
from mtamcr_env.extras import import_user_class, report_missing_extra
from mtamcr_env.metrics import Results
from mtamcr_env.rules.settings import ANY_NUMBER, Rules
from mtamcr_env.users import is_import_path, resolve_user


def resolve_dataset_location(dataset: str) -> str:
    """A built-in dataset's name, or the absolute path of an imported one."""
    return dataset if dataset in BUILT_IN else str(Path(dataset).expanduser().resolve())


@dataclass(frozen=True)
class Job:
    """The parameters of one training and its evaluation.

    Attributes:
        agent: A built-in agent's name, or `module:Class`.
        dataset: A built-in dataset's name, or the directory of an import.
        seed: The seed of the agent.
        episodes: The number of training conversations.
        preset: A named group of the agent's settings.
        settings: Settings of the agent, which override those of `preset`.
        max_attributes, max_items, max_turns, prune_rejected: As in `Rules`.
        simulated_user: The user in training and in evaluation: a built-in name, or `module:Class`.
        anonymous: Whether evaluation hides every user's id from the agent (cold start).
    """

    __pydantic_config__: ClassVar[ConfigDict] = ConfigDict(extra="forbid")

    agent: str
    dataset: str = "demo"
    seed: int = 0
    episodes: int = 10_000
    preset: str = "default"
    settings: dict[str, Any] = field(default_factory=dict)
    max_attributes: int = 3
    max_items: int = 10
    max_turns: int = 15
    prune_rejected: bool = True
    simulated_user: str = "truthful"
    anonymous: bool = False

    @property
    def own_classes(self) -> dict[str, str]:
        """The `module:Class` names that doing this job imports, by role: `agent`, `prior` or `simulated_user`."""
        names = {"agent": self.agent, "prior": str(self.settings.get("prior"))}
        if isinstance(self.simulated_user, str) and is_import_path(self.simulated_user):
            names["simulated_user"] = self.simulated_user
        return {role: name for role, name in names.items() if is_own_class(name)}

    @property
    def rules(self) -> Rules:
        if name := self.own_classes.get("simulated_user"):
            import_user_class(name, "simulated user")  # also from the working directory
        allowed_errors = ANY_NUMBER if resolve_user(self.simulated_user).errs else 0
        return Rules(self.max_attributes, self.max_items, self.max_turns, self.prune_rejected, allowed_errors)

    def create_settings(self) -> Any:
        """The agent's typed settings, or `None` if it is not a `TrainableAgent`."""
        if issubclass(resolve_agent_class(self.agent), TrainableAgent):
            return create_settings(self.agent, self.settings, self.preset)
        if self.settings or self.preset != "default":
            raise MtamcrError(f"{self.agent} takes no settings or preset, since it is not a TrainableAgent.")
        return None

    def resolve_settings(self) -> dict[str, Any]:
        """Every setting of the agent, as JSON types."""
        settings = self.create_settings()
        return {} if settings is None else json.loads(json.dumps(asdict(settings), default=str))

    def build(self, dataset: Dataset, device: str = "cpu") -> Any:
        """The agent before it is fitted. Any class but a `TrainableAgent` is built as `Class(dataset, rules)`."""
        agent_class = resolve_agent_class(self.agent)
        settings = self.create_settings()
        if settings is None:
            self.check_fit_signature()
            seed = {"seed": self.seed} if "seed" in inspect.signature(agent_class).parameters else {}
            return agent_class(dataset.without_test(), self.rules, **seed)
        if device != "cpu":
            with report_missing_extra():
                from cochpl_agent.tensors import resolve_device
            device = resolve_device(device)
        return agent_class(dataset, self.rules, settings, self.seed, device)

    def check_fit_signature(self) -> None:
        """Raise `MtamcrError` if the agent's class has a `fit` that cannot be called as `fit(training)`."""
        fit = inspect.getattr_static(resolve_agent_class(self.agent), "fit", None)
        if inspect.isfunction(fit):
            try:
                inspect.signature(fit).bind("self", "training")
            except TypeError:
                raise self._make_fit_error(f"its signature is fit{inspect.signature(fit)}") from None

    def _make_fit_error(self, cause: str) -> MtamcrError:
        return MtamcrError(
            f"Cannot fit {self.agent}: {cause}. Define it as fit(self, training), which receives a "
            "cochpl_agent.Training; the dataset is passed to the constructor."
        )

    def fit(self, agent: Any, **training_options: Any) -> dict[str, Any]:
        """Call `agent.fit`, if it has one, and return its facts as JSON types. `training_options` go to `Training`."""
        training = Training(self.episodes, self.simulated_user, **training_options)
        if not callable(getattr(agent, "fit", None)):
            return {}
        try:
            facts = agent.fit(training)
        except AttributeError as error:
            if error.obj is training:
                raise self._make_fit_error(f"its fit reads the attribute {error.name!r} of its argument") from error
            raise
        return convert_to_json(facts) if isinstance(facts, Mapping) else {}

    def evaluate(self, agent: Any, dataset: Dataset, **options: Any) -> Results:
        """Score `agent` under this job's rules and simulated user. `options` go to `mtamcr_env.evaluate`."""
        options = {"anonymous": self.anonymous} | options
        return evaluate(agent, dataset, rules=self.rules, simulated_user=self.simulated_user, **options)
