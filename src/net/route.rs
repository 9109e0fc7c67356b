//! The addresses that Kubernetes takes for this machine's own.

use std::fs;
use std::net::IpAddr;

use if_addrs::Interface;

/// For each default route, in the kernel's order, the first global unicast address of its interface, or else of the
/// loopback interface. That need not be the address that the kernel would call others from.
pub fn default_route_addresses() -> Vec<IpAddr> {
    // What cannot be read leaves no address, and the caller reports that.
    let Ok(interfaces) = if_addrs::get_if_addrs() else { return Vec::new() };
    let mut addresses = Vec::new();
    for (path, is_ipv6) in [("/proc/net/route", false), ("/proc/net/ipv6_route", true)] {
        let Ok(table) = fs::read_to_string(path) else { continue };
        let first_of = |name: &str| {
            // `eth0:1` labels an address of eth0.
            let own = interfaces.iter().filter(|interface| interface.name.split(':').next() == Some(name));
            own.map(Interface::ip).find(|address| address.is_ipv6() == is_ipv6 && is_global_unicast(*address))
        };
        let names = table.lines().filter_map(|route| interface_if_default(route, is_ipv6));
        addresses.extend(names.filter_map(|name| first_of(name).or_else(|| first_of("lo"))));
    }
    addresses
}

fn interface_if_default(route: &str, is_ipv6: bool) -> Option<&str> {
    let is_zero = |hex: &str| hex.bytes().all(|digit| digit == b'0');
    match (is_ipv6, route.split_whitespace().collect::<Vec<_>>().as_slice()) {
        (false, &[name, destination, ..]) => is_zero(destination).then_some(name),
        // The kernel lists a default route to nowhere, which has no gateway.
        (true, &[destination, _, _, _, gateway, .., name]) => {
            (is_zero(destination) && !is_zero(gateway)).then_some(name)
        }
        _ => None,
    }
}

/// As in Go, where private addresses count.
pub fn is_global_unicast(address: IpAddr) -> bool {
    let is_confined = match address.to_canonical() {
        IpAddr::V4(address) => address.is_link_local() || address.is_broadcast(),
        IpAddr::V6(address) => address.is_unicast_link_local(),
    };
    !(is_confined || address.is_unspecified() || address.is_loopback() || address.is_multicast())
}
