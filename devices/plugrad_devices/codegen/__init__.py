"""Turns a run of elementwise ops and reductions into one kernel, in some dialect of C.

`program` says what to compute, `expressions` has each op's C, `render` writes the kernel in a
`dialect`, and `iteration` fits a kernel to shapes and strides, which are arguments and not source.
`loops` is the form for plain C, `launching` runs the others, and `regions` makes programs of what
`function` has traced. Nothing here imports a backend's library.
"""
