"""Keyed routes for Django: an app for the table, and a middleware. Both read `SENDONCE`."""

try:
    import django  # noqa: F401
except ImportError as error:
    advice = "This app needs the django extra. In sendonce's clone: pip install '.[django]'"
    raise ImportError(advice) from error

from sendonce.server.django.middleware import IdempotencyMiddleware
from sendonce.server.django.owners import api_user, signed_in_user

__all__ = ["IdempotencyMiddleware", "api_user", "signed_in_user"]
