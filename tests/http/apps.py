"""A Flask app, and a Django app under /django, as people write them. Both ignore keys."""

import hashlib
from collections import Counter

import flask
from django.conf import settings
from django.core.wsgi import get_wsgi_application
from django.http import HttpResponse, JsonResponse
from django.shortcuts import redirect
from django.urls import path
from standardwebhooks import Webhook, WebhookVerificationError
from werkzeug.middleware.dispatcher import DispatcherMiddleware

SECRET = "whsec_c2VuZG9uY2UncyB0ZXN0cyBzaWduIHdpdGggdGhpcw=="

copies = Counter()


def count(request):
    copies[request.headers["Idempotency-Key"]] += 1


def described(fields, files):
    found = {
        name: [each_name, hashlib.sha256(f.read()).hexdigest()] for name, each_name, f in files
    }
    return {"fields": dict(fields.lists()), "files": found}


app = flask.Flask(__name__)
app.config["MAX_CONTENT_LENGTH"] = 4 << 20


@app.post("/<any(ok, empty, redirect, page):how>")
def work(how):
    count(flask.request)
    answers = {"ok": "OK", "empty": ("", 204), "page": "<h1>Thank you</h1>"}
    return answers.get(how) or flask.redirect("/thanks")


@app.post("/form")
def form():
    files = flask.request.files.items()
    return described(flask.request.form, [(name, file.filename, file) for name, file in files])


@app.post("/webhook")
def webhook():
    try:
        return Webhook(SECRET).verify(flask.request.get_data(), dict(flask.request.headers))
    except WebhookVerificationError as error:
        return str(error), 400


@app.get("/copies/<key>")
def copies_of(key):
    return str(copies[key])


def django_work(request, how):
    if request.method != "POST":
        return HttpResponse(status=404)
    count(request)
    answers = {"ok": ("OK", 200), "empty": ("", 204), "page": ("<h1>Thank you</h1>", 200)}
    return (
        HttpResponse(answers[how][0], status=answers[how][1]) if how in answers else redirect("/a")
    )


def django_form(request):
    files = [(name, file.name, file) for name, file in request.FILES.items()]
    return JsonResponse(described(request.POST, files))


def application():
    settings.configure(ROOT_URLCONF=__name__, ALLOWED_HOSTS=["*"])
    return DispatcherMiddleware(app, {"/django": get_wsgi_application()})


urlpatterns = [path("form", django_form), path("<how>", django_work)]
