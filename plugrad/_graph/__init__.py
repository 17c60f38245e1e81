"""`function`: traces a call into a graph, improves the graph, and replays it.

A `graph` is made as a `draft` by a `tracer`: by the `recorder` on real values, or on `symbols`
for a body or by the `shape_recorder`, unless the code is `untraceable`. `state` turns variables
into inputs and outputs. An `executable` runs a graph, after `passes`, `in_place` and `compiling`.
`evaluation` runs it op by op, and `listing` prints it.

`decorator` keeps a `recording` for each `signature`, with a `program` that ties the graph to its
variables. The body gets its `arguments`, and `watching` follows its Python state: `observing` tells
which code runs outside `libraries`, `reach` finds the `places` that it `mentions`, and those get
`guards` and a journal of `changes`.

`control_flow`, `scans` and `tensor_array` are the public branches and loops, which pass `nests`
to `flow` as flat lists with `masks`. Those ops, and `calls` of graphs, have `kernels`, `gradients`
and `batching`, which make new graphs by `derivation`. Large eager calls of `formulas` run as such
calls. `eval_shape`, `py_function`, `staging` and `ctc` hold further public functions.
"""
