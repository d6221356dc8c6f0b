"""A small agent that runs in the sandbox: it asks its model over plain HTTP, and runs the Python that comes back."""

import json
import os
import sys
import urllib.error
import urllib.request

URL, KEY, MODEL = (os.environ[name] for name in ("OPENAI_BASE_URL", "OPENAI_API_KEY", "DSBENCH_MODEL"))


def post(body, url=f"{URL}/chat/completions", key=KEY):
    """The status and the text of the answer."""
    request = urllib.request.Request(url, json.dumps(body).encode(), {"Authorization": f"Bearer {key}"})
    try:
        return 200, urllib.request.urlopen(request).read().decode()
    except urllib.error.HTTPError as error:
        return error.code, error.read().decode()
    except urllib.error.URLError:
        return 0, ""


messages = [{"role": "user", "content": sys.stdin.read()}]
while True:
    status, text = post({"model": MODEL, "messages": messages})
    if status != 200:
        print(f"API error: {text}")
        sys.exit(0)  # As careless programs do.
    messages.append(json.loads(text)["choices"][0]["message"])
    if not messages[-1].get("tool_calls"):
        sys.exit(0 if messages[-1]["content"].strip() else 1)
    for call in messages[-1]["tool_calls"]:
        result = None
        exec(json.loads(call["function"]["arguments"])["code"])
        messages.append({"role": "tool", "tool_call_id": call["id"], "content": json.dumps(result)})
