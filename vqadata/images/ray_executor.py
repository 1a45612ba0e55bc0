"""Run batches on Ray, and start a local cluster that makes no connection outside this machine."""

import atexit
import os
import shutil
import site
import tempfile
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from types import ModuleType
from typing import Any

from vqadata.errors import import_extra

_NO_TELEMETRY = {"RAY_USAGE_STATS_ENABLED": "0", "DO_NOT_TRACK": "1"}
_TASKS_PER_CPU = 4


def map_on_ray[Item, Result](function: Callable[[Item], Result], items: Iterable[Item]) -> Iterator[Result]:
    """Yield `function(item)` in order, with about `_TASKS_PER_CPU` pending tasks per cluster CPU."""
    ray = connect_to_ray()
    function_reference, remote_call = ray.put(function), ray.remote(_call_function)
    pending: deque[Any] = deque()
    max_pending = _TASKS_PER_CPU * max(1, int(ray.cluster_resources().get("CPU", 1)))
    for item in items:
        pending.append(remote_call.remote(function_reference, item))
        if len(pending) > max_pending:
            yield ray.get(pending.popleft())
    while pending:
        yield ray.get(pending.popleft())


def connect_to_ray() -> ModuleType:
    """Return `ray`, connected to the caller's cluster, else to `RAY_ADDRESS`, else to a new local cluster."""
    for name, value in _NO_TELEMETRY.items():
        os.environ.setdefault(name, value)
    is_local = os.environ.get("RAY_ADDRESS", "") in ("", "local")
    if is_local:
        os.environ.setdefault("RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER", "0")  # loopback only; read on import
    ray = import_extra("ray", "ray")
    if not ray.is_initialized():
        if is_local:
            _start_local_cluster(ray)
        else:
            ray.init(logging_level="error")
    return ray


def _start_local_cluster(ray: ModuleType) -> None:
    # Unless ~/ray_bootstrap_config.yaml names a provider, Ray queries the cloud metadata endpoints, even
    # with usage statistics off. So its daemons get a temporary home directory, and its workers the real one.
    temporary_home = tempfile.mkdtemp(prefix="vqadata-ray-")
    atexit.register(shutil.rmtree, temporary_home, ignore_errors=True)
    Path(temporary_home, "ray_bootstrap_config.yaml").write_text("provider: {type: local}\n")
    home_variable = "USERPROFILE" if os.name == "nt" else "HOME"
    user_environment = {home_variable: str(Path.home()), "PYTHONUSERBASE": site.getuserbase()}
    # Ray writes the cluster's token under the temporary home, so the workers need its explicit path.
    token_path = os.environ.get("RAY_AUTH_TOKEN_PATH", str(Path(temporary_home, ".ray", "auth_token")))
    os.environ.update(user_environment | {home_variable: temporary_home})
    try:
        ray.init(
            address="local",
            include_dashboard=False,
            logging_level="error",
            runtime_env={"env_vars": user_environment | {"RAY_AUTH_TOKEN_PATH": token_path}},
        )
    finally:
        os.environ.update(user_environment)


def _call_function[Item, Result](function: Callable[[Item], Result], item: Item) -> Result:
    return function(item)
