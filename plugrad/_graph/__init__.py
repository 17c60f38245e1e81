"""`function`: traces a call into a list of ops, improves the list, and replays it.

`decorator` fits a call to any `specs`, and keeps a trace for each `signature`. `recording` makes
one with the `tracer`, handing the body its `arguments` and setting `guards` on what else is within
`reach` of the names that it `mentions`. `passes` simplify the trace, `grouping` finds what can be
fused, `compiling` asks `plugrad_compile` for kernels, and `replay` turns the result into a Python
function. `listing` prints it.
"""
