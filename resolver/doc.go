// Package resolver finds how a TCP connection reaches an address: the local
// port, the source address, the next hop and the next hop's hardware address.
//
// The route is always the kernel's own answer. The hardware address comes from
// the resolver's cache, else from the kernel's neighbour table, else from an
// ARP or NDP probe. The kernel's notifications keep the cache true, and a
// cached answer takes no lock and allocates nothing. No privilege is needed;
// [Capabilities] says what each one adds.
//
// [Resolver.Resolve] answers a question. To make a connection that takes the
// reported path:
//
//  1. call [Resolver.Prepare];
//  2. apply [Resolver.Control] to the socket, bind it to [Path.Source] (but see
//     [Query.Unbound]) and connect it to [Path.Destination];
//  3. call [Resolver.Confirm], or [Resolver.Diagnose] if nobody answered.
//
// Windows answers through IP Helper. Other systems, and a kernel that refuses
// netlink, give a portable answer that has no gateway or hardware address; see
// docs/systems.md and [Config.Logger].
package resolver
