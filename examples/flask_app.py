"""A Flask app whose sales are recorded exactly once. Run: flask --app examples.flask_app run"""

import os

from flask import Flask, request
from sqlalchemy import create_engine, select
from sqlalchemy.orm import DeclarativeBase, Mapped, Session, mapped_column

from sendonce.server import no_accounts
from sendonce.server.wsgi import IdempotencyMiddleware


class Base(DeclarativeBase):
    pass


class Sale(Base):
    __tablename__ = "sales"
    id: Mapped[int] = mapped_column(primary_key=True)
    total: Mapped[int]


engine = create_engine(os.environ.get("DATABASE_URL", "sqlite:///shop.db"))
Base.metadata.create_all(engine)

app = Flask(__name__)
app.wsgi_app = IdempotencyMiddleware(app.wsgi_app, engine, ["POST /sales"], owner=no_accounts)


@app.post("/sales")
def add_sale():
    match request.json:
        case {"total": int(total)}:
            with Session(engine) as session:
                sale = Sale(total=total)
                session.add(sale)
                session.commit()
                return {"id": sale.id}, 201
    return {"detail": "A sale needs a whole number as its total."}, 422


@app.get("/sales")
def list_sales():
    with Session(engine) as session:
        sales = session.scalars(select(Sale).order_by(Sale.id))
        return [{"id": sale.id, "total": sale.total} for sale in sales]
