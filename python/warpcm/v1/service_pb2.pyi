from warpcm.v1 import hosted_pb2 as _hosted_pb2
from warpcm.v1 import types_pb2 as _types_pb2
from google.protobuf.internal import containers as _containers
from google.protobuf.internal import enum_type_wrapper as _enum_type_wrapper
from google.protobuf import descriptor as _descriptor
from google.protobuf import message as _message
from typing import ClassVar as _ClassVar, Iterable as _Iterable, Mapping as _Mapping, Optional as _Optional, Union as _Union

DESCRIPTOR: _descriptor.FileDescriptor
EVENT_TYPE_DISCONNECTED: EventType
EVENT_TYPE_ESTABLISHED: EventType
EVENT_TYPE_FAILED: EventType
EVENT_TYPE_LISTENER_CLOSED: EventType
EVENT_TYPE_LISTENING: EventType
EVENT_TYPE_MISSED: EventType
EVENT_TYPE_PORT_ADDED: EventType
EVENT_TYPE_PORT_CHANGED: EventType
EVENT_TYPE_PORT_REMOVED: EventType
EVENT_TYPE_REQUEST: EventType
EVENT_TYPE_UNSPECIFIED: EventType
EVENT_TYPE_WATCHING: EventType
FEATURE_INSPECTION: Feature
FEATURE_PIPELINING: Feature
FEATURE_POSTED_RECEIVES: Feature
FEATURE_SHARED_REGIONS: Feature
FEATURE_UNSPECIFIED: Feature
RESOURCE_CALLS: Resource
RESOURCE_CLIENTS: Resource
RESOURCE_CONNECTIONS: Resource
RESOURCE_HOSTED_MEMORY: Resource
RESOURCE_LISTENERS: Resource
RESOURCE_UNSPECIFIED: Resource

class DisconnectRequest(_message.Message):
    __slots__ = ["id"]
    ID_FIELD_NUMBER: _ClassVar[int]
    id: int
    def __init__(self, id: _Optional[int] = ...) -> None: ...

class DisconnectResponse(_message.Message):
    __slots__ = []
    def __init__(self) -> None: ...

class Dropped(_message.Message):
    __slots__ = ["error", "missed", "remote"]
    ERROR_FIELD_NUMBER: _ClassVar[int]
    MISSED_FIELD_NUMBER: _ClassVar[int]
    REMOTE_FIELD_NUMBER: _ClassVar[int]
    error: _types_pb2.Error
    missed: int
    remote: str
    def __init__(self, remote: _Optional[str] = ..., error: _Optional[_Union[_types_pb2.Error, _Mapping]] = ..., missed: _Optional[int] = ...) -> None: ...

class Expired(_message.Message):
    __slots__ = ["error", "request_id"]
    ERROR_FIELD_NUMBER: _ClassVar[int]
    REQUEST_ID_FIELD_NUMBER: _ClassVar[int]
    error: _types_pb2.Error
    request_id: int
    def __init__(self, request_id: _Optional[int] = ..., error: _Optional[_Union[_types_pb2.Error, _Mapping]] = ...) -> None: ...

class FlushNeighborsRequest(_message.Message):
    __slots__ = ["address"]
    ADDRESS_FIELD_NUMBER: _ClassVar[int]
    address: str
    def __init__(self, address: _Optional[str] = ...) -> None: ...

class FlushNeighborsResponse(_message.Message):
    __slots__ = ["flushed"]
    FLUSHED_FIELD_NUMBER: _ClassVar[int]
    flushed: int
    def __init__(self, flushed: _Optional[int] = ...) -> None: ...

class GetStatusRequest(_message.Message):
    __slots__ = []
    def __init__(self) -> None: ...

