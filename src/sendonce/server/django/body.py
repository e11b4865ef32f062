"""The body of a Django request, which another middleware may have parsed already."""

import hashlib
from typing import Any

import msgspec
from django.conf import settings
from django.core.exceptions import RequestDataTooBig
from django.http import HttpRequest, RawPostDataException, UnreadablePostError

from sendonce.errors import MisuseError
from sendonce.server.pipeline import problems
from sendonce.server.pipeline.messages import RefusalError, problem, too_large


def read_body(request: HttpRequest) -> bytes:
    """Its bytes, or others that stand for the upload that was parsed from them."""
    declared = str(request.META.get("CONTENT_LENGTH", ""))
    try:
        body = request.body
        size: float = len(body)
    except RawPostDataException:
        body = _summary_of_upload(request)
        # Under ASGI nothing is counted, since Django drops a request that was cut off.
        size = getattr(request.META.get("wsgi.input"), "bytes_read", float("inf"))
    except RequestDataTooBig:
        raise RefusalError(too_large(settings.DATA_UPLOAD_MAX_MEMORY_SIZE)) from None
    except UnreadablePostError:
        raise RefusalError(problems.cut_off()) from None
    if declared.isdecimal() and size < float(declared):
        raise RefusalError(problems.cut_off())
    if not size and "HTTP_TRANSFER_ENCODING" in request.META:  # Django on WSGI reads it as empty.
        raise RefusalError(problem(411, "length_required", "Send a Content-Length header."))
    return body


def count_upload(environ: dict[str, Any] | None = None, **_: object) -> None:
    """Django parses an upload that was cut off without a word, so its bytes are counted."""
    if (
        environ
        and "HTTP_IDEMPOTENCY_KEY" in environ
        and environ.get("CONTENT_TYPE", "").lower().startswith("multipart/")
    ):
        environ["wsgi.input"] = _Counted(environ["wsgi.input"])


class _Counted:
    def __init__(self, stream: Any) -> None:
        self._stream = stream
        self.bytes_read = 0

    def read(self, *size: int) -> bytes:
        data: bytes = self._stream.read(*size)
        self.bytes_read += len(data)
        return data

    def __getattr__(self, name: str) -> Any:
        return getattr(self._stream, name)


def _summary_of_upload(request: HttpRequest) -> bytes:
    if not request.POST and not request.FILES and request.content_type != "multipart/form-data":
        raise MisuseError("An earlier middleware used up the body. Have it read request.body.")
    files = []
    for field, uploads in request.FILES.lists():
        for upload in uploads:
            position, digest = upload.tell(), hashlib.sha256()
            for chunk in upload.chunks():
                digest.update(chunk)
            upload.seek(position)
            files.append((field, upload.name, upload.content_type, digest.hexdigest()))
    return msgspec.json.encode([list(request.POST.lists()), files])
