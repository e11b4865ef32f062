"""Web Push: a message's own transaction queues its pushes, and an outbox delivers them."""
