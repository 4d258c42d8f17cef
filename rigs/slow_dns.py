"""slow_dns.py SECONDS: a name server on 127.0.0.1 that answers nodeN with 10.77.0.N, that late."""

import re
import socket
import sys
import threading

HEADER = 12
TYPE_A = b"\0\1"


def reply(query: bytes) -> bytes:
    """Other names do not exist, and other types have no records."""
    end = query.index(0, HEADER) + 5
    found = re.fullmatch(rb"node(\d+)", query[HEADER + 1 : HEADER + 1 + query[HEADER]])
    answer = b""
    if found and query[end - 4 : end - 2] == TYPE_A:
        answer = b"\xc0\x0c\0\1\0\1\0\0\0\x1e\0\4" + bytes([10, 77, 0, int(found[1])])
    flags = b"\x81\x80" if found else b"\x81\x83"
    counts = bytes([0, 1, 0, bool(answer), 0, 0, 0, 0])
    return query[:2] + flags + counts + query[HEADER:end] + answer


with socket.socket(socket.AF_INET, socket.SOCK_DGRAM) as server:
    server.bind(("127.0.0.1", 53))
    print("ready", flush=True)
    while True:
        packet, client = server.recvfrom(512)
        threading.Timer(float(sys.argv[1]), server.sendto, (reply(packet), client)).start()
