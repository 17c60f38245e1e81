"""Writes a function as an ONNX model.

`tracing` gives the function's graph at the `sizes` that are tried. `converting` turns each graph
into the nodes of a `builder`, by the `table` that `elementwise`, `arrays`, `reductions`, `nn`,
`draws` and `flow` fill. `merging` makes one model of them all, with `formulas` for the constants
that differ. `export` has `comparing` run what that leaves in doubt, and `files` writes the result.
"""
