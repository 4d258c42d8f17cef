"""Writes and reads spans with the OpenTelemetry SDK.

spans.py call FILE    as host h1, calls a server on h0 that has a true clock
spans.py serve FILE   that server
spans.py read FILE    prints each span's host, id, parent, start and end
"""

import os
import select
import subprocess
import sys
from pathlib import Path

from opentelemetry import propagate
from opentelemetry.exporter.otlp.json.file.trace_exporter import FileSpanExporter
from opentelemetry.proto_json.collector.trace.v1.trace_service import ExportTraceServiceRequest
from opentelemetry.sdk.resources import Resource
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import SimpleSpanProcessor
from opentelemetry.trace import Tracer

CALLS = 30


def tracer(host: str, path: str) -> Tracer:
    """Both hosts append to one file, as a collector would."""
    provider = TracerProvider(resource=Resource({"host.name": host}))
    provider.add_span_processor(SimpleSpanProcessor(FileSpanExporter(path)))
    return provider.get_tracer("rig")


def call(path: str) -> None:
    """Each call is the parent of one of the server's spans."""
    own = tracer("h1", path)
    with subprocess.Popen(
        [sys.executable, __file__, "serve", path],
        env={**os.environ, "LD_PRELOAD": ""},
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        text=True,
    ) as server:
        assert server.stdin
        assert server.stdout
        for _ in range(CALLS):
            with own.start_as_current_span("call"):
                headers: dict[str, str] = {}
                propagate.inject(headers)
                print(headers["traceparent"], file=server.stdin, flush=True)
                server.stdout.readline()
            select.select([], [], [], 0.1)


def serve(path: str) -> None:
    """Answers each line."""
    own = tracer("h0", path)
    for line in sys.stdin:
        own.start_span("serve", propagate.extract({"traceparent": line.strip()})).end()
        print(flush=True)


def read(path: str) -> None:
    """Parses with the SDK's own types."""
    for line in Path(path).read_text().splitlines():
        for group in ExportTraceServiceRequest.from_json(line).resource_spans:
            assert group.resource
            host = next(it.value for it in group.resource.attributes if it.key == "host.name")
            assert host
            for span in (span for scope in group.scope_spans for span in scope.spans):
                ids = ((it or b"\0").hex() for it in (span.span_id, span.parent_span_id))
                times = (span.start_time_unix_nano, span.end_time_unix_nano)
                print(host.string_value, *ids, *times)


{"call": call, "serve": serve, "read": read}[sys.argv[1]](sys.argv[2])
