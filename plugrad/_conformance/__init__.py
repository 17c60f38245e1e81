"""The conformance kit behind `plugrad check` and `plugrad.testing`."""
