from django.apps import AppConfig


class SendonceConfig(AppConfig):
    name = "sendonce.server.django"
    label = "sendonce"
