from django.db import migrations, models


def row_id():
    return "id", models.BigAutoField(
        auto_created=True, primary_key=True, serialize=False, verbose_name="ID"
    )


class Migration(migrations.Migration):
    initial = True
    operations = [
        migrations.CreateModel(
            "Customer",
            [
                row_id(),
                ("email", models.EmailField()),
                ("webhook_url", models.URLField()),
                ("secret", models.BinaryField()),
            ],
        ),
        migrations.CreateModel(
            "Order",
            [
                row_id(),
                ("customer", models.ForeignKey("django_shop.Customer", models.PROTECT)),
                ("total", models.IntegerField()),
                ("reminder_key", models.TextField()),
                ("is_refunded", models.BooleanField(default=False)),
            ],
        ),
    ]
