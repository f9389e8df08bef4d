"""The client side: Flower NumPyClients, local training and attacks."""
