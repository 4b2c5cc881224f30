from google.protobuf.internal import containers as _containers
from google.protobuf.internal import enum_type_wrapper as _enum_type_wrapper
from google.protobuf import descriptor as _descriptor
from google.protobuf import message as _message
from typing import ClassVar as _ClassVar, Iterable as _Iterable, Mapping as _Mapping, Optional as _Optional, Union as _Union

CODE_CANCELED: Code
CODE_CLOSED: Code
CODE_INVALID: Code
CODE_IN_USE: Code
CODE_LIMIT: Code
CODE_NO_DAEMON: Code
CODE_NO_HOST: Code
CODE_NO_ROUTE: Code
CODE_PERMISSION: Code
CODE_PORT_REMOVED: Code
CODE_PROTOCOL: Code
CODE_REFUSED: Code
CODE_REJECTED: Code
CODE_RESET: Code
CODE_TERMINATED: Code
CODE_TIMEOUT: Code
CODE_UNREACHABLE: Code
CODE_UNSPECIFIED: Code
DESCRIPTOR: _descriptor.FileDescriptor
KIND_CONNECTING: Kind
KIND_HANDED_OFF: Kind
KIND_HOSTED: Kind
KIND_LISTENER: Kind
KIND_REQUEST: Kind
KIND_UNSPECIFIED: Kind
NOP_NONE: Nop
NOP_READ: Nop
NOP_SEND: Nop
NOP_UNSPECIFIED: Nop
NOP_WRITE: Nop
ORIGIN_CACHE: Origin
ORIGIN_KERNEL: Origin
ORIGIN_LOCAL: Origin
ORIGIN_NONE: Origin
ORIGIN_PROBE: Origin
ORIGIN_UNSPECIFIED: Origin
PHASE_BIND: Phase
PHASE_DAEMON: Phase
PHASE_DATA: Phase
PHASE_HANDSHAKE: Phase
PHASE_NAME: Phase
PHASE_NEIGHBOR: Phase
PHASE_NOP: Phase
PHASE_ROUTE: Phase
PHASE_TCP: Phase
PHASE_UNSPECIFIED: Phase

class Accept(_message.Message):
    __slots__ = ["offer", "request_id", "timeout_us"]
    OFFER_FIELD_NUMBER: _ClassVar[int]
    REQUEST_ID_FIELD_NUMBER: _ClassVar[int]
    TIMEOUT_US_FIELD_NUMBER: _ClassVar[int]
    offer: Offer
    request_id: int
    timeout_us: int
    def __init__(self, request_id: _Optional[int] = ..., offer: _Optional[_Union[Offer, _Mapping]] = ..., timeout_us: _Optional[int] = ...) -> None: ...

class Connect(_message.Message):
    __slots__ = ["local", "offer", "options", "remote", "tcp_timeout_us", "timeout_us"]
    LOCAL_FIELD_NUMBER: _ClassVar[int]
    OFFER_FIELD_NUMBER: _ClassVar[int]
    OPTIONS_FIELD_NUMBER: _ClassVar[int]
    REMOTE_FIELD_NUMBER: _ClassVar[int]
    TCP_TIMEOUT_US_FIELD_NUMBER: _ClassVar[int]
    TIMEOUT_US_FIELD_NUMBER: _ClassVar[int]
    local: str
    offer: Offer
    options: SocketOptions
    remote: str
    tcp_timeout_us: int
    timeout_us: int
    def __init__(self, remote: _Optional[str] = ..., local: _Optional[str] = ..., options: _Optional[_Union[SocketOptions, _Mapping]] = ..., offer: _Optional[_Union[Offer, _Mapping]] = ..., timeout_us: _Optional[int] = ..., tcp_timeout_us: _Optional[int] = ...) -> None: ...

