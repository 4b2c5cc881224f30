from warpcm.v1 import inspect_pb2 as _inspect_pb2
from warpcm.v1 import service_pb2 as _service_pb2
from warpcm.v1 import types_pb2 as _types_pb2
from google.protobuf.internal import containers as _containers
from google.protobuf import descriptor as _descriptor
from google.protobuf import message as _message
from typing import ClassVar as _ClassVar, Iterable as _Iterable, Mapping as _Mapping, Optional as _Optional, Union as _Union

DESCRIPTOR: _descriptor.FileDescriptor

class AttachRequest(_message.Message):
    __slots__ = ["accept", "bind", "call_id", "cancel", "connect", "ended", "initiate", "inspected", "listen", "reject", "respond", "restore", "with_socket"]
    ACCEPT_FIELD_NUMBER: _ClassVar[int]
    BIND_FIELD_NUMBER: _ClassVar[int]
    CALL_ID_FIELD_NUMBER: _ClassVar[int]
    CANCEL_FIELD_NUMBER: _ClassVar[int]
    CONNECT_FIELD_NUMBER: _ClassVar[int]
    ENDED_FIELD_NUMBER: _ClassVar[int]
    INITIATE_FIELD_NUMBER: _ClassVar[int]
    INSPECTED_FIELD_NUMBER: _ClassVar[int]
    LISTEN_FIELD_NUMBER: _ClassVar[int]
    REJECT_FIELD_NUMBER: _ClassVar[int]
    RESPOND_FIELD_NUMBER: _ClassVar[int]
    RESTORE_FIELD_NUMBER: _ClassVar[int]
    WITH_SOCKET_FIELD_NUMBER: _ClassVar[int]
    accept: _types_pb2.Accept
    bind: Bind
    call_id: int
    cancel: Cancel
    connect: _types_pb2.Connect
    ended: _containers.RepeatedCompositeFieldContainer[Ended]
    initiate: Initiate
    inspected: Inspected
    listen: _service_pb2.ListenRequest
    reject: _service_pb2.RejectRequest
    respond: Respond
    restore: _types_pb2.Connection
    with_socket: bool
    def __init__(self, call_id: _Optional[int] = ..., with_socket: bool = ..., bind: _Optional[_Union[Bind, _Mapping]] = ..., connect: _Optional[_Union[_types_pb2.Connect, _Mapping]] = ..., listen: _Optional[_Union[_service_pb2.ListenRequest, _Mapping]] = ..., initiate: _Optional[_Union[Initiate, _Mapping]] = ..., respond: _Optional[_Union[Respond, _Mapping]] = ..., accept: _Optional[_Union[_types_pb2.Accept, _Mapping]] = ..., reject: _Optional[_Union[_service_pb2.RejectRequest, _Mapping]] = ..., cancel: _Optional[_Union[Cancel, _Mapping]] = ..., restore: _Optional[_Union[_types_pb2.Connection, _Mapping]] = ..., ended: _Optional[_Iterable[_Union[Ended, _Mapping]]] = ..., inspected: _Optional[_Union[Inspected, _Mapping]] = ...) -> None: ...

