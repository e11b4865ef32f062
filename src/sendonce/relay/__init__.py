"""The background process that both commands share."""
