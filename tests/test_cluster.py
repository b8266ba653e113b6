"""Two real processes, joined by `jax.distributed`, give what one gives."""

import json
import os
import socket
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

from tests.cluster_script import study


@pytest.mark.long
@pytest.mark.skipif(sys.platform != "linux", reason="needs gloo")
def test_two_processes_share_a_study(tmp_path):
    with socket.create_server(("127.0.0.1", 0)) as free:
        address = f"127.0.0.1:{free.getsockname()[1]}"
    options = {"cwd": Path(__file__).parent.parent, "env": os.environ | {"JAX_PLATFORMS": "cpu"}}
    command = [sys.executable, "-m", "tests.cluster_script", address]
    processes = [subprocess.Popen([*command, process, tmp_path], **options) for process in "01"]
    try:
        expected = study(None)
        assert [process.wait(300) for process in processes] == [0, 0]
    finally:
        for process in processes:
            process.kill()
    first, second = (json.loads((tmp_path / f"{i}.json").read_text()) for i in "01")
    assert first["study"] == second["study"]
    for name, value in expected.items():
        np.testing.assert_allclose(first["study"][name], value, rtol=1e-5, atol=1e-5)
    assert first["study"]["count"] == expected["count"]
    assert "The processes differ" in first["other keys"] == second["other keys"]
    assert "refused in process 1" in first["one refuses"]
    assert "differs in its key" in second["one refuses"]
