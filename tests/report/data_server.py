"""Prints one run's scalars as TensorBoard's default loader, its data server, gives them.

It is a program of its own, because a process that has used gRPC cannot safely fork.
"""

import json
import pathlib
import subprocess
import sys
import tempfile
import time

import grpc
import tensorboard_data_server
from tensorboard.context import RequestContext
from tensorboard.data import grpc_provider


def once_there(get):
    deadline = time.monotonic() + 60
    while not (found := get()):
        assert time.monotonic() < deadline, "The data server gives nothing."
        time.sleep(0.02)
    return found


def scalars_of(run, port_file):
    command = [tensorboard_data_server.server_binary(), "--logdir", run, "--reload", "once"]
    command += ["--host", "127.0.0.1", "--port", "0", "--port-file", port_file]
    command += ["--samples-per-plugin", "scalars=all", "--die-after-stdin"]
    with subprocess.Popen(command, stdin=subprocess.PIPE):
        port = once_there(lambda: port_file.exists() and port_file.read_text().strip())
        address = f"127.0.0.1:{port}"
        with grpc.insecure_channel(address, [("grpc.enable_http_proxy", 0)]) as channel:
            provider = grpc_provider.GrpcDataProvider(address, grpc_provider.make_stub(channel))
            query = {"experiment_id": "", "plugin_name": "scalars", "downsample": 10**6}
            runs = once_there(lambda: provider.read_scalars(RequestContext(), **query))
    assert list(runs) == ["."], "TensorBoard would show another run."
    return {tag: [(p.step, p.value) for p in points] for tag, points in runs["."].items()}


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        print(json.dumps(scalars_of(sys.argv[1], pathlib.Path(scratch, "port"))))
