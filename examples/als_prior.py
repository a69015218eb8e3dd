"""An `implicit` ALS model as the prior of any agent. It needs `pip install implicit`.

Run this file, or: mtamcr train cochpl --dataset demo --set prior=examples.als_prior:ALSPrior --out runs/als
"""

import numpy as np
from implicit.cpu.als import AlternatingLeastSquares
from scipy.sparse import csr_matrix
from threadpoolctl import threadpool_limits

from cochpl_agent import Planner
from mtamcr_env import Dataset, evaluate, load_dataset


class ALSPrior:
    fitted_splits = ("history",)

    def __init__(self, dataset: Dataset) -> None:
        with threadpool_limits(1, "blas"):
            model = AlternatingLeastSquares(factors=16, regularization=10, alpha=5, random_state=0)
            model.fit(csr_matrix(dataset.history), show_progress=False)
        self.item_vectors = model.item_factors  # graph agents read these too
        self.user_vectors = np.vstack([model.user_factors, model.user_factors.mean(axis=0)])  # user -1 is anonymous

    def compute_logits(self, users: np.ndarray, items: np.ndarray) -> np.ndarray:
        preference = np.einsum("ij,ij->i", self.user_vectors[users], self.item_vectors[items])
        return np.log(preference.clip(min=0) + 0.02)  # ALS estimates a preference from 0 to 1, not a logit


if __name__ == "__main__":
    demo = load_dataset("demo")
    planner = Planner(demo, prior=ALSPrior(demo))
    planner.fit()
    print(evaluate(planner, demo, split="valid"))
