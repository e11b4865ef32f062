"""The shop on Django. Run:

export DJANGO_SETTINGS_MODULE=examples.shops.django_shop.settings
python -m django migrate
python -m django runserver
sendonce worker examples.shops.django_shop.outbox:outbox
sendonce dashboard --db "$DATABASE_URL"
"""
