"""Sends one message and prints the reply, with nothing but code that protoc generates.

This is the pattern for any language with gRPC. Python programs are better served by the warpcm
package. To try it against "cmctl listen --echo 127.0.0.1:7174", from the repository's root:

    python3 -m grpc_tools.protoc -I api --python_out=examples/grpc --grpc_python_out=examples/grpc api/warpcm/v1/*.proto
    python3 examples/grpc/client.py "$WARPCM_SOCKET" 127.0.0.1:7174 hello
"""

import queue
import sys

import grpc

from warpcm.v1 import hosted_pb2, service_pb2_grpc, types_pb2


def main(socket: str, remote: str, text: str) -> None:
    """Runs one connection, which is one call of Open."""
    requests: queue.SimpleQueue[hosted_pb2.OpenRequest | None] = queue.SimpleQueue()
    requests.put(hosted_pb2.OpenRequest(connect=types_pb2.Connect(remote=remote)))
    requests.put(hosted_pb2.OpenRequest(id=1, send=hosted_pb2.Send(data=text.encode())))

    with grpc.insecure_channel(f"unix:{socket}", [("grpc.default_authority", "localhost")]) as channel:
        daemon = service_pb2_grpc.ConnectionManagerServiceStub(channel)
        reply = b""
        try:
            for response in daemon.Open(iter(requests.get, None)):
                if response.HasField("established"):
                    print(f"connected to {response.established.remote}")
                elif response.HasField("message"):
                    reply += response.message.data
                    if not response.message.more:  # a long message comes in parts
                        print(f"the peer says {reply!r}")
                        reply = b""
                        requests.put(None)  # closing the sending side disconnects in order
        except grpc.RpcError as failure:  # the status is OK only if nothing was lost
            details = dict(failure.trailing_metadata() or ()).get("warpcm-error-bin")
            if not details:
                sys.exit(f"cannot reach the daemon: {failure.details()}")
            error = types_pb2.Error.FromString(details)
            sys.exit(f"{types_pb2.Code.Name(error.code)} in {types_pb2.Phase.Name(error.phase)}: {error.message}")


if __name__ == "__main__":
    if len(sys.argv) != 4:
        sys.exit(f"usage: {sys.argv[0]} SOCKET IP:PORT TEXT")
    main(*sys.argv[1:])
