"""Jacobians, forward mode, vectorising and recomputation, all from each op's one gradient rule."""
