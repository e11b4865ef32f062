"""The dashboard: pages that are drawn on the server, and have no script.

Every page is in one folder and every link is relative, so it works under any path and proxy.
"""

from sendonce.operations.dashboard.app import Dashboard

__all__ = ["Dashboard"]
