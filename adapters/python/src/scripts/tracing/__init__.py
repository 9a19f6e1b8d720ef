"""Records the ATen operators of a PyTorch call as a graph of the operations that `Expr` has."""
