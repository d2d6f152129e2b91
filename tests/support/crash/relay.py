"""Stands before the `openshell` command for each call that can change something, and does as the test says."""

import json
import os
import socket
import subprocess
import sys

address, *command = sys.argv[1:]
with socket.socket(socket.AF_UNIX) as test:
    test.connect(address)
    test.sendall(json.dumps({"words": command[1:], "caller": os.getppid()}).encode() + b"\n")
    order, status = test.recv(4096), 0
    if order == b"do":
        status = subprocess.call(command)
        test.sendall(b"failed" if status else b"done")
        order = test.recv(4096)
if order != b"go":
    sys.exit(order.decode())
sys.exit(status)
