"""The outbox and its sender. The rules decide, a store commits, the sender performs effects."""
