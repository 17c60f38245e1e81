"""The built-in devices, a plugin each, and the code that they share."""