class Connection(_message.Message):
    __slots__ = ["crc", "fell_back", "id", "ird", "kind", "large_segments", "local", "markers_in", "markers_out", "mpa_revision", "nop", "ord", "passive", "path", "peer", "pid", "program", "remote", "since_unix_us", "steps_us", "syn_retries", "uid"]
    CRC_FIELD_NUMBER: _ClassVar[int]
    FELL_BACK_FIELD_NUMBER: _ClassVar[int]
    ID_FIELD_NUMBER: _ClassVar[int]
    IRD_FIELD_NUMBER: _ClassVar[int]
    KIND_FIELD_NUMBER: _ClassVar[int]
    LARGE_SEGMENTS_FIELD_NUMBER: _ClassVar[int]
    LOCAL_FIELD_NUMBER: _ClassVar[int]
    MARKERS_IN_FIELD_NUMBER: _ClassVar[int]
    MARKERS_OUT_FIELD_NUMBER: _ClassVar[int]
    MPA_REVISION_FIELD_NUMBER: _ClassVar[int]
    NOP_FIELD_NUMBER: _ClassVar[int]
    ORD_FIELD_NUMBER: _ClassVar[int]
    PASSIVE_FIELD_NUMBER: _ClassVar[int]
    PATH_FIELD_NUMBER: _ClassVar[int]
    PEER_FIELD_NUMBER: _ClassVar[int]
    PID_FIELD_NUMBER: _ClassVar[int]
    PROGRAM_FIELD_NUMBER: _ClassVar[int]
    REMOTE_FIELD_NUMBER: _ClassVar[int]
    SINCE_UNIX_US_FIELD_NUMBER: _ClassVar[int]
    STEPS_US_FIELD_NUMBER: _ClassVar[int]
    SYN_RETRIES_FIELD_NUMBER: _ClassVar[int]
    UID_FIELD_NUMBER: _ClassVar[int]
    crc: bool
    fell_back: bool
    id: int
    ird: int
    kind: Kind
    large_segments: bool
    local: str
    markers_in: bool
    markers_out: bool
    mpa_revision: int
    nop: Nop
    ord: int
    passive: bool
    path: Path
    peer: Peer
    pid: int
    program: str
    remote: str
    since_unix_us: int
    steps_us: Steps
    syn_retries: int
    uid: int
    def __init__(self, id: _Optional[int] = ..., kind: _Optional[_Union[Kind, str]] = ..., uid: _Optional[int] = ..., pid: _Optional[int] = ..., since_unix_us: _Optional[int] = ..., local: _Optional[str] = ..., remote: _Optional[str] = ..., peer: _Optional[_Union[Peer, _Mapping]] = ..., path: _Optional[_Union[Path, _Mapping]] = ..., mpa_revision: _Optional[int] = ..., nop: _Optional[_Union[Nop, str]] = ..., passive: bool = ..., crc: bool = ..., markers_in: bool = ..., markers_out: bool = ..., ird: _Optional[int] = ..., ord: _Optional[int] = ..., fell_back: bool = ..., syn_retries: _Optional[int] = ..., steps_us: _Optional[_Union[Steps, _Mapping]] = ..., large_segments: bool = ..., program: _Optional[str] = ...) -> None: ...

class Error(_message.Message):
    __slots__ = ["code", "errno", "message", "phase", "reject", "terminate"]
    CODE_FIELD_NUMBER: _ClassVar[int]
    ERRNO_FIELD_NUMBER: _ClassVar[int]
    MESSAGE_FIELD_NUMBER: _ClassVar[int]
    PHASE_FIELD_NUMBER: _ClassVar[int]
    REJECT_FIELD_NUMBER: _ClassVar[int]
    TERMINATE_FIELD_NUMBER: _ClassVar[int]
    code: Code
    errno: int
    message: str
    phase: Phase
    reject: Rejection
    terminate: Terminate
    def __init__(self, code: _Optional[_Union[Code, str]] = ..., phase: _Optional[_Union[Phase, str]] = ..., message: _Optional[str] = ..., errno: _Optional[int] = ..., reject: _Optional[_Union[Rejection, _Mapping]] = ..., terminate: _Optional[_Union[Terminate, _Mapping]] = ...) -> None: ...

class Offer(_message.Message):
    __slots__ = ["dead_peer_timeout_us", "ird", "large_segments", "long_private_data", "markers", "max_mpa_revision", "no_crc", "no_nudge", "nops", "ord", "private_data", "require_nop", "send_first", "send_first_delay_us"]
    DEAD_PEER_TIMEOUT_US_FIELD_NUMBER: _ClassVar[int]
    IRD_FIELD_NUMBER: _ClassVar[int]
    LARGE_SEGMENTS_FIELD_NUMBER: _ClassVar[int]
    LONG_PRIVATE_DATA_FIELD_NUMBER: _ClassVar[int]
    MARKERS_FIELD_NUMBER: _ClassVar[int]
    MAX_MPA_REVISION_FIELD_NUMBER: _ClassVar[int]
    NOPS_FIELD_NUMBER: _ClassVar[int]
    NO_CRC_FIELD_NUMBER: _ClassVar[int]
    NO_NUDGE_FIELD_NUMBER: _ClassVar[int]
    ORD_FIELD_NUMBER: _ClassVar[int]
    PRIVATE_DATA_FIELD_NUMBER: _ClassVar[int]
    REQUIRE_NOP_FIELD_NUMBER: _ClassVar[int]
    SEND_FIRST_DELAY_US_FIELD_NUMBER: _ClassVar[int]
    SEND_FIRST_FIELD_NUMBER: _ClassVar[int]
    dead_peer_timeout_us: int
    ird: int
    large_segments: bool
    long_private_data: bool
    markers: bool
    max_mpa_revision: int
    no_crc: bool
    no_nudge: bool
    nops: _containers.RepeatedScalarFieldContainer[Nop]
    ord: int
    private_data: bytes
    require_nop: bool
    send_first: bool
    send_first_delay_us: int
    def __init__(self, private_data: _Optional[bytes] = ..., long_private_data: bool = ..., ird: _Optional[int] = ..., ord: _Optional[int] = ..., max_mpa_revision: _Optional[int] = ..., nops: _Optional[_Iterable[_Union[Nop, str]]] = ..., require_nop: bool = ..., no_crc: bool = ..., markers: bool = ..., send_first: bool = ..., send_first_delay_us: _Optional[int] = ..., no_nudge: bool = ..., dead_peer_timeout_us: _Optional[int] = ..., large_segments: bool = ...) -> None: ...

