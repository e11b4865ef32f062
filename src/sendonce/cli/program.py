"""The commands of `sendonce`."""

from sendonce.cli.group import Program
from sendonce.relay.relay import Relay

_HELP = """Queue HTTP requests on disk. A relay in the background delivers each once, in order,
when the network allows.

\b
Examples:
  sendonce remote add https://api.example.com -H @headers.txt
  sendonce send https://api.example.com/sales --data '{"total": 1250}'
  sendonce list

Output is JSON when piped. Exit status: 0 done; 1 refused or failed; 2 bad input, nothing queued;
3 the wait ran out, still queued. The queue is kept in $SENDONCE_HOME, or else in your data folder.
"""

program = Program(
    Relay,
    {
        "send": "sendonce.cli.send:send",
        "list": "sendonce.cli.queues:list_items",
        "show": "sendonce.cli.queues:show",
        "wait": "sendonce.cli.queues:wait",
        "watch": "sendonce.cli.queues:watch",
        "flush": "sendonce.cli.following:flush",
        "cancel": "sendonce.cli.queues:cancel",
        "edit": "sendonce.cli.queues:edit",
        "withdraw": "sendonce.cli.queues:withdraw",
        "approve": "sendonce.cli.queues:approve",
        "retry": "sendonce.cli.queues:retry",
        "discard": "sendonce.cli.queues:discard",
        "remote": "sendonce.cli.remote:remote",
        "relay": "sendonce.cli.relay:relay_group",
        "worker": "sendonce.cli.serving:worker",
        "dashboard": "sendonce.cli.serving:dashboard",
    },
    help=_HELP,
)
