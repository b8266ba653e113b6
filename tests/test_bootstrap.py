"""The parametric bootstrap against the known bias and spread of short records."""

import numpy as np
import pytest

import jaxsde as js
from tests.records import cir, linear, ou, ou_at
from tests.reference import assert_within
from tests.test_fit import ONES, regression, values

pytestmark = [pytest.mark.long, pytest.mark.filterwarnings("error::jaxsde.FitWarning")]


def test_the_bias_is_that_of_exact_records_from_the_same_start():
    x = ou(200, 0.1, seed=3)
    fit = js.fit(ONES, x, 0.1)
    boot = fit.bootstrap(2000)
    kappa, mu, sigma = theta = values(fit.params)
    unit = ou(200, 0.1 * kappa, shape=(10_000,)) * sigma / kappa**0.5
    records = mu + unit + np.exp(-0.1 * kappa * np.arange(200))[:, None] * (x[0] - mu - unit[0])
    refits = np.array([regression(each, 0.1) for each in records.T])
    spread = refits.std(axis=0)
    assert_within(values(boot.bias), refits.mean(axis=0) - theta, spread * (1 / 2000 + 1e-4) ** 0.5)
    np.testing.assert_allclose(values(boot.stderr), spread, 0.1)
    assert boot.bias["kappa"] == pytest.approx(4 / 20, 0.35)  # Tang and Chen's first order, 4 / T.
    np.testing.assert_allclose(values(boot.params), theta - values(boot.bias))
    low, high = boot.interval()["kappa"]
    assert kappa - low > high - kappa > 0
    assert "corrected" in str(boot)


@pytest.mark.filterwarnings("ignore:.*of the refits")  # A few records look like random walks.
def test_the_correction_removes_most_of_the_bias():
    fits = [js.fit(js.catalog.OU(), x, 0.1) for x in ou(100, 0.1, shape=(300,)).T]
    plain = np.array([fit.params["kappa"] for fit in fits])
    corrected = np.array(
        [fit.bootstrap(50, key=i, substeps=32).params["kappa"] for i, fit in enumerate(fits)]
    )
    assert plain.mean() > 1.35
    assert_within(corrected.mean(), 1.0, corrected.std() / 300**0.5)


def test_irregular_times_segments_and_keys():
    t = np.random.default_rng(0).exponential(0.3, 40).cumsum()
    fit = js.fit(ONES, [ou_at(t, seed) + 3 * np.exp(t[0] - t) for seed in range(25)], t=t)
    boot = fit.bootstrap(400)
    np.testing.assert_allclose(values(boot.stderr), values(fit.stderr), 0.2)
    np.testing.assert_array_equal(fit.bootstrap(400).samples, boot.samples)
    assert len(np.unique([boot.samples, fit.bootstrap(400, key=1).samples])) == 2 * 400 * 3


def test_vector_states_and_bounds():
    A, B = [[1.0, -2.0], [1.0, 0.5]], [[1.0, 0.0], [0.0, 0.7]]
    model = js.catalog.VectorOU(A, [1.0, 0.7])
    fit = js.fit(model, linear(A, B, 500, 0.2), 0.2, fixed="mu", bounds={"B": (0, None)})
    np.testing.assert_allclose(values(fit.bootstrap(300).stderr), values(fit.stderr), 0.25)


def test_simulated_records_that_leave_the_domain_are_refused():
    x = cir(2000, 0.05, kappa=1.0, theta=0.04)
    fit = js.fit(js.catalog.CIR(), x, 0.05, likelihood="exact")
    with pytest.raises(ValueError, match="left the model's domain"):
        fit.bootstrap(10)
