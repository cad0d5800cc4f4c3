"""`Data`, and the readers of the forms that people keep it in."""
