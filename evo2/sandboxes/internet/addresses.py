"""Which addresses a sandbox may reach: those of the public internet, but none of this machine or its subnets."""

import ipaddress
import socket
from collections.abc import Iterable
from ipaddress import IPv4Address, IPv4Network, IPv6Address, IPv6Network

import psutil

Network = IPv4Network | IPv6Network

GLOBAL_IPV6 = IPv6Network("2000::/3")
NAT64 = IPv6Network("64:ff9b::/96")
NOT_PUBLIC = [
    ipaddress.ip_network(block)
    for block in (
        "168.63.129.16/32",  # Azure's host agent, which only looks public
        "192.0.0.0/24",  # protocol assignments, most of which older Pythons take as global
        "192.88.99.0/24",  # 6to4 relays
        "2001::/23",  # Teredo and 6to4 carry an IPv4 address, which may be private
        "2002::/16",
    )
]


def is_public(text: str, local: Iterable[Network] = ()) -> bool:
    """Return whether the IP address is on the public internet, and in none of the `local` networks."""
    address = ipaddress.ip_address(text)
    if isinstance(address, IPv6Address):
        if address.ipv4_mapped or address in NAT64:
            address = IPv4Address(address.packed[-4:])
        elif address not in GLOBAL_IPV6:
            return False
    return address.is_global and not address.is_multicast and not any(address in net for net in (*NOT_PUBLIC, *local))


def local_networks() -> list[Network]:
    """Return the subnet of each of this machine's addresses. On a campus or in a data centre they may look public."""
    return [
        ipaddress.ip_network(f"{each.address.partition('%')[0]}/{_prefix(each.netmask or '', each.family)}", False)
        for addresses in psutil.net_if_addrs().values()
        for each in addresses
        if each.family in (socket.AF_INET, socket.AF_INET6)
    ]


def _prefix(netmask: str, family: int) -> int:
    return int(ipaddress.ip_address(netmask)).bit_count() if netmask else 32 if family == socket.AF_INET else 128
