"""Ready-made values for the `owner` setting."""

import copy
from typing import Any

from django.contrib.auth import get_user_model
from django.core.exceptions import ImproperlyConfigured
from django.db.models import Model
from django.http import HttpRequest
from django.urls import Resolver404, resolve

from sendonce.server.pipeline.messages import RefusalError, problem


def signed_in_user(request: HttpRequest) -> str | None:
    """The user of Django's session. Needs `AuthenticationMiddleware` listed before ours."""
    return _id_of(request.user)


def api_user(request: HttpRequest) -> str | None:
    """The user that a Django REST framework view would find. For any other view, the session's."""
    try:
        view: Any = resolve(request.path_info, getattr(request, "urlconf", None)).func
    except Resolver404:
        raise RefusalError(problem(404, "not_found", "This path has no view.")) from None
    if not hasattr(view, "cls"):
        return signed_in_user(request)
    from rest_framework import exceptions  # type: ignore[import-untyped]
    from rest_framework import request as api

    instance = view.cls(**view.initkwargs)
    # A copy, since it sets `user`, which the view would then take for a session's.
    instance.request = api.Request(copy.copy(request), instance.get_parsers())
    instance.request.authenticators = instance.get_authenticators()
    try:
        return _id_of(instance.request.user)
    except exceptions.APIException:
        return None


def _id_of(user: Any) -> str | None:
    if not user or not user.is_authenticated:
        return None
    if getattr(user, "pk", None) is None:  # As "None", all such users would share their answers.
        raise ImproperlyConfigured("This user has no pk. Give SENDONCE an owner of your own.")
    if isinstance(user, Model) and not isinstance(user, get_user_model()):
        raise ImproperlyConfigured(
            f"A {user._meta.label} would share its keys with the user of the same pk. "
            "Give SENDONCE an owner of your own."
        )
    return str(user.pk)
