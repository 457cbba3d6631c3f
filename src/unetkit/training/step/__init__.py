"""One training step: the loss, the gradients and the update of the weights."""
