//! The addresses that Kubernetes takes for this machine's own.

use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};
use std::{fs, io};

use if_addrs::Interface;

/// Returns an address for each default route, in the kernel's order: the first global unicast
/// address of its interface, or else of the loopback interface. That need not be the address that
/// the kernel would call others from.
pub fn default_route_addresses() -> io::Result<Vec<IpAddr>> {
    let interfaces = if_addrs::get_if_addrs()?;
    let mut addresses = Vec::new();
    for (path, is_ipv6) in [("/proc/net/route", false), ("/proc/net/ipv6_route", true)] {
        let table = match fs::read_to_string(path) {
            // A kernel without IPv6 has no table for it.
            Err(error) if error.kind() == io::ErrorKind::NotFound => continue,
            other => other?,
        };
        let first_of = |name: &str| {
            // `eth0:1` labels an address of eth0.
            let own = interfaces
                .iter()
                .filter(|interface| interface.name.split(':').next() == Some(name));
            own.map(Interface::ip)
                .find(|address| address.is_ipv6() == is_ipv6 && is_global_unicast(*address))
        };
        let names = table
            .lines()
            .filter_map(|route| interface_if_default(route, is_ipv6));
        addresses.extend(names.filter_map(|name| first_of(name).or_else(|| first_of("lo"))));
    }
    Ok(addresses)
}

fn interface_if_default(route: &str, is_ipv6: bool) -> Option<&str> {
    let is_zero = |hex: &str| hex.bytes().all(|digit| digit == b'0');
    match (
        is_ipv6,
        route.split_whitespace().collect::<Vec<_>>().as_slice(),
    ) {
        (false, &[name, destination, ..]) => is_zero(destination).then_some(name),
        // The kernel lists a default route to nowhere, which has no gateway.
        (true, &[destination, _, _, _, gateway, .., name]) => {
            (is_zero(destination) && !is_zero(gateway)).then_some(name)
        }
        _ => None,
    }
}

/// Decides as Go does, where private addresses count.
pub fn is_global_unicast(address: IpAddr) -> bool {
    let is_confined = match address.to_canonical() {
        IpAddr::V4(address) => address.is_link_local() || address.is_broadcast(),
        IpAddr::V6(address) => address.is_unicast_link_local(),
    };
    !(is_confined || address.is_unspecified() || address.is_loopback() || address.is_multicast())
}

/// These are another machine's addresses and routes, as the files of its `/proc/net` give them.
pub struct KernelTables {
    fib_trie: String,
    route: String,
    if_inet6: String,
    ipv6_route: String,
}

impl KernelTables {
    pub fn read<Error>(file: impl Fn(&str) -> Result<String, Error>) -> Result<Self, Error> {
        Ok(Self {
            fib_trie: file("fib_trie")?,
            route: file("route")?,
            if_inet6: file("if_inet6")?,
            ipv6_route: file("ipv6_route")?,
        })
    }

    pub fn addresses(&self) -> impl Iterator<Item = IpAddr> {
        self.ipv4()
            .into_iter()
            .map(IpAddr::V4)
            .chain(self.ipv6().map(|(address, _)| address))
    }

    /// See [`default_route_addresses`]. These files name no interface for an IPv4 address, so its
    /// network tells.
    pub fn default_route_addresses(&self) -> Vec<IpAddr> {
        let number = |hex: &str| u32::from_str_radix(hex, 16).ok().map(u32::from_be);
        let is_on = |name: &str, address: &Ipv4Addr| {
            self.route.lines().any(|route| {
                match route.split_whitespace().collect::<Vec<_>>().as_slice() {
                    &[interface, network, "00000000", _, _, _, _, mask, ..]
                        if interface == name =>
                    {
                        number(mask).is_some_and(|mask| {
                            mask != 0 && Some(address.to_bits() & mask) == number(network)
                        })
                    }
                    _ => false,
                }
            })
        };
        let first_ipv4 = |name| {
            self.ipv4()
                .into_iter()
                .filter(|address| is_on(name, address))
                .map(IpAddr::V4)
                .find(|address| is_global_unicast(*address))
        };
        let first_ipv6 = |name| {
            self.ipv6()
                .find(|(address, interface)| *interface == name && is_global_unicast(*address))
                .map(|(address, _)| address)
        };
        let ipv4 = self
            .route
            .lines()
            .filter_map(|route| first_ipv4(interface_if_default(route, false)?));
        ipv4.chain(
            self.ipv6_route
                .lines()
                .filter_map(|route| first_ipv6(interface_if_default(route, true)?)),
        )
        .collect()
    }

    fn ipv4(&self) -> Vec<Ipv4Addr> {
        let lines: Vec<_> = self.fib_trie.lines().map(str::trim).collect();
        let local = lines
            .array_windows()
            .filter(|[_, kind]| *kind == "/32 host LOCAL");
        local
            .filter_map(|[leaf, _]| leaf.strip_prefix("|-- ")?.parse().ok())
            .collect()
    }

    fn ipv6(&self) -> impl Iterator<Item = (IpAddr, &str)> {
        self.if_inet6.lines().filter_map(|line| {
            Some((
                Ipv6Addr::from(u128::from_str_radix(line.get(..32)?, 16).ok()?).into(),
                line.split_whitespace().last()?,
            ))
        })
    }
}
