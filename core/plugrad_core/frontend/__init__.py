"""TensorFlow's manners: `Tensor`, `Variable`, conversion, indexing and DLPack."""
