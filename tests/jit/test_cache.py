"""The compile cache is invalidated by an edit to anything that compiled code uses, and by nothing else."""

import json
import os
import subprocess
import sys
from pathlib import Path

import measureprop

SOURCES = {
    "constants/values.py": "OFFSET = 1.0\n",
    "library/callee.py": '''
import constants.values
from measureprop.jit.decorators import inline

@inline
def scale_value(x):
    """A docstring."""
    return 2.0 * x + constants.values.OFFSET
''',
    "application/main.py": """
import numba
import numpy as np
from library.callee import scale_value
from measureprop.jit.decorators import compile_callback, kernel

@kernel
def run_kernel(x):
    return scale_value(x)

def run_step(out):
    out[0] = scale_value(10.0)

compiled = compile_callback(run_step, (numba.types.CPointer(numba.float64),))
out = np.zeros(1)
compiled.ctypes(np.ctypeslib.as_ctypes(out))
print([run_kernel(10.0), out.item(), sum(run_kernel.stats.cache_hits.values()) + compiled.cache_hits])
""",
}

LIST_FINGERPRINTS = """
import importlib, json, pkgutil, sys
from numba.extending import is_jitted
import measureprop
from measureprop.engine.step import Step
from measureprop.jit.fingerprint import compute_fingerprint

names = [module.name for module in pkgutil.walk_packages(measureprop.__path__, "measureprop.")]
print(json.dumps({
    f"{name}.{key}": compute_fingerprint(value.function if isinstance(value, Step) else value)
    for name in names[:: int(sys.argv[1])] if not name.endswith("__main__")
    for key, value in list(vars(importlib.import_module(name)).items())
    if is_jitted(value) or isinstance(value, Step)
}))
"""


def run_python(directory, *arguments):
    """Run Python in a new process, and parse its output as JSON."""
    search_path = os.pathsep.join([str(directory), str(Path(measureprop.__file__).parents[1])])
    environment = os.environ | {"PYTHONPATH": search_path, "PYTHONHASHSEED": "random"}
    command = [sys.executable, "-B", *arguments]  # A .pyc file could hide an edit within the same second.
    process = subprocess.run(command, env=environment, cwd=directory, capture_output=True, text=True)
    assert process.returncode == 0, process.stderr
    return json.loads(process.stdout)


def test_edited_callee_or_truncated_file_causes_recompilation(tmp_path):
    for name, source in SOURCES.items():
        (tmp_path / name).parent.mkdir()
        (tmp_path / name).write_text(source)

    def run_after_edit(name, old, new):
        """Return the kernel's result, the step's result and the number of cache hits."""
        (tmp_path / name).write_text((tmp_path / name).read_text().replace(old, new))
        return run_python(tmp_path, "application/main.py")

    assert run_python(tmp_path, "application/main.py") == [21, 21, 0]
    assert run_after_edit("library/callee.py", '"""A', '# A comment.\n    """Another') == [21, 21, 2]
    assert run_after_edit("application/main.py", "@kernel", "UNUSED = 1\n@kernel") == [21, 21, 2]
    assert run_after_edit("library/callee.py", "2.0 * x", "3.0 * x") == [31, 31, 0]
    assert run_after_edit("constants/values.py", "1.0", "5.0") == [35, 35, 0]
    for file in tmp_path.rglob("*.nbc"):
        os.truncate(file, file.stat().st_size // 2)
    assert run_python(tmp_path, "application/main.py") == [35, 35, 0]


def test_fingerprints_are_independent_of_process_and_import_order(tmp_path):
    forward, backward = (run_python(tmp_path, "-c", LIST_FINGERPRINTS, order) for order in ("1", "-1"))
    assert len(forward) > 100
    assert forward == backward
