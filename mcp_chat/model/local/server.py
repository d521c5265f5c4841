"""A child process that serves one GGUF file. It prints its base URL, and exits when stdin closes."""

import json
import os
import sys
from pathlib import Path

import xllamacpp


def serve_model(model_path: str, api_key: str, context_window: int, cache_directory: str) -> None:
    params = xllamacpp.CommonParams()
    params.model.path = model_path
    params.model_alias = {Path(model_path).stem}
    params.hostnames = ["127.0.0.1"]
    params.api_keys = [api_key]
    params.ui = False
    params.n_ctx = context_window
    params.n_parallel = 1
    params.use_jinja = True
    params.slot_save_path = cache_directory + os.sep
    params.warmup = False  # the first request has the same effect
    server = xllamacpp.Server(params)
    print(server.listening_address, flush=True)
    sys.stdin.read()
    os._exit(0)  # a response in progress would block a normal exit


if __name__ == "__main__":
    serve_model(**json.loads(sys.stdin.buffer.readline()))  # read as UTF-8, regardless of the system code page
