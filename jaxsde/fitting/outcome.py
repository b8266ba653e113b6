"""What the concrete and the transformed fit both arrive at."""

from typing import Any, NamedTuple

from jaxsde.fitting.errors import Errors
from jaxsde.fitting.verdict import Verdict


class Outcome(NamedTuple):
    theta: Any
    log_likelihood: Any
    count: Any
    history: Any
    errors: Errors
    verdict: Verdict
