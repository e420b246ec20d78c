"""`tercet serve` on loopback, beside the Python API on the same images.

    python benchmarks/serving.py MODEL PHOTOS

PHOTOS has a subfolder for each identity. The clients run on the same cores as the server.
"""

import argparse
import asyncio
import json
import re
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from timing import figure, header, row

import tercet

CLIENTS, MIXED, TIMED, LONE = 32, 10_000, 1500, 200


class Client:
    """Bare HTTP, since a full client would take a good part of the cores."""

    async def connect(self, port):
        self.reader, self.writer = await asyncio.open_connection("127.0.0.1", port)
        return self

    async def __call__(self, request, **fields):
        parts = [
            b'--cut\r\nContent-Disposition: form-data; name="%s"%s\r\n\r\n%s\r\n'
            % (name.encode(), b'; filename="a"' * (name != "name"), value)
            for name, value in fields.items()
        ]
        body = b"".join(parts) + b"--cut--\r\n" * bool(parts)
        head = f"{request} HTTP/1.1\r\nHost: localhost\r\nContent-Length: {len(body)}\r\n"
        self.writer.write(
            f"{head}Content-Type: multipart/form-data; boundary=cut\r\n\r\n".encode() + body
        )
        head = await self.reader.readuntil(b"\r\n\r\n")
        reply = await self.reader.readexactly(int(re.search(rb"content-length: (\d+)", head)[1]))
        assert head.startswith(b"HTTP/1.1 200"), (request, reply)
        return reply


async def crowd(port, numbers, visit):
    async def visitor(client):
        for number in waiting:
            await visit(client, number)

    waiting, start = iter(numbers), time.perf_counter()
    await asyncio.gather(*[visitor(await Client().connect(port)) for _ in range(CLIENTS)])
    return time.perf_counter() - start


async def speed(port, gallery, images):
    client, direct, served = await Client().connect(port), [], []
    for image in images[:LONE]:
        start = time.perf_counter()
        gallery.identify_all(image)
        middle = time.perf_counter()
        await client("POST /identify", images=image)
        direct.append(middle - start)
        served.append(time.perf_counter() - middle)
    header("", "Python API", "HTTP")
    row(
        "a lone `identify`, ms",
        *(figure(1e3 * statistics.median(each)) for each in (direct, served)),
    )

    direct = served = 0
    for _ in range(2):
        start = time.perf_counter()
        list(gallery.identify_each(images))
        direct += (time.perf_counter() - start) / 2
        served += (
            await crowd(port, images, lambda client, each: client("POST /identify", images=each))
            / 2
        )
    row(
        "images per second",
        figure(TIMED / direct),
        f"{figure(TIMED / served)} ({direct / served:.0%})",
    )


async def endurance(port, process, images):
    expected = {each["name"] for each in await names(port)}

    async def visit(client, number):
        image, kind = images[number % len(images)], number % 100
        if kind < 10:
            await client("POST /enroll", name=b"%d" % number, images=image)
            expected.add(str(number))
        elif kind == 10 and number > 1000:
            await client(f"DELETE /identities?name={number - 1001}")
            expected.remove(str(number - 1001))
        elif kind < 20:
            await client("GET /identities?limit=12")
        elif kind < 25:
            await client("POST /verify", first=image, second=images[0])
        else:
            await client("POST /embed" if kind < 35 else "POST /identify", images=image)

    header("mixed requests", "per second", "server's MB")
    for done in range(MIXED // 5, MIXED + 1, MIXED // 5):
        seconds = await crowd(port, range(done - MIXED // 5, done), visit)
        held = re.search(r"VmRSS:\s*(\d+)", Path(f"/proc/{process}/status").read_text())[1]
        row(f"{done:,}", figure(MIXED / 5 / seconds), int(held) // 1000)
    assert {each["name"] for each in await names(port)} == expected


async def names(port):
    return json.loads(await (await Client().connect(port))("GET /identities"))["identities"]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model")
    parser.add_argument("photos", type=Path)
    options = parser.parse_args()
    images = [path.read_bytes() for path in sorted(options.photos.glob("*/*"))[:TIMED]]
    with tempfile.TemporaryDirectory() as scratch:
        gallery = tercet.Gallery(Path(scratch, "g.db"), options.model)
        for number in range(100):
            gallery.enroll(f"first {number}", images[-10 * number])
        command = [sys.executable, "-m", "tercet", "serve", gallery.name, "--port", "0"]
        with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as server:
            try:
                port = int(re.search(r":(\d+)/", server.stderr.readline())[1])
                asyncio.run(speed(port, gallery, images))
                asyncio.run(endurance(port, server.pid, images))
            finally:
                server.terminate()


if __name__ == "__main__":
    main()