class GetStatusResponse(_message.Message):
    __slots__ = ["cap_chown", "cap_net_admin", "cap_net_raw", "features", "pid", "quotas", "uid", "uptime_us", "version"]
    CAP_CHOWN_FIELD_NUMBER: _ClassVar[int]
    CAP_NET_ADMIN_FIELD_NUMBER: _ClassVar[int]
    CAP_NET_RAW_FIELD_NUMBER: _ClassVar[int]
    FEATURES_FIELD_NUMBER: _ClassVar[int]
    PID_FIELD_NUMBER: _ClassVar[int]
    QUOTAS_FIELD_NUMBER: _ClassVar[int]
    UID_FIELD_NUMBER: _ClassVar[int]
    UPTIME_US_FIELD_NUMBER: _ClassVar[int]
    VERSION_FIELD_NUMBER: _ClassVar[int]
    cap_chown: bool
    cap_net_admin: bool
    cap_net_raw: bool
    features: _containers.RepeatedScalarFieldContainer[Feature]
    pid: int
    quotas: _containers.RepeatedCompositeFieldContainer[Quota]
    uid: int
    uptime_us: int
    version: str
    def __init__(self, pid: _Optional[int] = ..., uid: _Optional[int] = ..., cap_net_raw: bool = ..., cap_net_admin: bool = ..., cap_chown: bool = ..., quotas: _Optional[_Iterable[_Union[Quota, _Mapping]]] = ..., features: _Optional[_Iterable[_Union[Feature, str]]] = ..., version: _Optional[str] = ..., uptime_us: _Optional[int] = ...) -> None: ...

class ListConnectionsRequest(_message.Message):
    __slots__ = ["after_id"]
    AFTER_ID_FIELD_NUMBER: _ClassVar[int]
    after_id: int
    def __init__(self, after_id: _Optional[int] = ...) -> None: ...

class ListConnectionsResponse(_message.Message):
    __slots__ = ["connections", "more"]
    CONNECTIONS_FIELD_NUMBER: _ClassVar[int]
    MORE_FIELD_NUMBER: _ClassVar[int]
    connections: _containers.RepeatedCompositeFieldContainer[_types_pb2.Connection]
    more: bool
    def __init__(self, connections: _Optional[_Iterable[_Union[_types_pb2.Connection, _Mapping]]] = ..., more: bool = ...) -> None: ...

class ListNeighborsRequest(_message.Message):
    __slots__ = []
    def __init__(self) -> None: ...

class ListNeighborsResponse(_message.Message):
    __slots__ = ["neighbors"]
    NEIGHBORS_FIELD_NUMBER: _ClassVar[int]
    neighbors: _containers.RepeatedCompositeFieldContainer[Neighbor]
    def __init__(self, neighbors: _Optional[_Iterable[_Union[Neighbor, _Mapping]]] = ...) -> None: ...

class ListPortsRequest(_message.Message):
    __slots__ = []
    def __init__(self) -> None: ...

class ListPortsResponse(_message.Message):
    __slots__ = ["ports"]
    PORTS_FIELD_NUMBER: _ClassVar[int]
    ports: _containers.RepeatedCompositeFieldContainer[_types_pb2.Port]
    def __init__(self, ports: _Optional[_Iterable[_Union[_types_pb2.Port, _Mapping]]] = ...) -> None: ...

class ListenRequest(_message.Message):
    __slots__ = ["answer_timeout_us", "backlog", "handshake_timeout_us", "ipv6_only", "local", "max_handshakes", "max_mpa_revision", "options"]
    ANSWER_TIMEOUT_US_FIELD_NUMBER: _ClassVar[int]
    BACKLOG_FIELD_NUMBER: _ClassVar[int]
    HANDSHAKE_TIMEOUT_US_FIELD_NUMBER: _ClassVar[int]
    IPV6_ONLY_FIELD_NUMBER: _ClassVar[int]
    LOCAL_FIELD_NUMBER: _ClassVar[int]
    MAX_HANDSHAKES_FIELD_NUMBER: _ClassVar[int]
    MAX_MPA_REVISION_FIELD_NUMBER: _ClassVar[int]
    OPTIONS_FIELD_NUMBER: _ClassVar[int]
    answer_timeout_us: int
    backlog: int
    handshake_timeout_us: int
    ipv6_only: bool
    local: str
    max_handshakes: int
    max_mpa_revision: int
    options: _types_pb2.SocketOptions
    def __init__(self, local: _Optional[str] = ..., options: _Optional[_Union[_types_pb2.SocketOptions, _Mapping]] = ..., ipv6_only: bool = ..., max_mpa_revision: _Optional[int] = ..., backlog: _Optional[int] = ..., max_handshakes: _Optional[int] = ..., handshake_timeout_us: _Optional[int] = ..., answer_timeout_us: _Optional[int] = ...) -> None: ...

