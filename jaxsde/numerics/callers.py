"""Where a warning should point."""

import inspect
import traceback


def level_of_caller() -> int:
    """The `stacklevel` of the user's call, however deep in the library the warning arises."""
    frames = traceback.walk_stack(inspect.currentframe())
    modules = [frame.f_globals.get("__name__", "") for frame, _ in frames]
    level = 1 + max(i for i, name in enumerate(modules) if name.startswith("jaxsde."))
    # A context manager that decorates a public call adds a frame outside it.
    return level + (modules[level : level + 1] == ["contextlib"])