class AttachResponse(_message.Message):
    __slots__ = ["attached", "bound", "call_id", "disconnect", "done", "dropped", "expired", "failed", "handoff", "inspect", "listening", "port", "request", "restored", "token"]
    ATTACHED_FIELD_NUMBER: _ClassVar[int]
    BOUND_FIELD_NUMBER: _ClassVar[int]
    CALL_ID_FIELD_NUMBER: _ClassVar[int]
    DISCONNECT_FIELD_NUMBER: _ClassVar[int]
    DONE_FIELD_NUMBER: _ClassVar[int]
    DROPPED_FIELD_NUMBER: _ClassVar[int]
    EXPIRED_FIELD_NUMBER: _ClassVar[int]
    FAILED_FIELD_NUMBER: _ClassVar[int]
    HANDOFF_FIELD_NUMBER: _ClassVar[int]
    INSPECT_FIELD_NUMBER: _ClassVar[int]
    LISTENING_FIELD_NUMBER: _ClassVar[int]
    PORT_FIELD_NUMBER: _ClassVar[int]
    REQUEST_FIELD_NUMBER: _ClassVar[int]
    RESTORED_FIELD_NUMBER: _ClassVar[int]
    TOKEN_FIELD_NUMBER: _ClassVar[int]
    attached: _service_pb2.ListPortsResponse
    bound: str
    call_id: int
    disconnect: int
    done: _service_pb2.RejectResponse
    dropped: Failed
    expired: Ended
    failed: Failed
    handoff: Handoff
    inspect: Inspect
    listening: _service_pb2.Listening
    port: _service_pb2.WatchEventsResponse
    request: _types_pb2.Connection
    restored: int
    token: bytes
    def __init__(self, call_id: _Optional[int] = ..., token: _Optional[bytes] = ..., attached: _Optional[_Union[_service_pb2.ListPortsResponse, _Mapping]] = ..., failed: _Optional[_Union[Failed, _Mapping]] = ..., done: _Optional[_Union[_service_pb2.RejectResponse, _Mapping]] = ..., bound: _Optional[str] = ..., handoff: _Optional[_Union[Handoff, _Mapping]] = ..., listening: _Optional[_Union[_service_pb2.Listening, _Mapping]] = ..., request: _Optional[_Union[_types_pb2.Connection, _Mapping]] = ..., dropped: _Optional[_Union[Failed, _Mapping]] = ..., restored: _Optional[int] = ..., expired: _Optional[_Union[Ended, _Mapping]] = ..., disconnect: _Optional[int] = ..., port: _Optional[_Union[_service_pb2.WatchEventsResponse, _Mapping]] = ..., inspect: _Optional[_Union[Inspect, _Mapping]] = ...) -> None: ...

class Bind(_message.Message):
    __slots__ = ["ipv6_only", "local", "options", "reuse_addr"]
    IPV6_ONLY_FIELD_NUMBER: _ClassVar[int]
    LOCAL_FIELD_NUMBER: _ClassVar[int]
    OPTIONS_FIELD_NUMBER: _ClassVar[int]
    REUSE_ADDR_FIELD_NUMBER: _ClassVar[int]
    ipv6_only: bool
    local: str
    options: _types_pb2.SocketOptions
    reuse_addr: bool
    def __init__(self, local: _Optional[str] = ..., options: _Optional[_Union[_types_pb2.SocketOptions, _Mapping]] = ..., reuse_addr: bool = ..., ipv6_only: bool = ...) -> None: ...

class Cancel(_message.Message):
    __slots__ = []
    def __init__(self) -> None: ...

class Ended(_message.Message):
    __slots__ = ["error", "id"]
    ERROR_FIELD_NUMBER: _ClassVar[int]
    ID_FIELD_NUMBER: _ClassVar[int]
    error: _types_pb2.Error
    id: int
    def __init__(self, id: _Optional[int] = ..., error: _Optional[_Union[_types_pb2.Error, _Mapping]] = ...) -> None: ...

class Failed(_message.Message):
    __slots__ = ["connection", "error"]
    CONNECTION_FIELD_NUMBER: _ClassVar[int]
    ERROR_FIELD_NUMBER: _ClassVar[int]
    connection: _types_pb2.Connection
    error: _types_pb2.Error
    def __init__(self, error: _Optional[_Union[_types_pb2.Error, _Mapping]] = ..., connection: _Optional[_Union[_types_pb2.Connection, _Mapping]] = ...) -> None: ...

