"""Keras's core ops: conversion, indexing, control flow and gradients."""

from typing import Any

import plugrad as pg
from keras_plugrad.src.conversion import cast, convert_to_numpy, convert_to_tensor, is_tensor

__all__ = ["cast", "convert_to_numpy", "convert_to_tensor", "is_tensor", "shape", "stop_gradient"]


def shape(x: Any) -> tuple[int, ...]:
    return tuple(x.shape)


def stop_gradient(variable: Any) -> pg.Tensor:
    return pg.stop_gradient(convert_to_tensor(variable))
