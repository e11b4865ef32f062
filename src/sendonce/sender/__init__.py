"""The sender, which runs rounds on the store and makes the requests that they lease."""
