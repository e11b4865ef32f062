"""An ordinary FastAPI app and Django app that insert a row, bare or behind $MIDDLEWARE."""

import json
import os

from benchmarks.keyed_servers import behind_peer
from tests.server.apps import django_database, sqlalchemy_url

ROUTES = ["POST /entries"]
TABLE = "CREATE TABLE entries (id BIGSERIAL PRIMARY KEY, till INTEGER, note TEXT)"


def fastapi_app():
    from typing import Annotated

    from fastapi import Depends, FastAPI
    from pydantic import BaseModel
    from sqlalchemy.ext.asyncio import AsyncSession, async_sessionmaker, create_async_engine
    from sqlalchemy.orm import DeclarativeBase, Mapped, mapped_column

    class Base(DeclarativeBase):
        pass

    class Entry(Base):
        __tablename__ = "entries"
        id: Mapped[int] = mapped_column(primary_key=True)
        till: Mapped[int]
        note: Mapped[str]

    class NewEntry(BaseModel):
        till: int
        note: str

    engine = create_async_engine(
        sqlalchemy_url(os.environ["DATABASE"]), pool_size=16, max_overflow=0
    )
    sessions = async_sessionmaker(engine, expire_on_commit=False)
    app = FastAPI()

    async def open_session():
        async with sessions() as session:
            yield session

    @app.post("/entries", status_code=201)
    async def add_entry(new: NewEntry, session: Annotated[AsyncSession, Depends(open_session)]):
        entry = Entry(till=new.till, note=new.note)
        session.add(entry)
        await session.commit()
        return {"id": entry.id}

    name = os.environ["MIDDLEWARE"]
    if name == "sendonce":
        from sendonce.server import no_accounts
        from sendonce.server.asgi import IdempotencyMiddleware

        return IdempotencyMiddleware(app, engine, ROUTES, owner=no_accounts)
    if name == "unprotected":
        return app
    return behind_peer(app, name, os.environ["FOLDER"])


urlpatterns = []


def django_app():
    from django.conf import settings
    from django.core.management import call_command
    from django.core.wsgi import get_wsgi_application
    from django.db import models
    from django.http import JsonResponse
    from django.urls import path

    ours = ["sendonce.server.django.IdempotencyMiddleware"]
    settings.configure(
        ALLOWED_HOSTS=["127.0.0.1"],
        ROOT_URLCONF=__name__,
        INSTALLED_APPS=["sendonce.server.django"],
        DATABASES={"default": django_database(os.environ["DATABASE"]) | {"CONN_MAX_AGE": None}},
        MIDDLEWARE=[
            "django.middleware.security.SecurityMiddleware",
            "django.middleware.common.CommonMiddleware",
            *(ours if os.environ["MIDDLEWARE"] == "sendonce" else []),
        ],
        SENDONCE={"routes": ROUTES, "owner": "sendonce.server.no_accounts"},
    )
    app = get_wsgi_application()
    call_command("migrate", verbosity=0)

    class Entry(models.Model):
        till = models.IntegerField()
        note = models.TextField()

        class Meta:
            app_label, db_table = "shop", "entries"

    def add_entry(request):
        new = json.loads(request.body)
        entry = Entry.objects.create(till=new["till"], note=new["note"])
        return JsonResponse({"id": entry.id}, status=201)

    urlpatterns.append(path("entries", add_entry))
    return app
