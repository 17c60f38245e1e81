"""NumPy's default generator in C, so that a kernel draws what StatelessRandomUniform does.

PCG64 is a linear congruential generator of 128 bits with a scrambled output. Any number of its
steps is again one multiplication and addition, so each thread can jump to its own part of a tensor.

`SOURCE` is valid as C11, OpenCL C 1.2 and CUDA C. It needs the types `uint` and `ulong`, the macro
`FUNCTION` to precede a definition, and `MUL_HI(a, b)`, the high half of a product of two `ulong`.

    Pcg g = pcg_at(k0, k1, k2, k3, position);  // For this key, before draw number `position`.
    ulong bits = pcg_next(&g);                 // `VALUES` turns this into elements.
"""

from plugrad_core.extend import DType, dtypes

SOURCE: str = """
typedef struct { ulong high, low; } PcgWide;
typedef struct { PcgWide state, increment; } Pcg;

FUNCTION PcgWide pcg_wide(ulong high, ulong low) {
    PcgWide wide = {high, low};
    return wide;
}

FUNCTION PcgWide pcg_multiplier(void) {
    return pcg_wide(0x2360ed051fc65da4UL, 0x4385df649fccf645UL);
}

FUNCTION PcgWide pcg_add(PcgWide a, PcgWide b) {
    ulong low = a.low + b.low;
    return pcg_wide(a.high + b.high + (ulong)(low < a.low), low);
}

FUNCTION PcgWide pcg_multiply(PcgWide a, PcgWide b) {
    return pcg_wide(MUL_HI(a.low, b.low) + a.high * b.low + a.low * b.high, a.low * b.low);
}

/* Take a step, then fold the state to 64 bits and rotate those by its top six. */
FUNCTION ulong pcg_next(Pcg *g) {
    g->state = pcg_add(pcg_multiply(g->state, pcg_multiplier()), g->increment);
    ulong folded = g->state.high ^ g->state.low, turn = g->state.high >> 58;
    /* Of the usual rotation, or a wide shift, compilers make an intrinsic that Oclgrind lacks. */
    return (folded >> turn) + (folded << (63 - turn)) * 2;
}

/* SeedSequence's hash, whose salt changes with each use. */
FUNCTION uint pcg_hash(uint word, uint *salt, uint factor) {
    word ^= *salt;
    *salt *= factor;
    word *= *salt;
    return word ^ (word >> 16);
}

FUNCTION Pcg pcg_at(uint k0, uint k1, uint k2, uint k3, ulong position) {
    /* SeedSequence hashes the key into a pool, and mixes each word of that into the others. */
    uint pool[4] = {k0, k1, k2, k3};
    uint salt = 0x43b0d7e5u;
    for (int i = 0; i < 4; i++) pool[i] = pcg_hash(pool[i], &salt, 0x931e8875u);
    for (int i = 0; i < 4; i++) {
        for (int j = 0; j < 4; j++) {
            if (i == j) continue;
            uint hashed = pcg_hash(pool[i], &salt, 0x931e8875u);
            uint mixed = 0xca01f9ddu * pool[j] - 0x4973f715u * hashed;
            pool[j] = mixed ^ (mixed >> 16);
        }
    }

    /* Two more rounds over the pool give 256 bits: a start and an odd increment. */
    ulong seed[4];
    salt = 0x8b51f9ddu;
    for (int i = 0; i < 4; i++) {
        ulong low = pcg_hash(pool[2 * i % 4], &salt, 0x58f38dedu);
        ulong high = pcg_hash(pool[2 * i % 4 + 1], &salt, 0x58f38dedu);
        seed[i] = (high << 32) | low;
    }
    Pcg g;
    g.increment = pcg_add(pcg_multiply(pcg_wide(seed[2], seed[3]), pcg_wide(0, 2)), pcg_wide(0, 1));
    g.state = pcg_add(pcg_wide(seed[0], seed[1]), g.increment);
    pcg_next(&g);

    /* In round k, state * factor + offset is 2^k steps at once. */
    PcgWide factor = pcg_multiplier(), offset = g.increment;
    for (; position; position >>= 1) {
        if (position & 1) g.state = pcg_add(pcg_multiply(g.state, factor), offset);
        offset = pcg_add(pcg_multiply(offset, factor), offset);
        factor = pcg_multiply(factor, factor);
    }
    return g;
}
"""


def _from_halves(digits: int) -> tuple[str, ...]:
    """The top `digits` bits of a draw's low half, and then of its high half, as fractions."""
    halves = ("(uint)bits", "(uint)(bits >> 32)")
    return tuple(f"((float)(int)({half} >> {32 - digits}) * {2.0**-digits}f)" for half in halves)


# The consecutive elements that one draw, `ulong bits`, yields: doubles for float64, else floats.
# Half precision comes from bounded integers, which reject no draw as the bound is a power of two.
VALUES: dict[DType, tuple[str, ...]] = {
    dtypes.float16: _from_halves(11),
    dtypes.bfloat16: _from_halves(8),
    dtypes.float32: _from_halves(24),
    dtypes.float64: (f"((double)(bits >> 11) * {2.0**-53})",),
}
