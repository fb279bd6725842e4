"""Who may use the admin port, and from which page. Loopback alone proves nothing: any site can reach it."""

from http import HTTPStatus
from urllib.parse import urlsplit

from starlette.datastructures import Headers

from callgate.addresses import is_ip_address, is_loopback
from callgate.errors import Refusal
from callgate.policy.live import LivePolicy


class Access:
    def __init__(self, live: LivePolicy, listen_host: str) -> None:
        self._live = live
        self._listen_host = listen_host.lower()
        self._on_loopback = is_loopback(self._listen_host)

    def approver(self, headers: Headers) -> str | None:
        scheme, _, token = headers.get("authorization", "").partition(" ")
        if scheme.lower() != "bearer":
            return None
        return self._live.secrets.approvers.name_of(token.strip().encode("latin-1"))

    def check_api(self, headers: Headers) -> str:
        """The approver's name."""
        name = self.approver(headers)
        # In a cluster, programs reach the port under service names that callgate can't know.
        if self._on_loopback:
            self.check_host(headers)
        self._check_origin(headers)
        if name is None:
            raise Refusal(
                "invalid_admin_token",
                "Send an approver's token, as Authorization: Bearer TOKEN.",
                status=HTTPStatus.UNAUTHORIZED,
                headers=[(b"www-authenticate", b"Bearer")],
            )
        return name

    def check_host(self, headers: Headers) -> None:
        """Refuse a name that someone else's DNS could have pointed here."""
        host = _hostname("//" + headers.get("host", ""))
        named = host in (self._listen_host, _hostname(self._console_url))
        if not (host and (named or is_loopback(host) or (not self._on_loopback and is_ip_address(host)))):
            message = "The console isn't served under this host name. Set approvals.console_url to add it."
            raise Refusal("host_not_allowed", message, status=HTTPStatus.FORBIDDEN)

    def _check_origin(self, headers: Headers) -> None:
        host, console = headers.get("host", ""), urlsplit(self._console_url)
        own = {f"http://{host}", f"https://{host}", f"{console.scheme}://{console.netloc}"}
        if "origin" in headers and headers["origin"].lower() not in map(str.lower, own):
            message = "Only the console's own page may call this API from a browser."
            raise Refusal("origin_not_allowed", message, status=HTTPStatus.FORBIDDEN)

    @property
    def _console_url(self) -> str:
        return self._live.policy.file.approvals.console_url or ""


def _hostname(url: str) -> str | None:
    try:
        return urlsplit(url).hostname
    except ValueError:
        return None
