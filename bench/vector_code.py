"""Cross-compile a sweep's kernels, and count instructions. It fails if floating-point code is scalarized.

Each target's kernels are generated in a fresh process, at its vector width, and never run. A *spill* is a
vector load or store on the stack. *Inner loops* are those of one basic block.
"""

import argparse
import multiprocessing
import os
import re
import tempfile
from concurrent.futures import ProcessPoolExecutor
from typing import NamedTuple
from unittest import mock

import llvmlite.binding as llvm

from bench.common import print_header, print_row


class Target(NamedTuple):
    triple: str
    processor: str
    features: str
    register: str  # Matches a full-width vector register.
    scalar_arithmetic: str
    spill: str


_X86_PATTERNS = r"v?(add|sub|mul|div|max|min|fn?m\w+)s[sd]\s", r"[xyz]mm.*\(%rsp|\(%rsp.*[xyz]mm"
_ARM_PATTERNS = r"\tf(add|sub|mul|div|max|min|madd|msub)\t[sd]\d", r"\t(ld|st)u?[rp]\tq.*\[(sp|x29)"
TARGETS = {
    "avx2": Target("x86_64-linux-gnu", "haswell", "+avx2,+fma", "ymm", *_X86_PATTERNS),
    "avx512": Target("x86_64-linux-gnu", "skylake-avx512", "+avx512f", "zmm", *_X86_PATTERNS),
    "neon": Target("aarch64-linux-gnu", "neoverse-n1", "", r"\.(4s|2d|16b)|\bq\d", *_ARM_PATTERNS),
}


def generate_assembly(target, class_counts):
    """The assembly of each kernel by name. numba must not have been imported yet."""
    import numpy as np

    from measureprop.engine.cpu.binding import compile_step
    from measureprop.engine.cpu.tiles import compile_sweep
    from measureprop.jit.simd_gather import compile_gather
    from measureprop.methods.bregman.kl import STEPS

    dtype = np.dtype(np.float32)
    callbacks = {
        "tile loop": compile_sweep(dtype),
        **{f"gather, {m} classes": compile_gather(m, dtype, True) for m in class_counts},
        "p-step": compile_step(STEPS.update_p, dtype),
        "q-step": compile_step(STEPS.update_q, dtype),
    }
    llvm.initialize_all_targets()
    llvm.initialize_all_asmprinters()
    machine = llvm.Target.from_triple(target.triple).create_target_machine(cpu=target.processor, opt=3)
    assembly = {}
    for name, callback in callbacks.items():
        module = llvm.parse_assembly(callback.inspect_llvm())
        module.triple, module.data_layout = target.triple, str(machine.target_data)
        assembly[name] = machine.emit_assembly(module)
    return assembly


def count_instructions(assembly, target):
    """All and scalar arithmetic instructions; and in inner loops all, full-width and spill instructions."""
    instruction = r"^\t[a-z]"
    loops = re.findall(r"^(\.LBB\w+):\n((?:\t.*\n)*?\t.*\1\n)", assembly, re.MULTILINE)
    inner_code = "".join(body for _, body in loops)
    queries = [(assembly, instruction), (assembly, target.scalar_arithmetic)]
    queries += [(inner_code, pattern) for pattern in (instruction, target.register, target.spill)]
    return [sum(bool(re.search(pattern, line)) for line in code.splitlines()) for code, pattern in queries]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--targets", nargs="*", choices=list(TARGETS), default=list(TARGETS))
    parser.add_argument("--classes", nargs="*", type=int, default=[2, 10, 64])
    arguments = parser.parse_args()
    print_header(
        "target", "kernel", "instructions", "scalar arithmetic", "in inner loops", "full width", "spills"
    )
    for name in arguments.targets:
        target = TARGETS[name]
        with tempfile.TemporaryDirectory() as cache_directory:
            settings = {"CPU_NAME": "generic", "CPU_FEATURES": target.features, "CACHE_DIR": cache_directory}
            with (
                mock.patch.dict(os.environ, {f"NUMBA_{key}": value for key, value in settings.items()}),
                ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as process,
            ):
                assembly = process.submit(generate_assembly, target, arguments.classes).result()
        for kernel, code in assembly.items():
            counts = count_instructions(code, target)
            print_row([name, kernel, *counts])
            # The tile loop's scalar arithmetic is for the seeds and for each block's totals.
            assert counts[3] and (kernel == "tile loop" or not counts[1]), f"The {kernel} is scalarized."


if __name__ == "__main__":
    main()
