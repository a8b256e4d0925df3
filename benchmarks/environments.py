"""Real environments from the scoreboard's cache, built if they are not there."""

from benchmarks.measure import BenchmarkError
from scoreboard.cache import Cache
from scoreboard.environment import Environment
from scoreboard.suites import SUITES
from scoreboard.tools import ScoreboardError, build_step

CPU_STACK = (
    *("torch", "numpy", "scipy", "pandas", "pyarrow", "sklearn", "cv2", "numba", "onnxruntime", "PIL.Image", "h5py"),
    "matplotlib.pyplot",
)
"""What a user of the healthy CPU stack imports."""


def environment_of(suite: str, case_id: str) -> Environment:
    try:
        case = next(case for case in SUITES[suite].load(Cache.default()) if case.id == case_id)
        case.build()
    except ScoreboardError as error:
        raise BenchmarkError(str(error)) from None
    environment: Environment = case.environment
    return environment


def install(python: str, *arguments: str) -> None:
    """Install a package, without its dependencies, in a copy of an environment."""
    try:
        build_step("uv", "pip", "install", "--quiet", "--no-deps", "--python", python, *arguments)
    except ScoreboardError as error:
        raise BenchmarkError(str(error)) from None
