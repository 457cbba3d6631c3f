"""A network as a graph of ONNX operators, which the CPU runtime compiles and `export` writes."""


class ConversionError(Exception):
    """A network cannot become a graph, or OpenVINO cannot run the graph. The message follows "because"."""
