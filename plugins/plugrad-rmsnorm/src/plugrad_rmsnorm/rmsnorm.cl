// native.py defines T, its vector T8, and THREADS, the size of a work-group.
// A thread takes eight columns at a time, and then its share of the last few one by one.
#ifdef cl_khr_fp64
#pragma OPENCL EXTENSION cl_khr_fp64 : enable
#endif

#define EACH_ROW for (long row = get_group_id(0); row < rows; row += get_num_groups(0))
#define EACH_EIGHT for (long i = get_local_id(0); i < columns / 8; i += THREADS)
#define EACH_LAST for (long i = columns / 8 * 8 + get_local_id(0); i < columns; i += THREADS)

// The sum over all lanes of all threads in the group.
static T total(T8 v, __local T *sums) {
    T sum = ((v.s0 + v.s1) + (v.s2 + v.s3)) + ((v.s4 + v.s5) + (v.s6 + v.s7));
#if THREADS > 1
    const int thread = get_local_id(0);
    sums[thread] = sum;
    barrier(CLK_LOCAL_MEM_FENCE);
    for (int step = THREADS / 2; step > 0; step /= 2) {
        if (thread < step) sums[thread] += sums[thread + step];
        barrier(CLK_LOCAL_MEM_FENCE);
    }
    sum = sums[0];
    barrier(CLK_LOCAL_MEM_FENCE);  // No thread may write the next sum before all have read this.
#endif
    return sum;
}

// 1 / sqrt(mean(x * x) + epsilon) of one row.
static T factor_of(__global const T *x, long columns, T epsilon, __local T *sums) {
    T8 squares = 0;
    EACH_EIGHT squares += vload8(i, x) * vload8(i, x);
    EACH_LAST squares.s0 += x[i] * x[i];
    return 1 / sqrt(total(squares, sums) / columns + epsilon);
}

__kernel void normalize_rows(__global const T *xs, __global const T *scale, __global T *ys,
                             long rows, long columns, T epsilon) {
    __local T sums[THREADS];
    EACH_ROW {
        __global const T *x = xs + row * columns;
        __global T *y = ys + row * columns;
        const T factor = factor_of(x, columns, epsilon, sums);
        EACH_EIGHT vstore8(vload8(i, x) * factor * vload8(i, scale), i, y);
        EACH_LAST y[i] = x[i] * factor * scale[i];
    }
}

// Each group adds its rows' terms of the scale's gradient into its own row of `partials`.
__kernel void differentiate_rows(__global const T *upstreams, __global const T *xs,
                                 __global const T *scale, __global T *for_xs,
                                 __global T *partials, long rows, long columns, T epsilon) {
    __local T sums[THREADS];
    __global T *partial = partials + get_group_id(0) * columns;
    EACH_EIGHT vstore8((T8)0, i, partial);
    EACH_LAST partial[i] = 0;
    EACH_ROW {
        __global const T *g = upstreams + row * columns, *x = xs + row * columns;
        __global T *for_x = for_xs + row * columns;
        const T factor = factor_of(x, columns, epsilon, sums);
        T8 products = 0;
        EACH_EIGHT products += vload8(i, g) * vload8(i, scale) * (vload8(i, x) * factor);
        EACH_LAST products.s0 += g[i] * scale[i] * (x[i] * factor);
        const T mean = total(products, sums) / columns;
        EACH_EIGHT {
            const T8 unit = vload8(i, x) * factor, upstream = vload8(i, g);
            vstore8(factor * (upstream * vload8(i, scale) - unit * mean), i, for_x);
            vstore8(vload8(i, partial) + upstream * unit, i, partial);
        }
        EACH_LAST {
            const T unit = x[i] * factor;
            for_x[i] = factor * (g[i] * scale[i] - unit * mean);
            partial[i] += g[i] * unit;
        }
    }
}

__kernel void add_rows(__global const T *partials, __global T *sums, long rows, long columns,
                       T epsilon) {
    const long i = get_global_id(0);
    if (i >= columns) return;
    T sum = 0;
    for (long row = 0; row < rows; row++) sum += partials[row * columns + i];
    sums[i] = sum;
}
