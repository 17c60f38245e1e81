// native.py defines T, and THREADS, the size of a block, which is a multiple of a warp's 32.
typedef long long Size;

#define EACH_ROW for (Size row = blockIdx.x; row < rows; row += gridDim.x)
#define EACH_COLUMN for (Size i = threadIdx.x; i < columns; i += THREADS)

// The sum over all threads in the block.
static __device__ T total(T sum) {
    __shared__ T of_warp[THREADS / 32];
    for (int bit = 16; bit > 0; bit /= 2) sum += __shfl_xor_sync(0xffffffffu, sum, bit);
    if (threadIdx.x % 32 == 0) of_warp[threadIdx.x / 32] = sum;
    __syncthreads();
    sum = 0;
    for (int warp = 0; warp < THREADS / 32; warp++) sum += of_warp[warp];
    __syncthreads();  // No thread may write the next sum before all have read this.
    return sum;
}

// 1 / sqrt(mean(x * x) + epsilon) of one row.
static __device__ T factor_of(const T *x, Size columns, T epsilon) {
    T squares = 0;
    EACH_COLUMN squares += x[i] * x[i];
    return 1 / sqrt(total(squares) / columns + epsilon);
}

extern "C" __global__ void normalize_rows(const T *xs, const T *scale, T *ys, Size rows,
                                          Size columns, T epsilon) {
    EACH_ROW {
        const T *x = xs + row * columns;
        const T factor = factor_of(x, columns, epsilon);
        EACH_COLUMN ys[row * columns + i] = x[i] * factor * scale[i];
    }
}

// Each block adds its rows' terms of the scale's gradient into its own row of `partials`.
extern "C" __global__ void differentiate_rows(const T *upstreams, const T *xs, const T *scale,
                                              T *for_xs, T *partials, Size rows, Size columns,
                                              T epsilon) {
    T *partial = partials + blockIdx.x * columns;
    EACH_COLUMN partial[i] = 0;
    EACH_ROW {
        const T *g = upstreams + row * columns, *x = xs + row * columns;
        const T factor = factor_of(x, columns, epsilon);
        T products = 0;
        EACH_COLUMN products += g[i] * scale[i] * (x[i] * factor);
        const T mean = total(products) / columns;
        EACH_COLUMN {
            const T unit = x[i] * factor;
            for_xs[row * columns + i] = factor * (g[i] * scale[i] - unit * mean);
            partial[i] += g[i] * unit;
        }
    }
}

extern "C" __global__ void add_rows(const T *partials, T *sums, Size rows, Size columns,
                                    T epsilon) {
    const Size i = (Size)blockIdx.x * THREADS + threadIdx.x;
    if (i >= columns) return;
    T sum = 0;
    for (Size row = 0; row < rows; row++) sum += partials[row * columns + i];
    sums[i] = sum;
}
