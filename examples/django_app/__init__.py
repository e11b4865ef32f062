"""A Django project whose sales are recorded exactly once. Run:

export DJANGO_SETTINGS_MODULE=examples.django_app.settings
python -m django migrate
python -m django runserver
"""
