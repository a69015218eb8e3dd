"""The cached, calibrated vectors of the `transe` and `fm` priors."""

from cochpl_agent.priors.cache import Pretrained, load_or_pretrain
from cochpl_agent.priors.calibration import calibrate_vectors
from cochpl_agent.priors.fm import train_fm
from cochpl_agent.priors.settings import PriorSettings
from cochpl_agent.priors.transe import train_transe
from mtamcr_env.data.dataset import Dataset

TRAINERS = {"transe": train_transe, "fm": train_fm}


def pretrain_embeddings(name: str, dataset: Dataset, settings: PriorSettings, seed: int, progress: bool) -> Pretrained:
    """The arrays of the `Embeddings` of the prior `name`, from the cache if they are there."""

    def pretrain() -> Pretrained:
        vectors = TRAINERS[name](dataset, settings, seed, progress)
        return Pretrained(calibrate_vectors(dataset, vectors, settings.calibrate).get_arrays(), {}, [])

    values = [value for setting, value in vars(settings).items() if setting.startswith(f"{name}_")]
    recipe = [value if isinstance(value, str) else float(value) for value in values]  # 1 and 1.0 share an entry
    return load_or_pretrain(name, dataset, [seed, settings.dimensions, settings.calibrate, *recipe], pretrain)