class Path(_message.Message):
    __slots__ = ["destination", "hardware_addr", "mtu", "neighbor_gid", "neighbor_us", "next_hop", "origin", "port", "port_index", "predicted", "route_us", "source", "source_gid"]
    DESTINATION_FIELD_NUMBER: _ClassVar[int]
    HARDWARE_ADDR_FIELD_NUMBER: _ClassVar[int]
    MTU_FIELD_NUMBER: _ClassVar[int]
    NEIGHBOR_GID_FIELD_NUMBER: _ClassVar[int]
    NEIGHBOR_US_FIELD_NUMBER: _ClassVar[int]
    NEXT_HOP_FIELD_NUMBER: _ClassVar[int]
    ORIGIN_FIELD_NUMBER: _ClassVar[int]
    PORT_FIELD_NUMBER: _ClassVar[int]
    PORT_INDEX_FIELD_NUMBER: _ClassVar[int]
    PREDICTED_FIELD_NUMBER: _ClassVar[int]
    ROUTE_US_FIELD_NUMBER: _ClassVar[int]
    SOURCE_FIELD_NUMBER: _ClassVar[int]
    SOURCE_GID_FIELD_NUMBER: _ClassVar[int]
    destination: str
    hardware_addr: str
    mtu: int
    neighbor_gid: str
    neighbor_us: int
    next_hop: str
    origin: Origin
    port: str
    port_index: int
    predicted: bool
    route_us: int
    source: str
    source_gid: str
    def __init__(self, destination: _Optional[str] = ..., port: _Optional[str] = ..., port_index: _Optional[int] = ..., source: _Optional[str] = ..., source_gid: _Optional[str] = ..., next_hop: _Optional[str] = ..., hardware_addr: _Optional[str] = ..., neighbor_gid: _Optional[str] = ..., mtu: _Optional[int] = ..., origin: _Optional[_Union[Origin, str]] = ..., predicted: bool = ..., route_us: _Optional[int] = ..., neighbor_us: _Optional[int] = ...) -> None: ...

class Peer(_message.Message):
    __slots__ = ["crc", "enhanced", "ird", "markers", "mpa_revision", "nops", "ord", "private_data"]
    CRC_FIELD_NUMBER: _ClassVar[int]
    ENHANCED_FIELD_NUMBER: _ClassVar[int]
    IRD_FIELD_NUMBER: _ClassVar[int]
    MARKERS_FIELD_NUMBER: _ClassVar[int]
    MPA_REVISION_FIELD_NUMBER: _ClassVar[int]
    NOPS_FIELD_NUMBER: _ClassVar[int]
    ORD_FIELD_NUMBER: _ClassVar[int]
    PRIVATE_DATA_FIELD_NUMBER: _ClassVar[int]
    crc: bool
    enhanced: bool
    ird: int
    markers: bool
    mpa_revision: int
    nops: _containers.RepeatedScalarFieldContainer[Nop]
    ord: int
    private_data: bytes
    def __init__(self, private_data: _Optional[bytes] = ..., mpa_revision: _Optional[int] = ..., enhanced: bool = ..., ird: _Optional[int] = ..., ord: _Optional[int] = ..., nops: _Optional[_Iterable[_Union[Nop, str]]] = ..., crc: bool = ..., markers: bool = ...) -> None: ...

