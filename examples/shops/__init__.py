"""The same shop twice: on Django, and on FastAPI with async SQLAlchemy. Both need PostgreSQL.

In an order's transaction, each queues a signed webhook to the customer's own URL, a charge, a
receipt by email, and a reminder for tomorrow. A refund cancels the reminder. Workers send them.

To keep them short, the shops' own routes have no sign-in. They read these variables:

    DATABASE_URL                    postgresql://...
    PAYMENTS_URL, PAYMENTS_TOKEN    the API that takes charges
    SMTP_PORT                       of a mail server on this machine; 25 by default
    PRIVATE_WEBHOOKS=1              lets webhooks go to this machine, to try them out
"""
