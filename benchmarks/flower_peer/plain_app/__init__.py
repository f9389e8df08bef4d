"""An ordinary Flower app, with its data held as ready tensors."""