class Port(_message.Message):
    __slots__ = ["addresses", "carrier", "gid", "hardware_addr", "index", "kind", "master", "mtu", "name", "no_arp", "state", "type"]
    ADDRESSES_FIELD_NUMBER: _ClassVar[int]
    CARRIER_FIELD_NUMBER: _ClassVar[int]
    GID_FIELD_NUMBER: _ClassVar[int]
    HARDWARE_ADDR_FIELD_NUMBER: _ClassVar[int]
    INDEX_FIELD_NUMBER: _ClassVar[int]
    KIND_FIELD_NUMBER: _ClassVar[int]
    MASTER_FIELD_NUMBER: _ClassVar[int]
    MTU_FIELD_NUMBER: _ClassVar[int]
    NAME_FIELD_NUMBER: _ClassVar[int]
    NO_ARP_FIELD_NUMBER: _ClassVar[int]
    STATE_FIELD_NUMBER: _ClassVar[int]
    TYPE_FIELD_NUMBER: _ClassVar[int]
    addresses: _containers.RepeatedScalarFieldContainer[str]
    carrier: bool
    gid: str
    hardware_addr: str
    index: int
    kind: str
    master: int
    mtu: int
    name: str
    no_arp: bool
    state: str
    type: str
    def __init__(self, index: _Optional[int] = ..., name: _Optional[str] = ..., type: _Optional[str] = ..., kind: _Optional[str] = ..., state: _Optional[str] = ..., carrier: bool = ..., no_arp: bool = ..., master: _Optional[int] = ..., mtu: _Optional[int] = ..., hardware_addr: _Optional[str] = ..., gid: _Optional[str] = ..., addresses: _Optional[_Iterable[str]] = ...) -> None: ...

class Rejection(_message.Message):
    __slots__ = ["enhanced", "ird", "ord", "private_data"]
    ENHANCED_FIELD_NUMBER: _ClassVar[int]
    IRD_FIELD_NUMBER: _ClassVar[int]
    ORD_FIELD_NUMBER: _ClassVar[int]
    PRIVATE_DATA_FIELD_NUMBER: _ClassVar[int]
    enhanced: bool
    ird: int
    ord: int
    private_data: bytes
    def __init__(self, private_data: _Optional[bytes] = ..., enhanced: bool = ..., ird: _Optional[int] = ..., ord: _Optional[int] = ...) -> None: ...

class SocketOptions(_message.Message):
    __slots__ = ["device", "mark", "tos"]
    DEVICE_FIELD_NUMBER: _ClassVar[int]
    MARK_FIELD_NUMBER: _ClassVar[int]
    TOS_FIELD_NUMBER: _ClassVar[int]
    device: str
    mark: int
    tos: int
    def __init__(self, device: _Optional[str] = ..., tos: _Optional[int] = ..., mark: _Optional[int] = ...) -> None: ...

class Steps(_message.Message):
    __slots__ = ["bind", "handshake", "neighbor", "nop", "route", "tcp"]
    BIND_FIELD_NUMBER: _ClassVar[int]
    HANDSHAKE_FIELD_NUMBER: _ClassVar[int]
    NEIGHBOR_FIELD_NUMBER: _ClassVar[int]
    NOP_FIELD_NUMBER: _ClassVar[int]
    ROUTE_FIELD_NUMBER: _ClassVar[int]
    TCP_FIELD_NUMBER: _ClassVar[int]
    bind: int
    handshake: int
    neighbor: int
    nop: int
    route: int
    tcp: int
    def __init__(self, route: _Optional[int] = ..., neighbor: _Optional[int] = ..., bind: _Optional[int] = ..., tcp: _Optional[int] = ..., handshake: _Optional[int] = ..., nop: _Optional[int] = ...) -> None: ...

class Terminate(_message.Message):
    __slots__ = ["code", "layer", "remote", "type"]
    CODE_FIELD_NUMBER: _ClassVar[int]
    LAYER_FIELD_NUMBER: _ClassVar[int]
    REMOTE_FIELD_NUMBER: _ClassVar[int]
    TYPE_FIELD_NUMBER: _ClassVar[int]
    code: int
    layer: int
    remote: bool
    type: int
    def __init__(self, layer: _Optional[int] = ..., type: _Optional[int] = ..., code: _Optional[int] = ..., remote: bool = ...) -> None: ...

class Code(int, metaclass=_enum_type_wrapper.EnumTypeWrapper):
    __slots__ = []

class Phase(int, metaclass=_enum_type_wrapper.EnumTypeWrapper):
    __slots__ = []

class Origin(int, metaclass=_enum_type_wrapper.EnumTypeWrapper):
    __slots__ = []

class Nop(int, metaclass=_enum_type_wrapper.EnumTypeWrapper):
    __slots__ = []

class Kind(int, metaclass=_enum_type_wrapper.EnumTypeWrapper):
    __slots__ = []
