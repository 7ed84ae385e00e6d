"""`scripted_model.py LOG COMMAND...` runs a coding agent beside a model that does as its standard input says.

Start it in a network namespace of its own. Whenever the agent asks the model, this prints a line of JSON with what the
model has just been told, and waits for a line with the tools to call, or with none to finish the answer. The prompt of
each conversation names it, as `[script NAME]`.
"""

import fcntl
import json
import os
import queue
import re
import socket
import struct
import sys
import threading
from collections import defaultdict
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from subprocess import DEVNULL
from uuid import uuid4

from writeguard.testing import Sandbox

PORT = 8080
SIOCSIFFLAGS, IFF_UP = 0x8914, 1
replies, printing = defaultdict(queue.Queue), threading.Lock()


def report(**facts):
    with printing:
        print(json.dumps(facts), flush=True)


def texts(value, without=()):
    if isinstance(value, dict) and not (value.get("type") in without or value.keys() & without):
        yield from texts(list(value.values()), without)
    elif isinstance(value, list):
        for item in value:
            yield from texts(item, without)
    elif isinstance(value, str):
        yield value


def is_the_models(item):
    return item.get("role") in ("assistant", "model") or item.get("type", "").endswith("_call")


def next_calls(request):
    items = request.get("messages") or request.get("input") or request.get("contents") or []
    prompts = texts([item for item in items if not is_the_models(item)], {"tool_result", "functionResponse"})
    names = re.findall(r"\[script (\w+)]", "\n".join(prompts))
    if not (names and request.get("tools")):
        return []  # a title, or some other errand
    news = items[max((number + 1 for number, item in enumerate(items) if is_the_models(item)), default=0) :]
    report(conversation=names[-1], heard="\n".join(texts(news)), tools=request["tools"])
    return replies[names[-1]].get()


def as_anthropic(calls):
    usage = {"input_tokens": 1, "output_tokens": 1}
    message = {"id": f"msg_{uuid4().hex}", "type": "message", "role": "assistant", "model": "scripted", "content": []}
    yield {"type": "message_start", "message": message | {"usage": usage}}
    for index, call in enumerate(calls or [None]):
        block, delta = {"type": "text", "text": ""}, {"type": "text_delta", "text": "Done."}
        if call:
            block = {"type": "tool_use", "id": f"toolu_{uuid4().hex}", "name": call["name"], "input": {}}
            delta = {"type": "input_json_delta", "partial_json": json.dumps(call["input"])}
        yield {"type": "content_block_start", "index": index, "content_block": block}
        yield {"type": "content_block_delta", "index": index, "delta": delta}
        yield {"type": "content_block_stop", "index": index}
    yield {"type": "message_delta", "delta": {"stop_reason": "tool_use" if calls else "end_turn"}, "usage": usage}
    yield {"type": "message_stop"}


def as_openai(calls):
    response = {"id": f"resp_{uuid4().hex}"}
    yield {"type": "response.created", "response": response}
    for call in calls or [None]:
        item = {"type": "message", "role": "assistant", "content": [{"type": "output_text", "text": "Done."}]}
        if call and isinstance(call["input"], str):
            item = {"type": "custom_tool_call", "call_id": uuid4().hex, **call}
        elif call:
            item = {"type": "function_call", "call_id": uuid4().hex, **call}
            item["arguments"] = json.dumps(item.pop("input"))
        yield {"type": "response.output_item.done", "item": item}
    yield {"type": "response.completed", "response": response}


def as_google(calls):
    parts = [{"functionCall": {"name": call["name"], "args": call["input"]}} for call in calls] or [{"text": "Done."}]
    yield {"candidates": [{"content": {"role": "model", "parts": parts}, "finishReason": "STOP"}]}


class Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        request = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        forms = {"/messages": as_anthropic, "/responses": as_openai, ":streamGenerateContent": as_google}
        path = self.path.partition("?")[0]
        if (form := next((form for end, form in forms.items() if path.endswith(end)), None)) is None:
            return self.send_error(404)
        events = form(next_calls(request))
        self.send_response(200)
        self.send_header("Content-Type", "text/event-stream")
        self.end_headers()
        for event in events:
            kind = f"event: {event['type']}\n" if "type" in event else ""
            self.wfile.write(f"{kind}data: {json.dumps(event)}\n\n".encode())
        return None

    def log_message(self, *_):
        pass


def follow_the_script():
    for line in sys.stdin:
        reply = json.loads(line)
        replies[reply["conversation"]].put(reply["calls"])


assert [name for _, name in socket.if_nameindex()] == ["lo"], "an agent may have nothing but loopback"
with socket.socket() as any_socket:
    fcntl.ioctl(any_socket, SIOCSIFFLAGS, struct.pack("16sH22x", b"lo", IFF_UP))
server = ThreadingHTTPServer(("127.0.0.1", PORT), Handler)
server.handle_error = lambda *_: None  # an agent that is killed doesn't read its answer
for work in (server.serve_forever, follow_the_script):
    threading.Thread(target=work, daemon=True).start()
with open(sys.argv[1], "ab") as log:
    agent = Sandbox(os.environ["WRITEGUARD_SANDBOX"]).popen(sys.argv[2:], stdin=DEVNULL, stdout=log, stderr=log)
report(pid=agent.pid)
report(status=agent.wait())
os._exit(0)  # its threads are still reading
