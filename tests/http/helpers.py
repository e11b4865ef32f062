from sendonce import Http
from sendonce.transports.http_client import HttpClient
from tests.outbox.helpers import flush_after_pause, reply


def page(text, status=200):
    return reply(status, f"<html><body>{text}</body></html>".encode(), content_type="text/html")


def hang_up_after(data):
    return lambda request: request.wfile.write(data) and None


def send_one(outbox, kind="/notes", payload=1, **options):
    key = outbox.add(kind, payload, **options).key
    outbox.flush()
    return outbox.get(key)


def keep_flushing(outbox, clock, times=4):
    for _ in range(times):
        flush_after_pause(outbox, clock)


def posts(server):
    return [seen for seen in server.seen if seen.method != "GET"]


def guarded(url, monkeypatch, **options):
    """An `Http` on the client of `any_url`, whose guard takes our own address for a public one."""
    monkeypatch.setattr("sendonce.transports.socket_client.is_public", "127.0.0.1".__eq__)
    return Http(url, client=HttpClient(public_only=True), **options)
