// Enough of CUDA for a host compiler to build a kernel, and a loop that runs its threads.
// It includes no C++ header, since those would take longer to compile than the kernel.
#include <ucontext.h>

#define __global__
#define __device__
#define __host__
#define __forceinline__ inline
#define __launch_bounds__(...)
#define __shared__ static  // Blocks run one at a time.

static struct { unsigned x, y, z; } threadIdx, blockIdx, blockDim, gridDim;
static const int warpSize = 32;

namespace cuda_math {
#define UNARY(name) \
    inline float name##f(float x) { return __builtin_##name##f(x); } \
    inline float name(float x) { return __builtin_##name##f(x); } \
    inline double name(double x) { return __builtin_##name(x); }
#define BINARY(name) \
    inline float name##f(float x, float y) { return __builtin_##name##f(x, y); } \
    inline float name(float x, float y) { return __builtin_##name##f(x, y); } \
    template <class X, class Y> double name(X x, Y y) { return __builtin_##name(x, y); }
UNARY(acos) UNARY(acosh) UNARY(asin) UNARY(asinh) UNARY(atan) UNARY(atanh) UNARY(cbrt) UNARY(ceil)
UNARY(cos) UNARY(cosh) UNARY(erf) UNARY(erfc) UNARY(exp) UNARY(exp2) UNARY(expm1) UNARY(fabs)
UNARY(floor) UNARY(lgamma) UNARY(log) UNARY(log10) UNARY(log1p) UNARY(log2) UNARY(rint)
UNARY(round) UNARY(sin) UNARY(sinh) UNARY(sqrt) UNARY(tan) UNARY(tanh) UNARY(tgamma) UNARY(trunc)
BINARY(atan2) BINARY(copysign) BINARY(fmax) BINARY(fmin) BINARY(fmod) BINARY(hypot) BINARY(pow)
inline float rsqrtf(float x) { return 1 / sqrt(x); }
template <class T> T rsqrt(T x) { return 1 / sqrt(x); }
template <class T> T fma(T x, T y, T z) { return __builtin_fma(x, y, z); }
template <class T> T abs(T x) { return x <= 0 ? 0 - x : x; }
template <class X, class Y> auto min(X x, Y y) { return y < x || x != x ? y : x; }
template <class X, class Y> auto max(X x, Y y) { return y > x || x != x ? y : x; }
template <class T> bool isnan(T x) { return __builtin_isnan(x); }
template <class T> bool isinf(T x) { return __builtin_isinf(x); }
template <class T> bool isfinite(T x) { return __builtin_isfinite(x); }
}
using namespace cuda_math;

inline float __int_as_float(int x) { return __builtin_bit_cast(float, x); }
inline float __uint_as_float(unsigned x) { return __builtin_bit_cast(float, x); }
inline int __float_as_int(float x) { return __builtin_bit_cast(int, x); }
inline unsigned __float_as_uint(float x) { return __builtin_bit_cast(unsigned, x); }
inline double __longlong_as_double(long long x) { return __builtin_bit_cast(double, x); }
inline long long __double_as_longlong(double x) { return __builtin_bit_cast(long long, x); }
inline unsigned long long __umul64hi(unsigned long long x, unsigned long long y) {
    return (unsigned __int128)x * y >> 64;
}

#define ATOMIC(name, result) \
    template <class T, class V> T name(T* at, V value) { T old = *at; *at = result; return old; }
ATOMIC(atomicAdd, old + value) ATOMIC(atomicExch, value)
ATOMIC(atomicMin, value < old ? value : old) ATOMIC(atomicMax, value > old ? value : old)
template <class T, class E, class V> T atomicCAS(T* at, E expected, V value) {
    T old = *at;
    if (old == T(expected)) *at = value;
    return old;
}

// In a kernel with barriers, each thread is a coroutine that runs until its next one.
namespace shim {
static ucontext_t scheduler, threads[1024];
static char stacks[1024][1 << 15];
static bool done[1024];
static unsigned running;
static void (*body)();
static void** arguments;

static void start() { body(); done[running] = true; }
static void become(unsigned thread) {
    running = thread;
    threadIdx = {thread % blockDim.x, thread / blockDim.x % blockDim.y,
                 thread / blockDim.x / blockDim.y};
}
static void run_block(bool has_barriers) {
    const unsigned count = blockDim.x * blockDim.y * blockDim.z;
    for (unsigned thread = count; thread--;) {  // Backwards, since CUDA promises no order.
        if (!has_barriers) { become(thread); body(); continue; }
        getcontext(&threads[thread]);
        threads[thread].uc_stack = {stacks[thread], 0, sizeof stacks[thread]};
        threads[thread].uc_link = &scheduler;
        makecontext(&threads[thread], start, 0);
        done[thread] = false;
    }
    for (bool busy = has_barriers; busy;) {
        busy = false;
        for (unsigned thread = count; thread--;) {
            if (done[thread]) continue;
            become(thread);
            swapcontext(&scheduler, &threads[thread]);
            busy = true;
        }
    }
}

template <class T> T next(void**& cursor) { return *(T*)*cursor++; }
template <class... Parameters> struct Call {
    Call(void (*kernel)(Parameters...), Parameters... values) { kernel(values...); }
};
template <class... Parameters> void call(void (*kernel)(Parameters...)) {
    void** cursor = arguments;
    Call<Parameters...>{kernel, next<Parameters>(cursor)...};  // Braces go from left to right.
}

// A parameter's kind: a pointer (that the kernel may write through, or not), a float, or other.
template <class T> constexpr int kind = 'i';
template <class T> constexpr int kind<T*> = 'w';
template <class T> constexpr int kind<const T*> = 'r';
template <> constexpr int kind<float> = 'f';
template <> constexpr int kind<double> = 'f';
template <class T> constexpr int size = sizeof(T);
template <class T> constexpr int size<T*> = sizeof(T);
template <> constexpr int size<void*> = 1;
template <class... Parameters> int describe(void (*)(Parameters...), int* out) {
    ((*out++ = kind<Parameters>, *out++ = size<Parameters>), ...);
    return sizeof...(Parameters);
}
}

static void __syncthreads() { swapcontext(&shim::threads[shim::running], &shim::scheduler); }
static void __syncwarp(unsigned = ~0u) { __syncthreads(); }

// These wait for the whole block, so they suit kernels whose warps all shuffle in step.
template <class T> T __shfl_sync(unsigned, T value, int lane) {
    static T lanes[1024];
    lanes[shim::running] = value;
    __syncthreads();
    value = lanes[shim::running / 32 * 32 + lane % 32];
    __syncthreads();
    return value;
}
template <class T> T __shfl_xor_sync(unsigned mask, T value, int bits) {
    return __shfl_sync(mask, value, (shim::running % 32) ^ bits);
}
template <class T> T __shfl_down_sync(unsigned mask, T value, unsigned by) {
    const unsigned lane = shim::running % 32;
    return __shfl_sync(mask, value, lane + by < 32 ? lane + by : lane);
}

#define ENTRY_POINTS(kernel) \
    extern "C" int shim_describe(int* out) { return shim::describe(kernel, out); } \
    extern "C" void shim_launch(const unsigned* sizes, void** arguments, int has_barriers) { \
        gridDim = {sizes[0], sizes[1], sizes[2]}, blockDim = {sizes[3], sizes[4], sizes[5]}; \
        shim::arguments = arguments, shim::body = [] { shim::call(kernel); }; \
        for (blockIdx.z = gridDim.z; blockIdx.z--;) \
            for (blockIdx.y = gridDim.y; blockIdx.y--;) \
                for (blockIdx.x = gridDim.x; blockIdx.x--;) shim::run_block(has_barriers); \
    }
