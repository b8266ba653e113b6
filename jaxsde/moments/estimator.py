"""The entry point of Kramers-Moyal estimation."""

from typing import Any

from jaxsde.moments.bins import Binning
from jaxsde.moments.options import Options
from jaxsde.moments.passes import sum_series, sum_traced
from jaxsde.moments.pilot import Pilot
from jaxsde.moments.result import KramersMoyalResult
from jaxsde.series.read import read_series
from jaxsde.series.sampling import TimeReader


def kramers_moyal(
    data: Any,
    dt: Any = None,
    *,
    t: Any = None,
    bins: Any = None,
    range: Any = None,
    quantiles: bool = False,
    lags: int | None = None,
    degree: int | None = None,
    order: int = 2,
    bandwidth: Any = None,
    period: Any = None,
    windows: Any = None,
    max_gap: Any = None,
    time_unit: Any = "s",
    devices: Any = None,
) -> KramersMoyalResult:
    """Estimate drift and noise as functions of the state, with standard errors.

    Args:
        data: An array `(n,)` or `(n, d)` with d up to 3, a pandas object, a list of such segments,
            or a run. NaN and masked values are gaps.
        dt: The interval between samples.
        t: The times, in place of `dt`. They may be irregular.
        bins: A count or edges, for all components or one for each. Bins hold their left edge.
        range: `(low, high)` for a count of bins. By default they span the data but for outliers.
        quantiles: Whether a count of bins should hold about equally many samples each.
        lags: How many lags are extrapolated to τ = 0. `lags=1` is the direct estimate.
        degree: Of the polynomial in τ. Both are chosen from the data by default.
        order: The highest moment.
        bandwidth: The standard deviation of a Gaussian kernel that weights nearby bins.
        period: Of an angle or phase. For a vector, one for each component, or None.
        windows: A count or edges of windows of time, for an estimate in each.
        max_gap: A longer interval in `t` is a gap. The default is 20 times their median.
        time_unit: What counts as 1 if times are dates or durations, such as "h" or "D".
        devices: JAX devices over which to spread the sums, on one host or on several.

    >>> km = kramers_moyal([0, 2, 4, 6, 8], dt=0.5, bins=[0, 4, 8])
    >>> km.x, km.count, km.drift
    (array([1., 5.]), array([2, 2]), array([4., 4.]))
    """
    binning = Binning(bins, range, bandwidth, period, quantiles)
    options = Options(binning, lags, degree, order, windows)
    series = read_series(data, dt, t, TimeReader(time_unit, max_gap))
    is_traced = series.is_traced
    span = None if windows is None or series.longest < 2 else series.time_span
    pilot = None if is_traced else Pilot(series)
    layout = options.layout(series.state_shape, series.sampling, series.longest, span, pilot)
    if is_traced:
        totals = sum_traced(layout, series, devices)
    else:
        totals = sum_series(layout, series, len(series), devices=devices)
    return KramersMoyalResult.checked(layout, totals, series.sampling.n_breaks, series.resolution)
