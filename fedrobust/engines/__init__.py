"""How a round reaches the clients: in this process, or through Flower."""
