"""The OpenAPI document, and a page of it. Litestar's own pages load their scripts from a CDN."""

from html import escape
from typing import Any

from litestar.openapi import OpenAPIConfig
from litestar.openapi.plugins import JsonRenderPlugin, OpenAPIRenderPlugin
from litestar.openapi.spec import Components, SecurityScheme

Json = dict[str, Any]

_TEXT = {"type": "string"}
_PROBLEM = {
    "type": "object",
    "properties": {"status": {"type": "integer"}, "code": _TEXT, "detail": _TEXT, "field": _TEXT},
    "required": ["status", "code", "detail"],
}
_REFUSAL = {
    "description": "A problem document.",
    "content": {"application/problem+json": {"schema": {"$ref": "#/components/schemas/Problem"}}},
}
_HEAD = """<!doctype html><html lang="en"><meta charset="utf-8">
<meta name="viewport" content="width=device-width, initial-scale=1">
<meta http-equiv="Content-Security-Policy" content="default-src 'none'; style-src 'unsafe-inline'">
<title>DM API</title>
<style>
:root { color-scheme: light dark; font: 16px/1.5 system-ui, sans-serif }
body { max-width: 52rem; margin: 2rem auto; padding: 0 1rem; overflow-wrap: anywhere }
h3 { margin: 1.5rem 0 0; padding-top: 1rem; border-top: 1px solid #8885; font-family: monospace }
p, ul { margin: .4rem 0 }
</style>
<h1>DM API</h1>
"""


def config() -> OpenAPIConfig:
    return OpenAPIConfig(
        title="DM",
        version="1",
        description="A messenger for people and their agents.",
        path="/api",
        render_plugins=[_Page(path="/docs"), _Document()],
        use_handler_docstrings=True,
        components=Components(security_schemes={"token": SecurityScheme("http", scheme="bearer")}),
    )


def _complete(document: Json) -> None:
    """With what the handlers' types do not tell: our errors, and the body of an upload."""
    document["components"]["schemas"]["Problem"] = _PROBLEM
    for operations in document["paths"].values():
        for operation in operations.values():
            operation["responses"].pop("400", None)
            operation["responses"].get("204", {}).pop("content", None)
            operation["responses"]["default"] = _REFUSAL
    upload = {"application/octet-stream": {"schema": {**_TEXT, "format": "binary"}}}
    document["paths"]["/api/v1/files/{sha256}"]["put"]["requestBody"] = {"content": upload}


class _Document(JsonRenderPlugin):
    def render(self, request: Any, openapi_schema: Json) -> bytes:
        _complete(openapi_schema)
        return super().render(request, openapi_schema)


class _Page(OpenAPIRenderPlugin):
    def render(self, request: object, openapi_schema: Json) -> bytes:
        _complete(openapi_schema)
        parts = [_HEAD, _paragraph(openapi_schema["info"])]
        parts.append(
            '<p>For programs: <a href="/api/openapi.json">openapi.json</a>.<h2>Routes</h2>'
        )
        for path, operations in openapi_schema["paths"].items():
            for method, operation in operations.items():
                parts.append(f"<h3>{method.upper()} {escape(path)}</h3>{_operation(operation)}")
        parts.append("<h2>Shapes</h2>")
        for name, schema in openapi_schema["components"]["schemas"].items():
            fields = (
                _item(field, of, field in schema.get("required", ()))
                for field, of in schema["properties"].items()
            )
            parts.append(f'<h3 id="{escape(name)}">{escape(name)}</h3><ul>{"".join(fields)}</ul>')
        return "\n".join(parts).encode()


def _operation(operation: Json) -> str:
    items = [
        _item(f"{each['name']} ({each['in']})", each["schema"], each.get("required", False))
        for each in operation.get("parameters", ())
    ]
    for label, part in {"body": operation.get("requestBody", {}), **operation["responses"]}.items():
        for media in part.get("content", {}).values():
            items.append(_item(label, media.get("schema", {}), required=False))
    return f"{_paragraph(operation)}<ul>{''.join(items)}</ul>"


def _paragraph(part: Json) -> str:
    return f"<p>{escape(part.get('description', ''))}</p>"


def _item(label: str, schema: Json, required: bool) -> str:
    return f"<li><code>{escape(label)}</code>: {_type(schema)}{', required' if required else ''}"


def _type(schema: Json) -> str:
    if "$ref" in schema:
        name = escape(schema["$ref"].rpartition("/")[2])
        return f'<a href="#{name}">{name}</a>'
    if "oneOf" in schema:
        return " or ".join(map(_type, schema["oneOf"]))
    if "items" in schema:
        return f"list of {_type(schema['items'])}"
    return escape(" or ".join(map(repr, schema.get("enum", ()))) or str(schema.get("type", "any")))