class ListenResponse(_message.Message):
    __slots__ = ["dropped", "expired", "listening", "request"]
    DROPPED_FIELD_NUMBER: _ClassVar[int]
    EXPIRED_FIELD_NUMBER: _ClassVar[int]
    LISTENING_FIELD_NUMBER: _ClassVar[int]
    REQUEST_FIELD_NUMBER: _ClassVar[int]
    dropped: Dropped
    expired: Expired
    listening: Listening
    request: _types_pb2.Connection
    def __init__(self, listening: _Optional[_Union[Listening, _Mapping]] = ..., request: _Optional[_Union[_types_pb2.Connection, _Mapping]] = ..., expired: _Optional[_Union[Expired, _Mapping]] = ..., dropped: _Optional[_Union[Dropped, _Mapping]] = ...) -> None: ...

class Listening(_message.Message):
    __slots__ = ["id", "local", "tcp_port"]
    ID_FIELD_NUMBER: _ClassVar[int]
    LOCAL_FIELD_NUMBER: _ClassVar[int]
    TCP_PORT_FIELD_NUMBER: _ClassVar[int]
    id: int
    local: str
    tcp_port: int
    def __init__(self, id: _Optional[int] = ..., local: _Optional[str] = ..., tcp_port: _Optional[int] = ...) -> None: ...

class Neighbor(_message.Message):
    __slots__ = ["address", "cached", "cached_addr", "expires_in_us", "kernel_addr", "kernel_state", "port", "port_index"]
    ADDRESS_FIELD_NUMBER: _ClassVar[int]
    CACHED_ADDR_FIELD_NUMBER: _ClassVar[int]
    CACHED_FIELD_NUMBER: _ClassVar[int]
    EXPIRES_IN_US_FIELD_NUMBER: _ClassVar[int]
    KERNEL_ADDR_FIELD_NUMBER: _ClassVar[int]
    KERNEL_STATE_FIELD_NUMBER: _ClassVar[int]
    PORT_FIELD_NUMBER: _ClassVar[int]
    PORT_INDEX_FIELD_NUMBER: _ClassVar[int]
    address: str
    cached: bool
    cached_addr: str
    expires_in_us: int
    kernel_addr: str
    kernel_state: str
    port: str
    port_index: int
    def __init__(self, address: _Optional[str] = ..., port: _Optional[str] = ..., port_index: _Optional[int] = ..., cached: bool = ..., cached_addr: _Optional[str] = ..., expires_in_us: _Optional[int] = ..., kernel_state: _Optional[str] = ..., kernel_addr: _Optional[str] = ...) -> None: ...

class Quota(_message.Message):
    __slots__ = ["flag", "limit", "resource", "used"]
    FLAG_FIELD_NUMBER: _ClassVar[int]
    LIMIT_FIELD_NUMBER: _ClassVar[int]
    RESOURCE_FIELD_NUMBER: _ClassVar[int]
    USED_FIELD_NUMBER: _ClassVar[int]
    flag: str
    limit: int
    resource: Resource
    used: int
    def __init__(self, resource: _Optional[_Union[Resource, str]] = ..., flag: _Optional[str] = ..., limit: _Optional[int] = ..., used: _Optional[int] = ...) -> None: ...

