"""What lies behind `train.Checkpoint`. docs/checkpoints.md describes the file format."""
