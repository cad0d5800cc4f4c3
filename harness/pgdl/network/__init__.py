"""Models as measures think of them."""
