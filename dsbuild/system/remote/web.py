"""Storage on a web server, which can only be read, and can't be listed.

fsspec's file system for HTTP is not used: it retries nothing, and takes any failure for a missing
file.
"""

import functools
import os
import warnings
from email.utils import parsedate_to_datetime
from http import HTTPStatus
from typing import TYPE_CHECKING
from urllib.parse import quote

from dsbuild.system.remote.base import FileStatus, HttpError, RemoteStorage
from dsbuild.system.storage import REQUESTS_AT_ONCE

if TYPE_CHECKING:
    import urllib3

_WORTH_RETRYING = (408, 429, 500, 502, 503, 504)


class WebStorage(RemoteStorage):
    can_list = False
    credentials_advice = "dsbuild sends no credentials to a web server."

    def _stat(self, key: str) -> FileStatus:
        if key == self.root:
            return FileStatus(is_folder=True)
        response = self._fetch("HEAD", key, {})
        when, size = map(response.headers.get, ("Last-Modified", "Content-Length"))
        return FileStatus(
            False,
            int(size) if size else len(self._read(key, 0, None)),
            parsedate_to_datetime(when).timestamp() if when else 0,
        )

    def _names_in(self, key: str) -> list[str]:
        return []

    def _read(self, key: str, start: int, stop: int | None) -> bytes:
        last = "" if stop is None else stop - 1
        response = self._fetch("GET", key, {"Range": f"bytes={start}-{last}"})
        if response.status == HTTPStatus.PARTIAL_CONTENT:
            return response.data
        if start:
            problem = "serves no byte ranges, so each read fetches a whole file"
            warnings.warn(f"{self.location()} {problem}; `dsbuild pull` it first", stacklevel=1)
        return response.data[start:stop]

    def _fetch(self, method: str, key: str, headers: dict[str, str]) -> "urllib3.BaseHTTPResponse":
        url = self.location() + quote(key.removeprefix(self.root))
        pool = _pool(self.scheme, self.root.partition("/")[0], os.getpid())
        response = pool.request(method, url, headers=headers)
        if response.status not in (HTTPStatus.OK, HTTPStatus.PARTIAL_CONTENT):
            raise HttpError(response.status)
        return response


@functools.cache
def _pool(scheme: str, host: str, pid: int) -> "urllib3.PoolManager":
    """Connections of this process alone, through the proxy that the environment names."""
    from urllib.request import getproxies, proxy_bypass

    import urllib3

    proxy = None if proxy_bypass(host) else getproxies().get(scheme)
    make = functools.partial(urllib3.ProxyManager, proxy) if proxy else urllib3.PoolManager
    retries = urllib3.Retry(
        total=6, backoff_factor=0.2, status_forcelist=_WORTH_RETRYING, raise_on_status=False
    )
    return make(maxsize=REQUESTS_AT_ONCE, retries=retries, timeout=urllib3.Timeout(30))
