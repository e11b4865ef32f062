from django.db import models


class Customer(models.Model):
    email = models.EmailField()
    webhook_url = models.URLField()
    secret = models.BinaryField()


class Order(models.Model):
    customer = models.ForeignKey(Customer, models.PROTECT)
    total = models.IntegerField()
    reminder_key = models.TextField()
    is_refunded = models.BooleanField(default=False)
