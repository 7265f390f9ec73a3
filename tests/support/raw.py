"""A Produce request made by hand, for a record that the Python client cannot send."""

import socket
import struct
import time


def produce_raw(hosts, topic, value, header_name):
    """To partition 0. Each length must be below 64, so that its varint is one byte."""

    def sized(data):
        return bytes([2 * len(data)]) + data

    no_key, now_ms = b"\1", int(time.time() * 1000)
    record = sized(b"\0\0\0" + no_key + sized(value) + b"\2" + sized(header_name) + sized(b"v"))
    checked = struct.pack(">hiqqqhii", 0, 0, now_ms, now_ms, -1, -1, -1, 1) + record
    batch = struct.pack(">qiibI", 0, len(checked) + 9, -1, 2, _crc32c(checked)) + checked
    request = struct.pack(">hhihhhiih", 0, 7, 1, -1, -1, -1, 10_000, 1, len(topic)) + topic.encode()
    request += struct.pack(">iii", 1, 0, len(batch)) + batch
    host, port = hosts.split(":")
    with socket.create_connection((host, int(port)), 30) as broker:
        broker.sendall(struct.pack(">i", len(request)) + request)
        assert broker.recv(1000)[22 + len(topic) :][:2] == b"\0\0", "the broker refused it"


def _crc32c(data):
    crc = 0xFFFFFFFF
    for byte in data:
        crc ^= byte
        for _ in range(8):
            crc = crc >> 1 ^ 0x82F63B78 * (crc & 1)
    return crc ^ 0xFFFFFFFF
