from django.db import migrations, models


class Migration(migrations.Migration):
    initial = True

    operations = [
        migrations.CreateModel(
            name="KeyRecord",
            fields=[
                ("pk", models.CompositePrimaryKey("owner", "key", serialize=False)),
                ("owner", models.TextField()),
                ("key", models.TextField()),
                ("fingerprint", models.BinaryField()),
                ("arrived_at", models.FloatField()),
                ("answer", models.BinaryField(null=True)),
            ],
            options={"db_table": "sendonce_keys", "default_permissions": ()},
        ),
    ]
