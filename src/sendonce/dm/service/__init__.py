"""The DM service.

`records` holds the rules and the SQL, as plain functions of a transaction. `routes` names one of
them for each path, `http` gives it a caller and a transaction, and `app` puts those together.
"""
