"""Requests and answers in the terms of ASGI and WSGI."""

# How long the rest of a refused body is read. Closing on it would break the pipe, and hide why.
DRAIN_SECONDS = 30
