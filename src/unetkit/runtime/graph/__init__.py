"""A network as a graph of ONNX operators, which the CPU runtime compiles and `export` writes."""


class Untranslatable(Exception):
    """The network does something that the graph or the runtime cannot. The message follows "because"."""
