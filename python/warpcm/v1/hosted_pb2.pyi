from warpcm.v1 import types_pb2 as _types_pb2
from google.protobuf.internal import containers as _containers
from google.protobuf import descriptor as _descriptor
from google.protobuf import message as _message
from typing import ClassVar as _ClassVar, Iterable as _Iterable, Mapping as _Mapping, Optional as _Optional, Union as _Union

DESCRIPTOR: _descriptor.FileDescriptor

class CancelReceive(_message.Message):
    __slots__ = []
    def __init__(self) -> None: ...

class CompareSwap(_message.Message):
    __slots__ = ["compare", "offset", "stag", "swap"]
    COMPARE_FIELD_NUMBER: _ClassVar[int]
    OFFSET_FIELD_NUMBER: _ClassVar[int]
    STAG_FIELD_NUMBER: _ClassVar[int]
    SWAP_FIELD_NUMBER: _ClassVar[int]
    compare: int
    offset: int
    stag: int
    swap: int
    def __init__(self, stag: _Optional[int] = ..., offset: _Optional[int] = ..., compare: _Optional[int] = ..., swap: _Optional[int] = ...) -> None: ...

class Completion(_message.Message):
    __slots__ = ["data", "id", "more", "original"]
    DATA_FIELD_NUMBER: _ClassVar[int]
    ID_FIELD_NUMBER: _ClassVar[int]
    MORE_FIELD_NUMBER: _ClassVar[int]
    ORIGINAL_FIELD_NUMBER: _ClassVar[int]
    data: bytes
    id: int
    more: bool
    original: int
    def __init__(self, id: _Optional[int] = ..., data: _Optional[bytes] = ..., more: bool = ..., original: _Optional[int] = ...) -> None: ...

class DeregisterRequest(_message.Message):
    __slots__ = ["region_id"]
    REGION_ID_FIELD_NUMBER: _ClassVar[int]
    region_id: int
    def __init__(self, region_id: _Optional[int] = ...) -> None: ...

class DeregisterResponse(_message.Message):
    __slots__ = []
    def __init__(self) -> None: ...

class Disconnected(_message.Message):
    __slots__ = ["error"]
    ERROR_FIELD_NUMBER: _ClassVar[int]
    error: _types_pb2.Error
    def __init__(self, error: _Optional[_Union[_types_pb2.Error, _Mapping]] = ...) -> None: ...

class Events(_message.Message):
    __slots__ = ["responses"]
    RESPONSES_FIELD_NUMBER: _ClassVar[int]
    responses: _containers.RepeatedCompositeFieldContainer[OpenResponse]
    def __init__(self, responses: _Optional[_Iterable[_Union[OpenResponse, _Mapping]]] = ...) -> None: ...

class FetchAdd(_message.Message):
    __slots__ = ["add", "offset", "stag"]
    ADD_FIELD_NUMBER: _ClassVar[int]
    OFFSET_FIELD_NUMBER: _ClassVar[int]
    STAG_FIELD_NUMBER: _ClassVar[int]
    add: int
    offset: int
    stag: int
    def __init__(self, stag: _Optional[int] = ..., offset: _Optional[int] = ..., add: _Optional[int] = ...) -> None: ...

class Immediate(_message.Message):
    __slots__ = ["value"]
    VALUE_FIELD_NUMBER: _ClassVar[int]
    value: int
    def __init__(self, value: _Optional[int] = ...) -> None: ...

class LoadRequest(_message.Message):
    __slots__ = ["length", "position", "region_id"]
    LENGTH_FIELD_NUMBER: _ClassVar[int]
    POSITION_FIELD_NUMBER: _ClassVar[int]
    REGION_ID_FIELD_NUMBER: _ClassVar[int]
    length: int
    position: int
    region_id: int
    def __init__(self, region_id: _Optional[int] = ..., position: _Optional[int] = ..., length: _Optional[int] = ...) -> None: ...

class LoadResponse(_message.Message):
    __slots__ = ["data"]
    DATA_FIELD_NUMBER: _ClassVar[int]
    data: bytes
    def __init__(self, data: _Optional[bytes] = ...) -> None: ...

