from warpcm.v1 import service_pb2 as _service_pb2
from warpcm.v1 import types_pb2 as _types_pb2
from google.protobuf.internal import containers as _containers
from google.protobuf.internal import enum_type_wrapper as _enum_type_wrapper
from google.protobuf import descriptor as _descriptor
from google.protobuf import message as _message
from typing import ClassVar as _ClassVar, Iterable as _Iterable, Mapping as _Mapping, Optional as _Optional, Union as _Union

DESCRIPTOR: _descriptor.FileDescriptor
OWNER_STATE_SILENT: OwnerState
OWNER_STATE_STOPPED: OwnerState
OWNER_STATE_TOO_OLD: OwnerState
OWNER_STATE_UNSPECIFIED: OwnerState
WAIT_CLIENT: Wait
WAIT_CONFIRMATION: Wait
WAIT_FIRST_MESSAGE: Wait
WAIT_NETWORK: Wait
WAIT_ORD: Wait
WAIT_PEER_CLOSE: Wait
WAIT_PEER_WINDOW: Wait
WAIT_POLL: Wait
WAIT_RECEIVE: Wait
WAIT_REGION: Wait
WAIT_RESPONSE: Wait
WAIT_UNSPECIFIED: Wait

class Client(_message.Message):
    __slots__ = ["holdings", "pid", "program"]
    HOLDINGS_FIELD_NUMBER: _ClassVar[int]
    PID_FIELD_NUMBER: _ClassVar[int]
    PROGRAM_FIELD_NUMBER: _ClassVar[int]
    holdings: _containers.RepeatedCompositeFieldContainer[Holding]
    pid: int
    program: str
    def __init__(self, pid: _Optional[int] = ..., program: _Optional[str] = ..., holdings: _Optional[_Iterable[_Union[Holding, _Mapping]]] = ...) -> None: ...

class Engine(_message.Message):
    __slots__ = ["closing", "ended", "queues", "received", "recv_stalls", "sent", "served_read_bytes", "served_write_bytes"]
    CLOSING_FIELD_NUMBER: _ClassVar[int]
    ENDED_FIELD_NUMBER: _ClassVar[int]
    QUEUES_FIELD_NUMBER: _ClassVar[int]
    RECEIVED_FIELD_NUMBER: _ClassVar[int]
    RECV_STALLS_FIELD_NUMBER: _ClassVar[int]
    SENT_FIELD_NUMBER: _ClassVar[int]
    SERVED_READ_BYTES_FIELD_NUMBER: _ClassVar[int]
    SERVED_WRITE_BYTES_FIELD_NUMBER: _ClassVar[int]
    closing: bool
    ended: bool
    queues: Queues
    received: Traffic
    recv_stalls: int
    sent: Traffic
    served_read_bytes: int
    served_write_bytes: int
    def __init__(self, closing: bool = ..., ended: bool = ..., sent: _Optional[_Union[Traffic, _Mapping]] = ..., received: _Optional[_Union[Traffic, _Mapping]] = ..., recv_stalls: _Optional[int] = ..., served_read_bytes: _Optional[int] = ..., served_write_bytes: _Optional[int] = ..., queues: _Optional[_Union[Queues, _Mapping]] = ...) -> None: ...

class ExplainedWait(_message.Message):
    __slots__ = ["explanation", "reason"]
    EXPLANATION_FIELD_NUMBER: _ClassVar[int]
    REASON_FIELD_NUMBER: _ClassVar[int]
    explanation: str
    reason: Wait
    def __init__(self, reason: _Optional[_Union[Wait, str]] = ..., explanation: _Optional[str] = ...) -> None: ...

class Holding(_message.Message):
    __slots__ = ["resource", "used"]
    RESOURCE_FIELD_NUMBER: _ClassVar[int]
    USED_FIELD_NUMBER: _ClassVar[int]
    resource: _service_pb2.Resource
    used: int
    def __init__(self, resource: _Optional[_Union[_service_pb2.Resource, str]] = ..., used: _Optional[int] = ...) -> None: ...

