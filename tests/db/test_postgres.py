from sendonce.db import connect, migrate


def test_x(postgres_url):
    db = connect(postgres_url)
    print(db.name)
    migrate(db, "x", ["CREATE TABLE t (id {serial}, a {text}, b BYTEA); CREATE INDEX i on t(a);"])
    r = db.revision()
    print(
        db.transact(
            lambda tx: (
                tx.lock("a"),
                tx.lock("b", 1),
                tx.now(),
                tx.execute_many(
                    "INSERT INTO t(a,b) VALUES (?,?) RETURNING id, '?%'", [("a", b"x"), ("b", None)]
                ),
            )
        )
    )
    assert db.revision() != r
    print(
        db.transact_each(
            [
                lambda tx: tx.execute("select * from t where a=?", ("a",)),
                lambda tx: tx.execute("selec"),
                lambda tx: tx.lock("z", 1),
                lambda tx: 1 / 0,
            ]
        )
    )
    print(db.read(lambda tx: tx.execute("select * from t")))
    db.close()
