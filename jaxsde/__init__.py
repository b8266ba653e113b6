"""Stochastic differential equations on JAX."""

from jaxsde.density.edges import EdgeWarning
from jaxsde.density.fokker_planck import FokkerPlanck, fokker_planck
from jaxsde.density.grid import Grid
from jaxsde.density.resolution import CoarseGridError
from jaxsde.ensemble.recorders.histogram import Histogram
from jaxsde.ensemble.recorders.moments import Expectation, Moments
from jaxsde.ensemble.recorders.paths import Final, Paths
from jaxsde.ensemble.recorders.protocol import Record, Recorder, Statistic
from jaxsde.ensemble.report import FailedPathsWarning
from jaxsde.ensemble.run import Run
from jaxsde.ensemble.simulate import simulate
from jaxsde.fitting.fit import fit
from jaxsde.fitting.log_likelihood import log_likelihood
from jaxsde.fitting.result import Fit
from jaxsde.fitting.verdict import FitWarning
from jaxsde.model import catalog
from jaxsde.model.per_path import PerPath
from jaxsde.model.sde import SDE
from jaxsde.moments.accumulator import KramersMoyal
from jaxsde.moments.checks import ExtrapolationWarning
from jaxsde.moments.estimator import kramers_moyal

__version__ = "0.1.0"

__all__ = [
    "SDE",
    "CoarseGridError",
    "EdgeWarning",
    "Expectation",
    "ExtrapolationWarning",
    "FailedPathsWarning",
    "Final",
    "Fit",
    "FitWarning",
    "FokkerPlanck",
    "Grid",
    "Histogram",
    "KramersMoyal",
    "Moments",
    "Paths",
    "PerPath",
    "Record",
    "Recorder",
    "Run",
    "Statistic",
    "catalog",
    "fit",
    "fokker_planck",
    "kramers_moyal",
    "log_likelihood",
    "simulate",
]
