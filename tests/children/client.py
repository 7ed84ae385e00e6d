"""A client of the document server: sends each line of standard input, and prints the reply."""

import json
import sys

from websockets.sync.client import connect

with connect(sys.argv[1], proxy=None) as socket:
    for line in sys.stdin:
        socket.send(line)
        print(next(text for text in socket if json.loads(text)["type"] in ("ok", "error")), flush=True)
