"""Keras's core ops: conversion, indexing, control flow and gradients."""

from keras_plugrad.src.conversion import cast, convert_to_numpy, convert_to_tensor, is_tensor
from keras_plugrad.src.ops.control_flow import (
    associative_scan,
    cond,
    fori_loop,
    map,
    scan,
    switch,
    vectorized_map,
    while_loop,
)
from keras_plugrad.src.ops.gradients import custom_gradient, grad, remat, stop_gradient
from keras_plugrad.src.ops.slices import (
    scatter,
    scatter_update,
    shape,
    slice,
    slice_update,
    unstack,
)
