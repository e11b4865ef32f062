"""A FastAPI app whose sales are recorded exactly once. Run: uvicorn examples.fastapi_app:app"""

import os
from collections.abc import Iterator
from pathlib import Path
from typing import Annotated

from fastapi import Depends, FastAPI
from fastapi.staticfiles import StaticFiles
from pydantic import BaseModel
from sqlalchemy import create_engine, select
from sqlalchemy.orm import DeclarativeBase, Mapped, Session, mapped_column

import sendonce.js
from sendonce.server import no_accounts
from sendonce.server.asgi import IdempotencyMiddleware


class Base(DeclarativeBase):
    pass


class Sale(Base):
    __tablename__ = "sales"
    id: Mapped[int] = mapped_column(primary_key=True)
    total: Mapped[int]


class NewSale(BaseModel):
    total: int


engine = create_engine(os.environ.get("DATABASE_URL", "sqlite:///shop.db"))
Base.metadata.create_all(engine)

app = FastAPI()
app.add_middleware(IdempotencyMiddleware, engine=engine, routes=["POST /sales"], owner=no_accounts)


def open_session() -> Iterator[Session]:
    with Session(engine) as session:
        yield session


@app.post("/sales", status_code=201)
def add_sale(new: NewSale, session: Annotated[Session, Depends(open_session)]):
    sale = Sale(total=new.total)
    session.add(sale)
    session.commit()
    return {"id": sale.id}


@app.get("/sales")
def list_sales(session: Annotated[Session, Depends(open_session)]):
    sales = session.scalars(select(Sale).order_by(Sale.id))
    return [{"id": sale.id, "total": sale.total} for sale in sales]


# A page that queues sales in the browser.
app.mount("/sendonce", StaticFiles(directory=sendonce.js.folder()))
app.mount("/", StaticFiles(directory=Path(__file__).parent / "static", html=True))
