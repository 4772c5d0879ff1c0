"""A Schema Registry mock on loopback that serves schemas by id and by subject version."""

import io
import json
import threading
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import fastavro

from tests.support.ports import HOST


class Registry(ThreadingHTTPServer):
    """Set `failure` to an HTTP status, or to "drop" to close each connection without a response."""

    def __init__(self):
        super().__init__((HOST, 0), _RequestHandler)
        self.url = f"http://{HOST}:{self.server_port}"
        self.failure = None
        self.requests = []
        self.documents = {}
        self._named_schemas = {}

    def register(self, schema, references=(), **response):
        """Register `schema` under its name, and return a function that encodes a record as a framed message.

        `response` overrides keys of the registry's response, and its `text` is served in place of `schema`.
        """
        schema_id = len(self.documents) + 1
        reference_entries = [{"name": name, "subject": name, "version": 1} for name in references]
        document = {
            "schema": response.pop("text", json.dumps(schema)),
            "references": reference_entries,
        } | response
        self.documents[f"/schemas/ids/{schema_id}"] = document
        version = {"subject": schema["name"], "version": 1, "id": schema_id}
        self.documents[f"/subjects/{schema['name']}/versions/1"] = document | version
        parsed = fastavro.parse_schema(schema, self._named_schemas)

        def encode_record(record):
            stream = io.BytesIO()
            fastavro.schemaless_writer(stream, parsed, record)
            return schema_id.to_bytes(5) + stream.getvalue()

        return encode_record


class _RequestHandler(BaseHTTPRequestHandler):
    def do_GET(self):
        self.server.requests.append(self.headers)
        status, body = 200, self.server.documents.get(self.path.partition("?")[0])
        if self.server.failure == "drop":
            return
        if self.server.failure:
            status, body = self.server.failure, {"error_code": self.server.failure, "message": "failed"}
        elif body is None:
            status, body = 404, {"error_code": 40403, "message": "Schema not found"}
        self.send_response(status)
        self.end_headers()
        self.wfile.write(b"<html>" if self.server.failure == 200 else json.dumps(body).encode())

    def log_message(self, *_):
        pass


@contextmanager
def running_registry(tls_context=None):
    with Registry() as registry:
        if tls_context:
            registry.socket = tls_context.wrap_socket(registry.socket, server_side=True)
            registry.url = registry.url.replace("http:", "https:")
        threading.Thread(target=registry.serve_forever, args=(0.01,), daemon=True).start()
        try:
            yield registry
        finally:
            registry.shutdown()


def record_schema(name, **fields):
    return {
        "type": "record",
        "name": name,
        "fields": [{"name": key, "type": field_type} for key, field_type in fields.items()],
    }
