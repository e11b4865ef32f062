"""Refusals. Raising one undoes the transaction, and it becomes the answer."""

from sendonce import SendonceError


class ProblemError(SendonceError):
    """`more` goes into the problem document."""

    def __init__(self, status: int, code: str, detail: str, **more: object) -> None:
        super().__init__(detail)
        self.status = status
        self.code = code
        self.more = more


def bad_field(
    field: str, detail: str, code: str = "invalid_field", status: int = 400
) -> ProblemError:
    """`detail` is a whole sentence, which a form can show as it is."""
    return ProblemError(status, code, detail, field=field)


def not_found(what: str) -> ProblemError:
    """The same words whether it does not exist or may not be seen."""
    return ProblemError(404, "not_found", f"There is no such {what}.")


def forbidden(detail: str) -> ProblemError:
    return ProblemError(403, "forbidden", detail)
