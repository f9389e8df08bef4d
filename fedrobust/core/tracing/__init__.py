"""Records a model's pass as a graph of tensor operations, if it can be proved always the same."""
