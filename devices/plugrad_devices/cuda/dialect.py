"""The compiler's CUDA C. It includes no header, so NVRTC alone can build it."""

from plugrad_devices.compiler.dialect import Dialect

OPTIONS = ("--fmad=false",)
"""A fused multiply-add rounds once, where the ops run one by one round twice."""

CUDA = Dialect(
    prelude="""\
typedef long long wide_;
typedef unsigned long long uwide_;
#ifndef __LP64__
#define long wide_
#endif
typedef unsigned char uchar;
typedef unsigned short ushort;
typedef unsigned int uint;
typedef uwide_ ulong;
#ifndef INFINITY
#define INFINITY __uint_as_float(0x7f800000u)
#endif
#ifndef NAN
#define NAN __uint_as_float(0x7fc00000u)
#endif
#define as_float __uint_as_float
#define as_uint __float_as_uint
#define as_double __longlong_as_double
#define as_long __double_as_longlong
#define MUL_HI __umul64hi
#define CONTRACTS
#define CONTRACTING
#define report(faults, fault, index, size) do { \\
    if (!atomicCAS((uwide_ *)(faults), (uwide_)0, (uwide_)(fault))) \\
        (faults)[1] = (index), (faults)[2] = (size); \\
} while (0)
""",
    function="static __device__ __forceinline__",
    task="static __device__ __forceinline__",
    multiply_add="fma({}, {}, {})",
    kernel='extern "C" __global__ void __launch_bounds__(256)',
    threads=256,
    max_generic_size=1 << 16,
    max_serial_work=1 << 14,
    max_joined_groups=1 << 10,  # About as many as a large GPU runs at once.
    max_scratch_bytes=1 << 22,
    group="blockIdx.x",
    thread="threadIdx.x",
    shared="__shared__",
    barrier="__syncthreads()",
)
