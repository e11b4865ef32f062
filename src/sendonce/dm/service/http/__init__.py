"""What all routes share: the caller, the transaction, answers, errors and limits."""
