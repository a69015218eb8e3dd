"""A product finder: questions by attribute type, free text and availability, on an agent's posterior."""

from mtamcr_env.finder.evaluation import ShopperResults, evaluate_finder
from mtamcr_env.finder.finder import Finder
from mtamcr_env.finder.session import Session
from mtamcr_env.finder.transcript import Transcript

__all__ = ["Finder", "Session", "ShopperResults", "Transcript", "evaluate_finder"]