class Message(_message.Message):
    __slots__ = ["canceled", "data", "immediate", "invalidated_stag", "length", "more", "receive_id", "solicited"]
    CANCELED_FIELD_NUMBER: _ClassVar[int]
    DATA_FIELD_NUMBER: _ClassVar[int]
    IMMEDIATE_FIELD_NUMBER: _ClassVar[int]
    INVALIDATED_STAG_FIELD_NUMBER: _ClassVar[int]
    LENGTH_FIELD_NUMBER: _ClassVar[int]
    MORE_FIELD_NUMBER: _ClassVar[int]
    RECEIVE_ID_FIELD_NUMBER: _ClassVar[int]
    SOLICITED_FIELD_NUMBER: _ClassVar[int]
    canceled: bool
    data: bytes
    immediate: Immediate
    invalidated_stag: int
    length: int
    more: bool
    receive_id: int
    solicited: bool
    def __init__(self, data: _Optional[bytes] = ..., more: bool = ..., solicited: bool = ..., invalidated_stag: _Optional[int] = ..., immediate: _Optional[_Union[Immediate, _Mapping]] = ..., receive_id: _Optional[int] = ..., length: _Optional[int] = ..., canceled: bool = ...) -> None: ...

class OpenDomainRequest(_message.Message):
    __slots__ = []
    def __init__(self) -> None: ...

class OpenDomainResponse(_message.Message):
    __slots__ = ["domain_id"]
    DOMAIN_ID_FIELD_NUMBER: _ClassVar[int]
    domain_id: int
    def __init__(self, domain_id: _Optional[int] = ...) -> None: ...

class OpenRequest(_message.Message):
    __slots__ = ["accept", "batch", "batch_events", "cancel_receive", "close_timeout_us", "compare_swap", "connect", "domain_id", "fetch_add", "id", "max_message_size", "posted_receives", "queue_depth", "read", "receive", "send", "unfenced", "unsignaled", "write"]
    ACCEPT_FIELD_NUMBER: _ClassVar[int]
    BATCH_EVENTS_FIELD_NUMBER: _ClassVar[int]
    BATCH_FIELD_NUMBER: _ClassVar[int]
    CANCEL_RECEIVE_FIELD_NUMBER: _ClassVar[int]
    CLOSE_TIMEOUT_US_FIELD_NUMBER: _ClassVar[int]
    COMPARE_SWAP_FIELD_NUMBER: _ClassVar[int]
    CONNECT_FIELD_NUMBER: _ClassVar[int]
    DOMAIN_ID_FIELD_NUMBER: _ClassVar[int]
    FETCH_ADD_FIELD_NUMBER: _ClassVar[int]
    ID_FIELD_NUMBER: _ClassVar[int]
    MAX_MESSAGE_SIZE_FIELD_NUMBER: _ClassVar[int]
    POSTED_RECEIVES_FIELD_NUMBER: _ClassVar[int]
    QUEUE_DEPTH_FIELD_NUMBER: _ClassVar[int]
    READ_FIELD_NUMBER: _ClassVar[int]
    RECEIVE_FIELD_NUMBER: _ClassVar[int]
    SEND_FIELD_NUMBER: _ClassVar[int]
    UNFENCED_FIELD_NUMBER: _ClassVar[int]
    UNSIGNALED_FIELD_NUMBER: _ClassVar[int]
    WRITE_FIELD_NUMBER: _ClassVar[int]
    accept: _types_pb2.Accept
    batch: Operations
    batch_events: bool
    cancel_receive: CancelReceive
    close_timeout_us: int
    compare_swap: CompareSwap
    connect: _types_pb2.Connect
    domain_id: int
    fetch_add: FetchAdd
    id: int
    max_message_size: int
    posted_receives: bool
    queue_depth: int
    read: Read
    receive: Receive
    send: Send
    unfenced: bool
    unsignaled: bool
    write: Write
    def __init__(self, id: _Optional[int] = ..., connect: _Optional[_Union[_types_pb2.Connect, _Mapping]] = ..., accept: _Optional[_Union[_types_pb2.Accept, _Mapping]] = ..., send: _Optional[_Union[Send, _Mapping]] = ..., write: _Optional[_Union[Write, _Mapping]] = ..., read: _Optional[_Union[Read, _Mapping]] = ..., fetch_add: _Optional[_Union[FetchAdd, _Mapping]] = ..., compare_swap: _Optional[_Union[CompareSwap, _Mapping]] = ..., batch: _Optional[_Union[Operations, _Mapping]] = ..., receive: _Optional[_Union[Receive, _Mapping]] = ..., cancel_receive: _Optional[_Union[CancelReceive, _Mapping]] = ..., domain_id: _Optional[int] = ..., max_message_size: _Optional[int] = ..., batch_events: bool = ..., posted_receives: bool = ..., queue_depth: _Optional[int] = ..., unsignaled: bool = ..., unfenced: bool = ..., close_timeout_us: _Optional[int] = ...) -> None: ...

