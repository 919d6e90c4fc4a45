"""moto's S3 server, which prints its port, and fails requests when told to.

python s3_server.py SWITCH HOST
"""

import itertools
import logging
import sys
from pathlib import Path

from moto.server import create_backend_app
from werkzeug.serving import make_server
from werkzeug.test import Client

moto, requests = create_backend_app("s3"), itertools.count(1)


def flaky(environ, respond):
    every = int(Path(sys.argv[1]).read_text() or 0)
    if every and next(requests) % every == 0:
        environ["wsgi.input"].read(int(environ.get("CONTENT_LENGTH") or 0))
        with Path(sys.argv[1]).with_name("failed").open("a") as log:
            log.write(environ["REQUEST_METHOD"] + "\n")
        respond("503 Slow Down", [("Content-Type", "application/xml")])
        return [b"<Error><Code>SlowDown</Code><Message>Slow down.</Message></Error>"]
    return moto(environ, respond)


if __name__ == "__main__":
    logging.getLogger("werkzeug").setLevel(logging.ERROR)
    Client(moto).put("/bucket")
    server = make_server(sys.argv[2], 0, flaky, threaded=True)
    print(server.port, flush=True)
    server.serve_forever()
