from django.conf import settings

from examples.shops.destinations import destinations, mail, signature
from examples.shops.django_shop.models import Customer
from sendonce import Outbox


async def sign(attempt):
    customer = await Customer.objects.aget(id=attempt.owner)
    return signature(attempt, bytes(customer.secret))


def send_email(attempt):
    return mail(attempt, Customer.objects.get(id=attempt.owner).email)


outbox = Outbox(settings.DATABASE_URL, send=destinations(sign, send_email))
