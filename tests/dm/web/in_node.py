"""Runs the website's rules in Node, which costs far less than a browser."""

import json
import subprocess
from pathlib import Path
from urllib.parse import quote

from sendonce.dm.service.routes.website import FOLDERS

_ROOTS = {prefix: f"{folder.as_uri()}/" for prefix, folder in sorted(FOLDERS.items(), reverse=True)}
# Imports resolve as the service serves them.
_HOOKS = f"""export function resolve(name, context, next) {{
    const root = Object.entries({json.dumps(_ROOTS)}).find(([prefix]) => name.startsWith(prefix));
    return next(root ? root[1] + name.slice(root[0].length) : name, context);
}}"""


def in_node(script, given=None):
    """Runs the body of an async function of `given`, and returns its result."""
    program = f"""import {{ register }} from "node:module";
        register("data:text/javascript,{quote(_HOOKS)}");
        const result = await (async (given) => {{ {script} }})({json.dumps(given)});
        console.log(JSON.stringify(result ?? null));"""
    done = subprocess.run(
        ["node", "--input-type=module"],
        input=program,
        cwd=Path(__file__).parent,
        capture_output=True,
        text=True,
        check=False,
    )
    assert done.returncode == 0, done.stderr
    return json.loads(done.stdout)
