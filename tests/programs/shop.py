"""An application that asks Redis and PostgreSQL for each request, and a changing load for it."""

import http.client
import http.server
import random
import socket
import struct
import sys
import time


def ask_postgres(server, kind, body):
    server.write(kind + struct.pack("!I", len(body) + 4) + body)
    server.flush()
    while kind != b"Z":
        kind, length = struct.unpack("!cI", server.read(5))
        server.read(length - 4)


def serve(port, *others):
    redis, postgres = (socket.create_connection(("127.0.0.1", it)).makefile("rwb") for it in others)
    ask_postgres(postgres, b"", b"\0\3\0\0user\0postgres\0\0")

    class Handler(http.server.BaseHTTPRequestHandler):
        def do_GET(self):
            redis.write(b"INCR visits\r\n")
            redis.flush()
            redis.readline()
            ask_postgres(postgres, b"Q", b"select count(*) from generate_series(1, 1000)\0")
            self.wfile.write(b"HTTP/1.0 200 OK\r\nContent-Length: 0\r\n\r\n")

    http.server.HTTPServer(("127.0.0.1", port), Handler).serve_forever()


def load(port, seconds):
    random.seed(1)
    front, end, served = http.client.HTTPConnection("127.0.0.1", port), time.time() + seconds, 0
    while time.time() < end:
        rate, change = random.choice([20, 100, 300, 600]), time.time() + random.uniform(2, 15)
        while time.time() < min(change, end):
            time.sleep(random.expovariate(rate))
            front.request("GET", "/")
            reply = front.getresponse()
            assert (reply.read(), reply.status) == (b"", 200)
            served += 1
    print(served)


{"serve": serve, "load": load}[sys.argv[1]](*map(int, sys.argv[2:]))
