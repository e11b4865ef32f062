ALLOWED_HOSTS = ["127.0.0.1", "localhost"]
ROOT_URLCONF = "examples.django_app.urls"
DATABASES = {"default": {"ENGINE": "django.db.backends.sqlite3", "NAME": "django-shop.db"}}
DEFAULT_AUTO_FIELD = "django.db.models.BigAutoField"

INSTALLED_APPS = [
    "examples.django_app",
    "sendonce.server.django",
]
MIDDLEWARE = [
    "django.middleware.common.CommonMiddleware",
    "sendonce.server.django.IdempotencyMiddleware",
]
SENDONCE = {
    "routes": ["POST /sales"],
    "owner": "sendonce.server.no_accounts",
}