class InspectConnectionsRequest(_message.Message):
    __slots__ = ["ids"]
    IDS_FIELD_NUMBER: _ClassVar[int]
    ids: _containers.RepeatedScalarFieldContainer[int]
    def __init__(self, ids: _Optional[_Iterable[int]] = ...) -> None: ...

class InspectConnectionsResponse(_message.Message):
    __slots__ = ["inspections"]
    INSPECTIONS_FIELD_NUMBER: _ClassVar[int]
    inspections: _containers.RepeatedCompositeFieldContainer[Inspection]
    def __init__(self, inspections: _Optional[_Iterable[_Union[Inspection, _Mapping]]] = ...) -> None: ...

class Inspection(_message.Message):
    __slots__ = ["connection", "engine", "note", "owner_state", "stuck_us", "tcp", "time_unix_us", "undelivered_bytes", "waits"]
    CONNECTION_FIELD_NUMBER: _ClassVar[int]
    ENGINE_FIELD_NUMBER: _ClassVar[int]
    NOTE_FIELD_NUMBER: _ClassVar[int]
    OWNER_STATE_FIELD_NUMBER: _ClassVar[int]
    STUCK_US_FIELD_NUMBER: _ClassVar[int]
    TCP_FIELD_NUMBER: _ClassVar[int]
    TIME_UNIX_US_FIELD_NUMBER: _ClassVar[int]
    UNDELIVERED_BYTES_FIELD_NUMBER: _ClassVar[int]
    WAITS_FIELD_NUMBER: _ClassVar[int]
    connection: _types_pb2.Connection
    engine: Engine
    note: str
    owner_state: OwnerState
    stuck_us: int
    tcp: TCP
    time_unix_us: int
    undelivered_bytes: int
    waits: _containers.RepeatedCompositeFieldContainer[ExplainedWait]
    def __init__(self, connection: _Optional[_Union[_types_pb2.Connection, _Mapping]] = ..., time_unix_us: _Optional[int] = ..., engine: _Optional[_Union[Engine, _Mapping]] = ..., tcp: _Optional[_Union[TCP, _Mapping]] = ..., waits: _Optional[_Iterable[_Union[ExplainedWait, _Mapping]]] = ..., stuck_us: _Optional[int] = ..., owner_state: _Optional[_Union[OwnerState, str]] = ..., note: _Optional[str] = ..., undelivered_bytes: _Optional[int] = ...) -> None: ...

class ListClientsRequest(_message.Message):
    __slots__ = []
    def __init__(self) -> None: ...

class ListClientsResponse(_message.Message):
    __slots__ = ["users"]
    USERS_FIELD_NUMBER: _ClassVar[int]
    users: _containers.RepeatedCompositeFieldContainer[User]
    def __init__(self, users: _Optional[_Iterable[_Union[User, _Mapping]]] = ...) -> None: ...

class ListRegionsRequest(_message.Message):
    __slots__ = ["after_id"]
    AFTER_ID_FIELD_NUMBER: _ClassVar[int]
    after_id: int
    def __init__(self, after_id: _Optional[int] = ...) -> None: ...

class ListRegionsResponse(_message.Message):
    __slots__ = ["more", "regions"]
    MORE_FIELD_NUMBER: _ClassVar[int]
    REGIONS_FIELD_NUMBER: _ClassVar[int]
    more: bool
    regions: _containers.RepeatedCompositeFieldContainer[Region]
    def __init__(self, regions: _Optional[_Iterable[_Union[Region, _Mapping]]] = ..., more: bool = ...) -> None: ...

