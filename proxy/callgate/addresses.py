"""What a host's name says about who can reach it."""

from ipaddress import ip_address


def is_ip_address(host: str) -> bool:
    try:
        ip_address(host)
    except ValueError:
        return False
    return True


def is_loopback(host: str) -> bool:
    return ip_address(host).is_loopback if is_ip_address(host) else host.lower() == "localhost"
