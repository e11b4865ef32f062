"""What is particular to Django: its users, Django REST framework, on_commit and async views."""

import io
import json
import os
import subprocess
import sys
from types import SimpleNamespace

import django
import pytest
from django.conf import settings
from django.core.exceptions import ImproperlyConfigured
from django.core.files.uploadedfile import SimpleUploadedFile
from django.core.management import call_command
from django.db import connection, transaction
from django.http import JsonResponse
from django.test import Client, override_settings
from django.test.client import encode_multipart
from django.urls import path

from sendonce.server import forget_result
from tests.server.wire import new_name

urlpatterns = []
committed = []


@pytest.fixture(scope="module", autouse=True)
def project(tmp_path_factory):
    database = tmp_path_factory.mktemp("django") / "app.db"
    settings.configure(
        SECRET_KEY="for tests",
        ALLOWED_HOSTS=["testserver"],
        ROOT_URLCONF=__name__,
        DATABASES={"default": {"ENGINE": "django.db.backends.sqlite3", "NAME": database}},
        INSTALLED_APPS=[
            *(f"django.contrib.{name}" for name in ("auth", "contenttypes", "sessions")),
            "rest_framework.authtoken",
            "sendonce.server.django",
        ],
        MIDDLEWARE=[
            "django.contrib.sessions.middleware.SessionMiddleware",
            "django.contrib.auth.middleware.AuthenticationMiddleware",
            "sendonce.server.django.IdempotencyMiddleware",
        ],
        SENDONCE={"routes": ["POST /{name}"], "owner": "sendonce.server.django.api_user"},
    )
    django.setup()
    call_command("migrate", verbosity=0)
    add_views()


def add_views():
    from django.contrib.auth.models import Group
    from rest_framework.authentication import SessionAuthentication, TokenAuthentication
    from rest_framework.response import Response
    from rest_framework.views import APIView

    class Groups(APIView):
        authentication_classes = [SessionAuthentication, TokenAuthentication]

        def post(self, request):
            group = Group.objects.create(name=request.data["name"])
            transaction.on_commit(lambda: committed.append(group.name))
            transaction.set_rollback("x-roll-back" in request.headers)
            return Response({"id": group.pk}, int(request.headers.get("x-status", 201)))

    async def add_group(request):
        await Group.objects.acreate(name=json.loads(request.body)["name"])
        return JsonResponse({}, status=int(request.headers.get("x-status", 201)))

    def upload(request):
        Group.objects.create(name=request.POST["name"])
        return JsonResponse({"file": request.FILES["file"].read().decode()})

    urlpatterns.append(path("upload", upload))
    urlpatterns.extend([path("api", Groups.as_view()), path("async", add_group)])


@pytest.fixture
def user():
    from django.contrib.auth.models import User

    return User.objects.create(username=new_name())


@pytest.fixture
def signed_in(user):
    client = Client()
    client.force_login(user)
    return client


def post(client, target, name, **headers):
    headers = {"idempotency-key": name, **headers}
    return client.post(target, {"name": name}, "application/json", headers=headers)


def groups(name):
    from django.contrib.auth.models import Group

    return Group.objects.filter(name=name).count()


def test_a_replay_needs_credentials_that_the_view_would_accept(user):
    from rest_framework.authtoken.models import Token

    client, name = Client(enforce_csrf_checks=True), new_name()
    token = Token.objects.create(user=user)
    credentials = {"authorization": f"Token {token.key}"}
    assert post(client, "/api", name, **credentials).status_code == 201
    assert post(client, "/api", name, **credentials)["idempotent-replayed"] == "true"
    assert post(client, "/api", name).status_code == 401
    token.delete()
    assert post(client, "/api", name, **credentials).status_code == 401
    assert post(client, "/nowhere", name).status_code == 404


def test_users_without_a_row_do_not_become_one_account(user):
    from sendonce.server.django import signed_in_user

    with pytest.raises(ImproperlyConfigured, match="no pk"):
        signed_in_user(SimpleNamespace(user=type(user)(username="from a token")))


