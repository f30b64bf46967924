"""Stats gathered on the host, and the writers that format them."""
