"""Keyed routes for Django: an app for the table, and a middleware. Both read `SENDONCE`."""

try:
    import django  # noqa: F401
except ImportError as error:
    raise ImportError("This app needs Django: pip install 'sendonce[django]'") from error

from sendonce.server.django.middleware import IdempotencyMiddleware
from sendonce.server.django.owners import api_user, signed_in_user

__all__ = ["IdempotencyMiddleware", "api_user", "signed_in_user"]
