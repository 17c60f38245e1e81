"""`GradientTape`, and the transforms: all from each op's one gradient rule.

`tape` is the public tape, over `history`, whose notes and `barriers` serve `explain` and `dot`.
`gradients` is `grad`, which warns of `leaks`. `custom_gradient`, `pass_through`, `registration` and
`strong_zeros` change rules, and `rules` tells whose rule a call has.

`forward` is forward mode, by each op's `tangents`. `batching` is `vectorized_map`, whose `batcher`
runs ops on `batched` tensors, as it does for `jacobians`. `recompute` compares its two calls by
their `fingerprints`. All ask about other `interpreters`, and move values by `structural` ops.
"""
