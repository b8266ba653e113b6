"""The moment accumulator: sums that merge, and that keep their accuracy far from zero."""

from typing import Any, NamedTuple, Self

import jax.numpy as jnp
from jax import Array

from jaxsde.numerics.arrays import AnyArray, clipped_sqrt, namespace, without_gradient

_MOST_ELEMENTWISE_ROWS = 4
_CHUNK = 256


class MomentSums(NamedTuple):
    """Sums of deviations from `center`, a value near the mean, in units of `scale`.

    Without the scale, float32 could not square deviations beyond 1e±19, which SI units reach.
    All fields have the shape of one sample, and `products` has its last axis twice. They may
    share leading axes, such as time, and may be NumPy or JAX arrays.
    """

    size: AnyArray
    center: AnyArray
    scale: AnyArray
    deviations: AnyArray
    squares: AnyArray
    products: AnyArray | None

    @classmethod
    def of(cls, samples: Any, *, covariance: bool = False) -> Self:
        """Sum over the first axis. `covariance` needs samples that are vectors."""
        xp = namespace(samples)
        samples = xp.moveaxis(samples, 0, -1)
        fixed = without_gradient(samples)
        center = fixed.mean(axis=-1)
        scale = abs(fixed - center[..., None]).mean(axis=-1)
        scale = xp.where(scale > 0, scale, 1)
        deviations = (samples - center[..., None]) * (1 / scale)[..., None]
        return cls(
            size=xp.full(center.shape, samples.shape[-1], center.dtype),
            center=center,
            scale=scale,
            deviations=deviations.sum(axis=-1),
            squares=(deviations * deviations).sum(axis=-1),
            products=_sum_of_products(deviations) if covariance else None,
        )

    def merge(self, other: Self) -> "MomentSums":
        """The sums of both sets of samples, about this one's center and in its scale."""
        shift, ratio = (other.center - self.center) / self.scale, other.scale / self.scale
        rescaled = ratio * other.deviations
        moved = rescaled + other.size * shift
        products = None
        if self.products is not None and other.products is not None:
            cross = _outer(shift, rescaled) + _outer(moved, shift)
            products = self.products + _outer(ratio, ratio) * other.products + cross
        return self._replace(
            size=self.size + other.size,
            deviations=self.deviations + moved,
            squares=self.squares + ratio**2 * other.squares + shift * (rescaled + moved),
            products=products,
        )

    @property
    def mean(self) -> AnyArray:
        return self.center + self.scale * (self.deviations / self.size)

    @property
    def variance(self) -> AnyArray:
        """The unbiased estimate: NaN for a single sample."""
        return self.scale**2 * self._scaled_variance

    @property
    def std(self) -> AnyArray:
        return self.scale * clipped_sqrt(self._scaled_variance)

    @property
    def covariance(self) -> AnyArray | None:
        if self.products is None:
            return None
        centered = self.products - _outer(self.deviations, self.deviations / self.size)
        return _outer(self.scale, self.scale) * (centered / (self.size[..., None] - 1))

    @property
    def _scaled_variance(self) -> AnyArray:
        centered = self.squares - self.deviations * (self.deviations / self.size)
        return namespace(centered).maximum(centered, 0) / (self.size - 1)


def _sum_of_products(rows: Array) -> Array:
    """`rows @ rows.T`, in chunks: one long matrix product in float32 can be off by percents."""
    d, n = rows.shape
    if d <= _MOST_ELEMENTWISE_ROWS:
        # Pair by pair, since jaxlib 0.10.2 miscompiles the sum of a broadcast product on the CPU.
        sums = [[(rows[i] * rows[j]).sum() for j in range(i + 1)] for i in range(d)]
        return jnp.array([[sums[max(i, j)][min(i, j)] for j in range(d)] for i in range(d)])
    length = min(n, max(_CHUNK, d))
    chunks = jnp.pad(rows, ((0, 0), (0, -n % length))).reshape(d, -1, length)
    return jnp.einsum("ick,jck->cij", chunks, chunks, precision="highest").sum(axis=0)


def _outer(a: Any, b: Any) -> Any:
    return a[..., :, None] * b[..., None, :]
