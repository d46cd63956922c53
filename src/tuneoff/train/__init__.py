"""The training loop, the search for a learning rate, and what several processes need to share them."""
