"""How an attempt reaches a server: as an HTTP request, or through a function of the user's."""
