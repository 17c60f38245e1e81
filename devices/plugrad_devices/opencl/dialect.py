"""The compiler's OpenCL C 1.2, in the form for CPUs or in that for GPUs."""

from dataclasses import replace

import pyopencl as cl

from plugrad_devices import build_cache
from plugrad_devices.compiler import math_functions
from plugrad_devices.compiler.dialect import GROUP_SIZES, Dialect

_PRELUDE = """\
#ifdef cl_khr_fp64
#pragma OPENCL EXTENSION cl_khr_fp64 : enable
#endif
#pragma OPENCL FP_CONTRACT OFF
#define CONTRACTS _Pragma("OPENCL FP_CONTRACT ON")
#define CONTRACTING
#define MUL_HI mul_hi
#define FMA __builtin_fmaf
#define report(faults, fault, index, size) do { \\
    if (!atomic_cmpxchg((volatile __global int *)(faults), 0, fault)) \\
        (faults)[1] = (index), (faults)[2] = (size); \\
} while (0)
"""
_INLINE = "static inline __attribute__((always_inline))"
_SIMD = '_Pragma("clang loop vectorize(assume_safety) interleave_count(1) unroll(disable)") '
_INSTRUCTIONS = {"ceil", "copysign", "fabs", "floor", "rint", "sqrt"}


def _builtin(name: str, single: bool) -> tuple[str, str]:
    return f"__builtin_{name}f" if single and name in _INSTRUCTIONS else name, ""


def dialect_for(device: cl.Device, tiled: bool) -> Dialect:
    # A CPU's driver wraps a kernel in loops over work items, and optimises several copies of that.
    # Keeping the work out of those makes a build four times as fast.
    is_apart = device.type & cl.device_type.CPU and not tiled
    task = "static __attribute__((noinline))" if is_apart else _INLINE
    common = Dialect(
        prelude=_PRELUDE,
        function=_INLINE,
        task=task,
        memory="__global",
        kernel="__kernel void",
        group="get_group_id(0)",
    )
    if tiled:
        return replace(
            common,
            threads=next(n for n in GROUP_SIZES if n <= device.max_work_group_size),
            max_generic_size=1 << 16,
            max_serial_work=1 << 14,
            thread="get_local_id(0)",
            local="__local",
            shared="__local",
            barrier="barrier(CLK_LOCAL_MEM_FENCE | CLK_GLOBAL_MEM_FENCE)",
        )
    is_wide = device.native_vector_width_float > 8
    common = replace(common, vector_bytes=64 if is_wide else 32, registers=32 if is_wide else 16)
    if "PoCL" not in device.platform.version or not {"fma", "asimd"} & {
        *build_cache.processor().split()
    }:
        return common
    # A call of PoCL's library keeps a loop from being made of vectors.
    # Unless told, its compiler splits the widest vectors in two, and runs out of registers.
    task = f"{task} __attribute__((min_vector_width({8 * common.vector_bytes})))"
    return replace(
        common,
        task=task,
        simd=lambda totals: _SIMD,
        library=_builtin,
        float32=math_functions.FLOAT32,
    )