class Queues(_message.Message):
    __slots__ = ["completions", "held_bytes", "held_messages", "in_flight", "ord", "peer_reads", "reads", "receives", "unsent"]
    COMPLETIONS_FIELD_NUMBER: _ClassVar[int]
    HELD_BYTES_FIELD_NUMBER: _ClassVar[int]
    HELD_MESSAGES_FIELD_NUMBER: _ClassVar[int]
    IN_FLIGHT_FIELD_NUMBER: _ClassVar[int]
    ORD_FIELD_NUMBER: _ClassVar[int]
    PEER_READS_FIELD_NUMBER: _ClassVar[int]
    READS_FIELD_NUMBER: _ClassVar[int]
    RECEIVES_FIELD_NUMBER: _ClassVar[int]
    UNSENT_FIELD_NUMBER: _ClassVar[int]
    completions: int
    held_bytes: int
    held_messages: int
    in_flight: int
    ord: int
    peer_reads: int
    reads: int
    receives: int
    unsent: int
    def __init__(self, unsent: _Optional[int] = ..., in_flight: _Optional[int] = ..., reads: _Optional[int] = ..., ord: _Optional[int] = ..., peer_reads: _Optional[int] = ..., receives: _Optional[int] = ..., held_messages: _Optional[int] = ..., held_bytes: _Optional[int] = ..., completions: _Optional[int] = ...) -> None: ...

class Region(_message.Message):
    __slots__ = ["connection_id", "domain_id", "id", "invalidated", "length", "pid", "program", "remote_atomic", "remote_read", "remote_write", "shared", "since_unix_us", "uid"]
    CONNECTION_ID_FIELD_NUMBER: _ClassVar[int]
    DOMAIN_ID_FIELD_NUMBER: _ClassVar[int]
    ID_FIELD_NUMBER: _ClassVar[int]
    INVALIDATED_FIELD_NUMBER: _ClassVar[int]
    LENGTH_FIELD_NUMBER: _ClassVar[int]
    PID_FIELD_NUMBER: _ClassVar[int]
    PROGRAM_FIELD_NUMBER: _ClassVar[int]
    REMOTE_ATOMIC_FIELD_NUMBER: _ClassVar[int]
    REMOTE_READ_FIELD_NUMBER: _ClassVar[int]
    REMOTE_WRITE_FIELD_NUMBER: _ClassVar[int]
    SHARED_FIELD_NUMBER: _ClassVar[int]
    SINCE_UNIX_US_FIELD_NUMBER: _ClassVar[int]
    UID_FIELD_NUMBER: _ClassVar[int]
    connection_id: int
    domain_id: int
    id: int
    invalidated: bool
    length: int
    pid: int
    program: str
    remote_atomic: bool
    remote_read: bool
    remote_write: bool
    shared: bool
    since_unix_us: int
    uid: int
    def __init__(self, id: _Optional[int] = ..., domain_id: _Optional[int] = ..., connection_id: _Optional[int] = ..., uid: _Optional[int] = ..., pid: _Optional[int] = ..., program: _Optional[str] = ..., since_unix_us: _Optional[int] = ..., length: _Optional[int] = ..., remote_read: bool = ..., remote_write: bool = ..., remote_atomic: bool = ..., shared: bool = ..., invalidated: bool = ...) -> None: ...

