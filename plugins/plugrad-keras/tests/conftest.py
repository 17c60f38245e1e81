import os

os.environ |= {"KERAS_BACKEND": "plugrad", "KERAS_ALLOW_UNOFFICIAL_BACKEND": "1"}


def pytest_configure(config):
    """A step that is not traced, or an op that falls back to the host, only warns."""
    config.addinivalue_line("filterwarnings", "error::plugrad.errors.PlugradWarning")
