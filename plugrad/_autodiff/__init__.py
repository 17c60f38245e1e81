"""`GradientTape`, and the transforms: all from each op's one gradient rule."""