class OpenResponse(_message.Message):
    __slots__ = ["batch", "completion", "disconnected", "established", "message"]
    BATCH_FIELD_NUMBER: _ClassVar[int]
    COMPLETION_FIELD_NUMBER: _ClassVar[int]
    DISCONNECTED_FIELD_NUMBER: _ClassVar[int]
    ESTABLISHED_FIELD_NUMBER: _ClassVar[int]
    MESSAGE_FIELD_NUMBER: _ClassVar[int]
    batch: Events
    completion: Completion
    disconnected: Disconnected
    established: _types_pb2.Connection
    message: Message
    def __init__(self, established: _Optional[_Union[_types_pb2.Connection, _Mapping]] = ..., completion: _Optional[_Union[Completion, _Mapping]] = ..., message: _Optional[_Union[Message, _Mapping]] = ..., disconnected: _Optional[_Union[Disconnected, _Mapping]] = ..., batch: _Optional[_Union[Events, _Mapping]] = ...) -> None: ...

class Operations(_message.Message):
    __slots__ = ["requests"]
    REQUESTS_FIELD_NUMBER: _ClassVar[int]
    requests: _containers.RepeatedCompositeFieldContainer[OpenRequest]
    def __init__(self, requests: _Optional[_Iterable[_Union[OpenRequest, _Mapping]]] = ...) -> None: ...

class Read(_message.Message):
    __slots__ = ["length", "offset", "span", "stag"]
    LENGTH_FIELD_NUMBER: _ClassVar[int]
    OFFSET_FIELD_NUMBER: _ClassVar[int]
    SPAN_FIELD_NUMBER: _ClassVar[int]
    STAG_FIELD_NUMBER: _ClassVar[int]
    length: int
    offset: int
    span: Span
    stag: int
    def __init__(self, stag: _Optional[int] = ..., offset: _Optional[int] = ..., length: _Optional[int] = ..., span: _Optional[_Union[Span, _Mapping]] = ...) -> None: ...

class Receive(_message.Message):
    __slots__ = ["partial", "span"]
    PARTIAL_FIELD_NUMBER: _ClassVar[int]
    SPAN_FIELD_NUMBER: _ClassVar[int]
    partial: bool
    span: Span
    def __init__(self, span: _Optional[_Union[Span, _Mapping]] = ..., partial: bool = ...) -> None: ...

class RegisterRequest(_message.Message):
    __slots__ = ["connection_id", "domain_id", "length", "offset", "remote_atomic", "remote_read", "remote_write"]
    CONNECTION_ID_FIELD_NUMBER: _ClassVar[int]
    DOMAIN_ID_FIELD_NUMBER: _ClassVar[int]
    LENGTH_FIELD_NUMBER: _ClassVar[int]
    OFFSET_FIELD_NUMBER: _ClassVar[int]
    REMOTE_ATOMIC_FIELD_NUMBER: _ClassVar[int]
    REMOTE_READ_FIELD_NUMBER: _ClassVar[int]
    REMOTE_WRITE_FIELD_NUMBER: _ClassVar[int]
    connection_id: int
    domain_id: int
    length: int
    offset: int
    remote_atomic: bool
    remote_read: bool
    remote_write: bool
    def __init__(self, domain_id: _Optional[int] = ..., length: _Optional[int] = ..., remote_read: bool = ..., remote_write: bool = ..., remote_atomic: bool = ..., offset: _Optional[int] = ..., connection_id: _Optional[int] = ...) -> None: ...

