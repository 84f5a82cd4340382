"""The numba decorators, the compile cache and the SIMD primitives."""
