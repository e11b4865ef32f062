"""The table of keys, as a model, so that Django's own commands know of it."""

from typing import Any

from django.db import models


class KeyRecord(models.Model):
    pk = models.CompositePrimaryKey("owner", "key")
    owner: Any = models.TextField()
    key: Any = models.TextField()
    fingerprint: Any = models.BinaryField()
    arrived_at: Any = models.FloatField()
    answer: Any = models.BinaryField(null=True)

    class Meta:
        db_table = "sendonce_keys"
        default_permissions = ()
