"""Stochastic differential equations on JAX."""

from jaxsde.density.edges import EdgeWarning
from jaxsde.density.fokker_planck import FokkerPlanck, fokker_planck
from jaxsde.density.grid import Grid
from jaxsde.density.resolution import CoarseGridError
from jaxsde.ensemble.boundaries import Absorbing, Periodic, Reflecting
from jaxsde.ensemble.measurement import with_measurement_noise
from jaxsde.ensemble.recorders.autocorrelation import Autocorrelation
from jaxsde.ensemble.recorders.functionals import Extremes, Integral, Occupation
from jaxsde.ensemble.recorders.histogram import Histogram
from jaxsde.ensemble.recorders.moments import Expectation, Moments
from jaxsde.ensemble.recorders.passage import FirstPassage
from jaxsde.ensemble.recorders.paths import Final, Paths
from jaxsde.ensemble.recorders.protocol import Record, Recorder, Statistic
from jaxsde.ensemble.report import FailedPathsWarning
from jaxsde.ensemble.run import Run
from jaxsde.ensemble.schemes import SCHEMES
from jaxsde.ensemble.simulate import simulate
from jaxsde.fitting.fit import fit
from jaxsde.fitting.log_likelihood import log_likelihood
from jaxsde.fitting.result import Fit
from jaxsde.fitting.verdict import FitWarning
from jaxsde.model import catalog
from jaxsde.model.driven import with_colored_noise, with_jumps
from jaxsde.model.per_path import PerPath
from jaxsde.model.sde import SDE
from jaxsde.moments.accumulator import KramersMoyal
from jaxsde.moments.checks import ExtrapolationWarning
from jaxsde.moments.estimator import kramers_moyal
from jaxsde.studies.convergence import Convergence, convergence
from jaxsde.studies.multilevel import Multilevel, multilevel

__version__ = "0.1.0"

__all__ = [
    "SCHEMES",
    "SDE",
    "Absorbing",
    "Autocorrelation",
    "CoarseGridError",
    "Convergence",
    "EdgeWarning",
    "Expectation",
    "ExtrapolationWarning",
    "Extremes",
    "FailedPathsWarning",
    "Final",
    "FirstPassage",
    "Fit",
    "FitWarning",
    "FokkerPlanck",
    "Grid",
    "Histogram",
    "Integral",
    "KramersMoyal",
    "Moments",
    "Multilevel",
    "Occupation",
    "Paths",
    "PerPath",
    "Periodic",
    "Record",
    "Recorder",
    "Reflecting",
    "Run",
    "Statistic",
    "catalog",
    "convergence",
    "fit",
    "fokker_planck",
    "kramers_moyal",
    "log_likelihood",
    "multilevel",
    "simulate",
    "with_colored_noise",
    "with_jumps",
    "with_measurement_noise",
]
