"""What the other layers speak of: dtypes, shapes, errors, ops, devices and bare values."""