class Handoff(_message.Message):
    __slots__ = ["await_first_fpdu", "connection", "elapsed_us", "first_send_delay_us", "nudge", "read_nop_due", "received", "sent"]
    AWAIT_FIRST_FPDU_FIELD_NUMBER: _ClassVar[int]
    CONNECTION_FIELD_NUMBER: _ClassVar[int]
    ELAPSED_US_FIELD_NUMBER: _ClassVar[int]
    FIRST_SEND_DELAY_US_FIELD_NUMBER: _ClassVar[int]
    NUDGE_FIELD_NUMBER: _ClassVar[int]
    READ_NOP_DUE_FIELD_NUMBER: _ClassVar[int]
    RECEIVED_FIELD_NUMBER: _ClassVar[int]
    SENT_FIELD_NUMBER: _ClassVar[int]
    await_first_fpdu: bool
    connection: _types_pb2.Connection
    elapsed_us: int
    first_send_delay_us: int
    nudge: bool
    read_nop_due: bool
    received: Position
    sent: Position
    def __init__(self, connection: _Optional[_Union[_types_pb2.Connection, _Mapping]] = ..., sent: _Optional[_Union[Position, _Mapping]] = ..., received: _Optional[_Union[Position, _Mapping]] = ..., read_nop_due: bool = ..., await_first_fpdu: bool = ..., first_send_delay_us: _Optional[int] = ..., nudge: bool = ..., elapsed_us: _Optional[int] = ...) -> None: ...

class Initiate(_message.Message):
    __slots__ = ["offer", "timeout_us"]
    OFFER_FIELD_NUMBER: _ClassVar[int]
    TIMEOUT_US_FIELD_NUMBER: _ClassVar[int]
    offer: _types_pb2.Offer
    timeout_us: int
    def __init__(self, offer: _Optional[_Union[_types_pb2.Offer, _Mapping]] = ..., timeout_us: _Optional[int] = ...) -> None: ...

class Inspect(_message.Message):
    __slots__ = ["ids"]
    IDS_FIELD_NUMBER: _ClassVar[int]
    ids: _containers.RepeatedScalarFieldContainer[int]
    def __init__(self, ids: _Optional[_Iterable[int]] = ...) -> None: ...

class Inspected(_message.Message):
    __slots__ = ["snapshots"]
    SNAPSHOTS_FIELD_NUMBER: _ClassVar[int]
    snapshots: _containers.RepeatedCompositeFieldContainer[Snapshot]
    def __init__(self, snapshots: _Optional[_Iterable[_Union[Snapshot, _Mapping]]] = ...) -> None: ...

class Position(_message.Message):
    __slots__ = ["offset", "reads", "sends"]
    OFFSET_FIELD_NUMBER: _ClassVar[int]
    READS_FIELD_NUMBER: _ClassVar[int]
    SENDS_FIELD_NUMBER: _ClassVar[int]
    offset: int
    reads: int
    sends: int
    def __init__(self, offset: _Optional[int] = ..., sends: _Optional[int] = ..., reads: _Optional[int] = ...) -> None: ...

class Respond(_message.Message):
    __slots__ = ["timeout_us"]
    TIMEOUT_US_FIELD_NUMBER: _ClassVar[int]
    timeout_us: int
    def __init__(self, timeout_us: _Optional[int] = ...) -> None: ...

class Snapshot(_message.Message):
    __slots__ = ["engine", "id", "tcp", "waits"]
    ENGINE_FIELD_NUMBER: _ClassVar[int]
    ID_FIELD_NUMBER: _ClassVar[int]
    TCP_FIELD_NUMBER: _ClassVar[int]
    WAITS_FIELD_NUMBER: _ClassVar[int]
    engine: _inspect_pb2.Engine
    id: int
    tcp: _inspect_pb2.TCP
    waits: _containers.RepeatedScalarFieldContainer[_inspect_pb2.Wait]
    def __init__(self, id: _Optional[int] = ..., engine: _Optional[_Union[_inspect_pb2.Engine, _Mapping]] = ..., tcp: _Optional[_Union[_inspect_pb2.TCP, _Mapping]] = ..., waits: _Optional[_Iterable[_Union[_inspect_pb2.Wait, str]]] = ...) -> None: ...
