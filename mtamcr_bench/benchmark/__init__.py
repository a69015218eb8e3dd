"""Grids of trainings: what a cell is, how it is measured and stored, and the workers that run it."""