class TCP(_message.Message):
    __slots__ = ["bytes_acked", "bytes_received", "congestion_window", "min_rtt_us", "mss", "peer_window", "probes", "receive_window", "retransmits", "rtt_us", "rtt_var_us", "since_ack_us", "since_received_us", "since_sent_us", "timeouts", "unacked", "unread", "unsent"]
    BYTES_ACKED_FIELD_NUMBER: _ClassVar[int]
    BYTES_RECEIVED_FIELD_NUMBER: _ClassVar[int]
    CONGESTION_WINDOW_FIELD_NUMBER: _ClassVar[int]
    MIN_RTT_US_FIELD_NUMBER: _ClassVar[int]
    MSS_FIELD_NUMBER: _ClassVar[int]
    PEER_WINDOW_FIELD_NUMBER: _ClassVar[int]
    PROBES_FIELD_NUMBER: _ClassVar[int]
    RECEIVE_WINDOW_FIELD_NUMBER: _ClassVar[int]
    RETRANSMITS_FIELD_NUMBER: _ClassVar[int]
    RTT_US_FIELD_NUMBER: _ClassVar[int]
    RTT_VAR_US_FIELD_NUMBER: _ClassVar[int]
    SINCE_ACK_US_FIELD_NUMBER: _ClassVar[int]
    SINCE_RECEIVED_US_FIELD_NUMBER: _ClassVar[int]
    SINCE_SENT_US_FIELD_NUMBER: _ClassVar[int]
    TIMEOUTS_FIELD_NUMBER: _ClassVar[int]
    UNACKED_FIELD_NUMBER: _ClassVar[int]
    UNREAD_FIELD_NUMBER: _ClassVar[int]
    UNSENT_FIELD_NUMBER: _ClassVar[int]
    bytes_acked: int
    bytes_received: int
    congestion_window: int
    min_rtt_us: int
    mss: int
    peer_window: int
    probes: int
    receive_window: int
    retransmits: int
    rtt_us: int
    rtt_var_us: int
    since_ack_us: int
    since_received_us: int
    since_sent_us: int
    timeouts: int
    unacked: int
    unread: int
    unsent: int
    def __init__(self, rtt_us: _Optional[int] = ..., rtt_var_us: _Optional[int] = ..., min_rtt_us: _Optional[int] = ..., retransmits: _Optional[int] = ..., timeouts: _Optional[int] = ..., probes: _Optional[int] = ..., mss: _Optional[int] = ..., congestion_window: _Optional[int] = ..., peer_window: _Optional[int] = ..., receive_window: _Optional[int] = ..., unsent: _Optional[int] = ..., unacked: _Optional[int] = ..., unread: _Optional[int] = ..., bytes_acked: _Optional[int] = ..., bytes_received: _Optional[int] = ..., since_sent_us: _Optional[int] = ..., since_received_us: _Optional[int] = ..., since_ack_us: _Optional[int] = ...) -> None: ...

class Traffic(_message.Message):
    __slots__ = ["atomics", "bytes", "fpdus", "reads", "sends", "syscalls", "writes"]
    ATOMICS_FIELD_NUMBER: _ClassVar[int]
    BYTES_FIELD_NUMBER: _ClassVar[int]
    FPDUS_FIELD_NUMBER: _ClassVar[int]
    READS_FIELD_NUMBER: _ClassVar[int]
    SENDS_FIELD_NUMBER: _ClassVar[int]
    SYSCALLS_FIELD_NUMBER: _ClassVar[int]
    WRITES_FIELD_NUMBER: _ClassVar[int]
    atomics: int
    bytes: int
    fpdus: int
    reads: int
    sends: int
    syscalls: int
    writes: int
    def __init__(self, bytes: _Optional[int] = ..., fpdus: _Optional[int] = ..., syscalls: _Optional[int] = ..., sends: _Optional[int] = ..., writes: _Optional[int] = ..., reads: _Optional[int] = ..., atomics: _Optional[int] = ...) -> None: ...

class User(_message.Message):
    __slots__ = ["clients", "quotas", "uid"]
    CLIENTS_FIELD_NUMBER: _ClassVar[int]
    QUOTAS_FIELD_NUMBER: _ClassVar[int]
    UID_FIELD_NUMBER: _ClassVar[int]
    clients: _containers.RepeatedCompositeFieldContainer[Client]
    quotas: _containers.RepeatedCompositeFieldContainer[_service_pb2.Quota]
    uid: int
    def __init__(self, uid: _Optional[int] = ..., quotas: _Optional[_Iterable[_Union[_service_pb2.Quota, _Mapping]]] = ..., clients: _Optional[_Iterable[_Union[Client, _Mapping]]] = ...) -> None: ...

class OwnerState(int, metaclass=_enum_type_wrapper.EnumTypeWrapper):
    __slots__ = []

class Wait(int, metaclass=_enum_type_wrapper.EnumTypeWrapper):
    __slots__ = []
