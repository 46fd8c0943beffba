"""What the three protocols share on the wire."""

import json

from tests.support.providers.conversation import Invalid, require


def event(data, named=True):
    name = f"event: {data['type']}\n" if named else ""
    return f"{name}data: {json.dumps(data)}\n\n"


def halves(text):
    """Two deltas, so that a client has to join them."""
    middle = len(text) // 2
    return [part for part in (text[:middle], text[middle:]) if part]


def content_of(content, texts, image):
    """The text and the number of images in a string or a list of parts."""
    if isinstance(content, str):
        return content, 0
    kinds = [part["type"] for part in content]
    require(set(kinds) <= {*texts, image}, f"Invalid content types here: {kinds}.")
    return "\n\n".join(p["text"] for p in content if p["type"] in texts), kinds.count(image)


def code_of(arguments, status=400):
    try:
        return str(json.loads(arguments).get("code", ""))
    except ValueError:
        raise Invalid("Failed to parse tool call arguments as JSON.", status) from None


def known_fields(fields, allowed):
    unknown = sorted(set(fields) - set(allowed.split()))
    require(not unknown, f"Unknown parameter: {unknown}.", code="unknown_parameter")


def openai_error(status, message, code):
    kind = "server_error" if status >= 500 else "invalid_request_error"
    code = code or {401: "invalid_api_key", 429: "rate_limit_exceeded"}.get(status)
    return {"error": {"message": message, "type": kind, "param": None, "code": code}}