def test_on_commit_runs_once_and_only_after_a_success(signed_in):
    name = new_name()
    assert post(signed_in, "/api", name, x_status="400").status_code == 400
    assert post(signed_in, "/api", name, x_roll_back="yes").status_code == 500
    assert name not in committed
    assert [post(signed_in, "/api", name).status_code for _ in range(2)] == [201, 201]
    assert (committed.count(name), groups(name)) == (1, 1)


def test_an_async_view_is_in_the_transaction(signed_in):
    name = new_name()
    assert (post(signed_in, "/async", name, x_status="403").status_code, groups(name)) == (403, 0)
    assert [post(signed_in, "/async", name).status_code for _ in range(2)] == [201, 201]
    assert post(Client(), "/async", name).status_code == 401


def test_a_form_upload_is_read_by_both_and_its_result_can_be_erased(signed_in, user):
    name = new_name()

    def upload():
        return signed_in.post("/api", {"name": name}, headers={"idempotency-key": name})

    assert (upload().status_code, upload().status_code, groups(name)) == (201, 201, 1)
    with transaction.atomic():
        forget_result(connection, str(user.pk), name)
    assert upload().status_code == 410


def reads_the_form(get_response):
    return lambda request: (request.POST, get_response(request))[1]


def test_an_upload_that_an_earlier_middleware_has_parsed_runs_once_and_only_whole(signed_in):
    name = new_name()

    def upload(content, boundary="one", cut=0):
        body = encode_multipart(boundary, {"name": name, "file": SimpleUploadedFile("a", content)})
        return signed_in.generic(
            "POST",
            "/upload",
            body,
            f"multipart/form-data; boundary={boundary}",
            headers={"idempotency-key": name},
            **{"wsgi.input": io.BytesIO(body[: len(body) - cut])},
        )

    with override_settings(MIDDLEWARE=[f"{__name__}.reads_the_form", *settings.MIDDLEWARE]):
        assert upload(b"a receipt", cut=20).status_code == 408
        assert upload(b"a receipt").json() == {"file": "a receipt"}
        assert upload(b"a receipt", "two")["idempotent-replayed"] == "true"
        assert upload(b"another").status_code == 422
    assert groups(name) == 1


@pytest.mark.parametrize(
    ("chosen", "says"),
    [
        ({"routes": ["POST /a"]}, "owner"),
        ({"routes": ["POST /a"], "owner": "no.such"}, "no"),
        ({"routes": ["POST /a"], "owner": str, "requirekey": False}, "requirekey"),
    ],
)
def test_a_wrong_setting_is_named(chosen, says):
    with override_settings(SENDONCE=chosen), pytest.raises(ImproperlyConfigured, match=says):
        Client().get("/")


def test_on_postgres_it_leaves_an_enclosing_transaction_to_its_owner(postgres_url, tmp_path):
    script = """if True:
        import os, sys
        from django.db import connection, transaction
        from django.test import Client
        from tests.server.apps import django_app

        django_app(sys.argv[1])
        headers = {"idempotency-key": "one", "authorization": "ann.1", "x-on-commit": sys.argv[2]}
        def post():
            entry = {"lane": "a", "n": 1}
            return Client(HTTP_HOST="127.0.0.1").post(
                "/entries", entry, "application/json", headers=headers
            )
        with transaction.atomic():
            assert post().status_code == 201
            transaction.set_rollback(True)
        assert not os.path.exists(sys.argv[2])
        assert "idempotent-replayed" not in post()
        assert os.path.exists(sys.argv[2])
    """
    command = [sys.executable, "-c", script, postgres_url, tmp_path / "committed"]
    subprocess.run(command, env=os.environ | {"LOCK": str(tmp_path / "lock")}, check=True)


def test_an_account_of_another_model_is_refused():
    from django.contrib.auth.models import Group

    from sendonce.server.django import signed_in_user

    device = Group(pk=1)
    device.is_authenticated = True
    with pytest.raises(ImproperlyConfigured, match="would share its keys"):
        signed_in_user(SimpleNamespace(user=device))