class RegisterResponse(_message.Message):
    __slots__ = ["length", "offset", "packed_region", "region_id", "stag"]
    LENGTH_FIELD_NUMBER: _ClassVar[int]
    OFFSET_FIELD_NUMBER: _ClassVar[int]
    PACKED_REGION_FIELD_NUMBER: _ClassVar[int]
    REGION_ID_FIELD_NUMBER: _ClassVar[int]
    STAG_FIELD_NUMBER: _ClassVar[int]
    length: int
    offset: int
    packed_region: bytes
    region_id: int
    stag: int
    def __init__(self, region_id: _Optional[int] = ..., stag: _Optional[int] = ..., offset: _Optional[int] = ..., length: _Optional[int] = ..., packed_region: _Optional[bytes] = ...) -> None: ...

class Send(_message.Message):
    __slots__ = ["data", "invalidate_stag", "more", "solicited", "span"]
    DATA_FIELD_NUMBER: _ClassVar[int]
    INVALIDATE_STAG_FIELD_NUMBER: _ClassVar[int]
    MORE_FIELD_NUMBER: _ClassVar[int]
    SOLICITED_FIELD_NUMBER: _ClassVar[int]
    SPAN_FIELD_NUMBER: _ClassVar[int]
    data: bytes
    invalidate_stag: int
    more: bool
    solicited: bool
    span: Span
    def __init__(self, data: _Optional[bytes] = ..., more: bool = ..., solicited: bool = ..., invalidate_stag: _Optional[int] = ..., span: _Optional[_Union[Span, _Mapping]] = ...) -> None: ...

class ShareResponse(_message.Message):
    __slots__ = ["error", "region"]
    ERROR_FIELD_NUMBER: _ClassVar[int]
    REGION_FIELD_NUMBER: _ClassVar[int]
    error: _types_pb2.Error
    region: RegisterResponse
    def __init__(self, region: _Optional[_Union[RegisterResponse, _Mapping]] = ..., error: _Optional[_Union[_types_pb2.Error, _Mapping]] = ...) -> None: ...

class Span(_message.Message):
    __slots__ = ["length", "position", "region_id"]
    LENGTH_FIELD_NUMBER: _ClassVar[int]
    POSITION_FIELD_NUMBER: _ClassVar[int]
    REGION_ID_FIELD_NUMBER: _ClassVar[int]
    length: int
    position: int
    region_id: int
    def __init__(self, region_id: _Optional[int] = ..., position: _Optional[int] = ..., length: _Optional[int] = ...) -> None: ...

class StoreRequest(_message.Message):
    __slots__ = ["data", "position", "region_id"]
    DATA_FIELD_NUMBER: _ClassVar[int]
    POSITION_FIELD_NUMBER: _ClassVar[int]
    REGION_ID_FIELD_NUMBER: _ClassVar[int]
    data: bytes
    position: int
    region_id: int
    def __init__(self, region_id: _Optional[int] = ..., position: _Optional[int] = ..., data: _Optional[bytes] = ...) -> None: ...

class StoreResponse(_message.Message):
    __slots__ = []
    def __init__(self) -> None: ...

class Write(_message.Message):
    __slots__ = ["data", "immediate", "offset", "span", "stag"]
    DATA_FIELD_NUMBER: _ClassVar[int]
    IMMEDIATE_FIELD_NUMBER: _ClassVar[int]
    OFFSET_FIELD_NUMBER: _ClassVar[int]
    SPAN_FIELD_NUMBER: _ClassVar[int]
    STAG_FIELD_NUMBER: _ClassVar[int]
    data: bytes
    immediate: Immediate
    offset: int
    span: Span
    stag: int
    def __init__(self, stag: _Optional[int] = ..., offset: _Optional[int] = ..., data: _Optional[bytes] = ..., immediate: _Optional[_Union[Immediate, _Mapping]] = ..., span: _Optional[_Union[Span, _Mapping]] = ...) -> None: ...
