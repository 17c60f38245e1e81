"""The `attr_docs` that several families share. Each text is a type, a colon and a meaning."""

AXIS = {"axis": "int: the axis to work along, not negative."}
AXES = {"axis": "tuple of ints: the axes to work on, sorted, with none negative or repeated."}
NEW_AXIS = {"axis": "int: the place of the new axis in the result, not negative."}
SHAPE = {"shape": "tuple of ints: the result's shape, with no -1."}
DTYPE = {"dtype": "DType: that of the result."}
ADJOINT = {"adjoint": "bool: the matrix's conjugate transpose takes its place."}
WINDOW = {
    "strides": "tuple of ints: the window's step along each spatial axis.",
    "padding": "tuple of pairs: (before, after) for each spatial axis, not negative.",
}