class RejectRequest(_message.Message):
    __slots__ = ["offer", "request_id"]
    OFFER_FIELD_NUMBER: _ClassVar[int]
    REQUEST_ID_FIELD_NUMBER: _ClassVar[int]
    offer: _types_pb2.Offer
    request_id: int
    def __init__(self, request_id: _Optional[int] = ..., offer: _Optional[_Union[_types_pb2.Offer, _Mapping]] = ...) -> None: ...

class RejectResponse(_message.Message):
    __slots__ = []
    def __init__(self) -> None: ...

class ResolveRequest(_message.Message):
    __slots__ = ["destination", "destination_port", "options", "source", "source_port", "timeout_us"]
    DESTINATION_FIELD_NUMBER: _ClassVar[int]
    DESTINATION_PORT_FIELD_NUMBER: _ClassVar[int]
    OPTIONS_FIELD_NUMBER: _ClassVar[int]
    SOURCE_FIELD_NUMBER: _ClassVar[int]
    SOURCE_PORT_FIELD_NUMBER: _ClassVar[int]
    TIMEOUT_US_FIELD_NUMBER: _ClassVar[int]
    destination: str
    destination_port: int
    options: _types_pb2.SocketOptions
    source: str
    source_port: int
    timeout_us: int
    def __init__(self, destination: _Optional[str] = ..., source: _Optional[str] = ..., options: _Optional[_Union[_types_pb2.SocketOptions, _Mapping]] = ..., source_port: _Optional[int] = ..., destination_port: _Optional[int] = ..., timeout_us: _Optional[int] = ...) -> None: ...

class ResolveResponse(_message.Message):
    __slots__ = ["addresses", "path"]
    ADDRESSES_FIELD_NUMBER: _ClassVar[int]
    PATH_FIELD_NUMBER: _ClassVar[int]
    addresses: _containers.RepeatedScalarFieldContainer[str]
    path: _types_pb2.Path
    def __init__(self, path: _Optional[_Union[_types_pb2.Path, _Mapping]] = ..., addresses: _Optional[_Iterable[str]] = ...) -> None: ...

class WatchEventsRequest(_message.Message):
    __slots__ = []
    def __init__(self) -> None: ...

class WatchEventsResponse(_message.Message):
    __slots__ = ["connection", "error", "event", "missed", "old_port", "port", "time_unix_us"]
    CONNECTION_FIELD_NUMBER: _ClassVar[int]
    ERROR_FIELD_NUMBER: _ClassVar[int]
    EVENT_FIELD_NUMBER: _ClassVar[int]
    MISSED_FIELD_NUMBER: _ClassVar[int]
    OLD_PORT_FIELD_NUMBER: _ClassVar[int]
    PORT_FIELD_NUMBER: _ClassVar[int]
    TIME_UNIX_US_FIELD_NUMBER: _ClassVar[int]
    connection: _types_pb2.Connection
    error: _types_pb2.Error
    event: EventType
    missed: int
    old_port: _types_pb2.Port
    port: _types_pb2.Port
    time_unix_us: int
    def __init__(self, event: _Optional[_Union[EventType, str]] = ..., time_unix_us: _Optional[int] = ..., connection: _Optional[_Union[_types_pb2.Connection, _Mapping]] = ..., error: _Optional[_Union[_types_pb2.Error, _Mapping]] = ..., port: _Optional[_Union[_types_pb2.Port, _Mapping]] = ..., missed: _Optional[int] = ..., old_port: _Optional[_Union[_types_pb2.Port, _Mapping]] = ...) -> None: ...

class EventType(int, metaclass=_enum_type_wrapper.EnumTypeWrapper):
    __slots__ = []

class Feature(int, metaclass=_enum_type_wrapper.EnumTypeWrapper):
    __slots__ = []

class Resource(int, metaclass=_enum_type_wrapper.EnumTypeWrapper):
    __slots__ = []
