"""What the tests of the Fokker-Planck equation share."""

import jax
import numpy as np

import jaxsde as js

# dX = -A X dt + B dW, which is not reversible, and its stationary covariance.
SPIRAL = js.catalog.VectorOU([[1.0, -2.0], [1.0, 3.0]], [[1.0, 0.0], [0.5, 1.0]])
SPIRAL_COVARIANCE = np.array([[0.625, 0.0625], [0.0625, 0.1875]])


def unchecked(model, *ranges, boundary="reflecting", **options):
    """The equation on exactly these cells, as a study of convergence needs."""
    grid = js.Grid(*ranges, boundary=boundary)
    return js.fokker_planck(model, grid, grid_tolerance=None, **options)


def gaussian(grid, mean, covariance):
    offset = grid.centers - mean
    precision = np.linalg.inv(
        covariance * np.eye(grid.ndim) if np.ndim(covariance) < 2 else covariance
    )
    density = np.exp(-np.einsum("...i,ij,...j", offset, precision, offset) / 2)
    return density / grid.integrate(density)


def mean_and_covariance(grid, density):
    mean = grid.integrate(np.moveaxis(grid.centers, -1, 0) * density)
    offset = grid.centers - mean
    return mean, grid.integrate(np.einsum("...i,...j->ij...", offset, offset) * density)


def distance(grid, a, b):
    return grid.integrate(abs(a - b))


def dense_generator(fp):
    with jax.enable_x64(True):
        generator = fp.generator
    matrix = np.zeros(generator.shape)
    np.add.at(matrix, tuple(np.array(generator.indices).T), np.array(generator.data))
    return matrix


def assert_second_order(error_on, cells, *, below, ratio=2):
    """The error must fall with the square of the cells' size, and end below a bound."""
    coarse, fine = (np.abs(error_on(n)).max() for n in (cells, ratio * cells))
    assert fine < below
    assert coarse / fine > ratio**1.8
