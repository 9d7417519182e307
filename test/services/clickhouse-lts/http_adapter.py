"""Serves the subset of the ClickHouse HTTP interface that the tests need, backed by a chdb wheel with ClickHouse 25.8.

Usage: http_adapter.py DIRECTORY
"""
import re
import sys
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qsl, urlparse

from chdb.session import Session

# Every other URL parameter is a ClickHouse setting.
NON_SETTING_PARAMETERS = {"query", "query_id", "database", "default_format", "wait_end_of_query"}
CRLF_LENGTH = 2

directory = sys.argv[1]
session = Session(f"{directory}/data")
session_lock = threading.Lock()


def execute_statement(parameters, body):
    """Returns the response body.

    An INSERT has its statement in parameters["query"] and its rows in `body`. Any other statement is in `body`.
    """
    settings = [f"{name} = '{value}'" for name, value in parameters.items() if name not in NON_SETTING_PARAMETERS]
    if settings:
        session.query(f"SET {', '.join(settings)}")
    session.query(f"USE {parameters.get('database', 'default')}")
    if "query" not in parameters:
        return session.query(body.decode(), parameters.get("default_format", "JSON")).bytes()
    rows_path = f"{directory}/rows"
    with open(rows_path, "wb") as rows_file:
        rows_file.write(body)
    session.query(re.sub(r"\) SETTINGS ", f") FROM INFILE '{rows_path}' SETTINGS ", parameters["query"], count=1))
    return b""


class ClickHouseRequestHandler(BaseHTTPRequestHandler):
    def read_body(self):
        """Reads a body that has either a Content-Length header or chunked transfer encoding."""
        if "content-length" in self.headers:
            return self.rfile.read(int(self.headers["content-length"]))
        body = b""
        while True:
            chunk_size = int(self.rfile.readline(), 16)
            chunk = self.rfile.read(chunk_size + CRLF_LENGTH)[:-CRLF_LENGTH]
            if chunk_size == 0:
                return body
            body += chunk

    def do_POST(self):
        request_body = self.read_body()
        try:
            parameters = dict(parse_qsl(urlparse(self.path).query))
            with session_lock:
                response_body = execute_statement(parameters, request_body)
            status_code = 200
        except Exception as error:
            response_body = str(error).encode()
            status_code = 500
        self.send_response(status_code)
        self.send_header("connection", "close")
        self.end_headers()
        self.wfile.write(response_body)

    def log_message(self, *_):
        """Disables the access log."""


server = ThreadingHTTPServer(("127.0.0.1", 0), ClickHouseRequestHandler)
version = session.query("SELECT version()", "TSV").bytes().decode().strip()
print(f"{version} at http://127.0.0.1:{server.server_port}", flush=True)
server.serve_forever()
