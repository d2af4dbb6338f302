"""A gRPC server and client with raw messages: grpc_echo.py serve ADDRESS, or grpc_echo.py call ADDRESS HOST CA_FILE."""

import queue
import sys
from concurrent import futures

import grpc


def echo(requests, context):
    context.set_trailing_metadata([("ended", "well")])
    yield from requests


def fail(request, context):
    context.abort(grpc.StatusCode.NOT_FOUND, "no such thing")


def serve(address):
    methods = {"Echo": grpc.stream_stream_rpc_method_handler(echo), "Fail": grpc.unary_unary_rpc_method_handler(fail)}
    server = grpc.server(futures.ThreadPoolExecutor(4), [grpc.method_handlers_generic_handler("test", methods)])
    server.add_insecure_port(address)
    server.start()
    server.wait_for_termination()


def call(address, host, ca_file):
    with open(ca_file, "rb") as file:
        credentials = grpc.ssl_channel_credentials(file.read())
    options = [("grpc.ssl_target_name_override", host), ("grpc.default_authority", host)]
    channel = grpc.secure_channel("ipv4:" + address, credentials, options)

    # Each message must come back before the next is sent.
    outbox = queue.Queue()
    replies = channel.stream_stream("/test/Echo")(iter(outbox.get, None), timeout=50)
    for size in [1, 0, 100, 2_000_000, 7]:
        outbox.put(b"m" * size)
        print(len(next(replies)), end=" ")
    outbox.put(None)
    print(list(replies), replies.code().name, dict(replies.trailing_metadata())["ended"], end=" ")
    try:
        channel.unary_unary("/test/Fail")(b"", timeout=50)
    except grpc.RpcError as error:
        print(error.code().name, error.details())


{"serve": serve, "call": call}[sys.argv[1]](*sys.argv[2:])
