"""Cheap agents for the grid. Those that fail or block are controlled by flag files in the directory $TOY_DIRECTORY."""

import os
import signal
import time
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated

import numba
import numpy as np
from pydantic import Field
from threadpoolctl import threadpool_info

from cochpl_agent.base import TrainableAgent
from cochpl_agent.settings import Settings
from mtamcr_env.random_agent import RandomAgent


@dataclass(frozen=True)
class ToySettings(Settings):
    shift: Annotated[int, Field(ge=0, le=100)] = 0


def log_event(event):
    with (Path(os.environ["TOY_DIRECTORY"]) / "events").open("a") as file:
        file.write(f"{event} {os.getpid()}\n")


def has_flag(name):
    return (Path(os.environ["TOY_DIRECTORY"]) / name).exists()


class Toy(TrainableAgent):
    settings_type = ToySettings

    def fit(self, training):
        log_event(f"fit-{self.seed}")
        for episodes in (0, training.episodes):
            training.log({"episodes": episodes, "split": "valid", "at": np.float32(9.5), "loss": float("nan")})
        thread_counts = [numba.config.NUMBA_NUM_THREADS, *(pool["num_threads"] for pool in threadpool_info())]
        return {"updates": np.int64(7), "threads": max(thread_counts)}

    def act(self, conversations):
        return RandomAgent(self.seed + self.settings.shift).act(conversations)

    def predict(self, conversations):
        return self.act(conversations).choices % 100 / 100

    def weights(self):
        return {}

    def load_weights(self, weights):
        pass


class RaisingAgent(Toy):
    def fit(self, training):
        if not has_flag("fixed"):
            raise RuntimeError("simulated \x1b[31mfailure")
        return super().fit(training)


class CrashingAgent(Toy):
    def fit(self, training):
        if not has_flag("fixed"):
            os.kill(os.getpid(), signal.SIGKILL)
        return super().fit(training)


class BlockingAgent(Toy):
    def fit(self, training):
        log_event(f"waiting-{self.seed}")
        deadline = time.monotonic() + 180
        while not has_flag("go") and time.monotonic() < deadline:
            time.sleep(0.05)
        return super().fit(training)
