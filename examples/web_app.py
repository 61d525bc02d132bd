"""A sign-up page under test, served by several worker processes.

    python web_app.py                      four workers on http://127.0.0.1:8000
    gunicorn --workers 4 web_app:app       or any WSGI server, once the experiment exists
    pmbandit refresh signup.db             from cron, say every hour

The database is signup.db, or the path or URL in PMBANDIT_DATABASE.
"""

import argparse
import functools
import multiprocessing
import os
import signal
import socket
import sys
import uuid
from http.cookies import SimpleCookie
from wsgiref.simple_server import WSGIRequestHandler, WSGIServer

import pmbandit as pmb

DATABASE = os.environ.get("PMBANDIT_DATABASE", "signup.db")
BUTTONS = {"old": "Sign up", "new": "Try it for free"}


# --8<-- [start:app]
@functools.cache
def experiment():
    return pmb.Experiment(DATABASE)


def app(request, respond):
    cookie = SimpleCookie(request.get("HTTP_COOKIE", "")).get("visitor")
    visitor = cookie.value if cookie and cookie.value.isalnum() else uuid.uuid4().hex
    status, page = "404 Not Found", "There is no such page."
    match request["REQUEST_METHOD"], request["PATH_INFO"]:
        case "GET", "/":
            text = BUTTONS[experiment().assign(visitor).arm]
            status, page = "200 OK", f'<form method="post"><button>{text}</button></form>'
        case "POST", "/":
            status, page = "200 OK", "Welcome!"
            try:
                experiment().record(visitor, 1)
            except pmb.UnknownUnit:
                page = "Welcome! You came without seeing the page, so you are not in the test."
    remember = f"visitor={visitor}; Max-Age=31536000; HttpOnly; SameSite=Lax"
    respond(status, [("Content-Type", "text/html; charset=utf-8"), ("Set-Cookie", remember)])
    return [page.encode()]


# --8<-- [end:app]


def work(listener):
    server = WSGIServer(listener.getsockname(), WSGIRequestHandler, bind_and_activate=False)
    server.socket, (server.server_name, server.server_port) = listener, listener.getsockname()
    server.setup_environ()
    server.set_app(app)
    server.serve_forever()


if __name__ == "__main__":
    parser = argparse.ArgumentParser()
    parser.add_argument("--port", type=int, default=8000)
    parser.add_argument("--workers", type=int, default=4)
    options = parser.parse_args()
    try:
        experiment()
    except (FileNotFoundError, ValueError):
        pmb.Experiment.create(DATABASE, list(BUTTONS), control="old")

    listener = socket.create_server(("127.0.0.1", options.port))
    new = multiprocessing.get_context("spawn").Process
    workers = [new(target=work, args=[listener], daemon=True) for _ in range(options.workers)]
    signal.signal(signal.SIGTERM, lambda *_: sys.exit())  # The workers then end too.
    for worker in workers:
        worker.start()
    print(f"http://127.0.0.1:{listener.getsockname()[1]}", flush=True)
    workers[0].join()
