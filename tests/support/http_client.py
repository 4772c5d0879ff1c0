"""HTTP requests to a loopback server, ignoring any proxy in the environment."""

from urllib.error import URLError
from urllib.request import ProxyHandler, build_opener

from tests.support.waiting import TIMEOUT_SECONDS


def fetch_text(url):
    """Return the response body of ``url``, or ``None`` on a connection error or an error status."""
    try:
        with build_opener(ProxyHandler({})).open(url, timeout=TIMEOUT_SECONDS) as response:
            return response.read().decode()
    except URLError, ConnectionError:
        return None
