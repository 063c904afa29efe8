import sys
from contextlib import closing
from http.client import HTTPConnection, HTTPException

from proxy.cli.options import ConfigFile, Port
from proxy.config_sources import load


def command(
    port: Port = None,
    config: ConfigFile = None,
) -> None:
    """Exit with 0 if the proxy on this machine answers, for a container's health check."""
    settings = load(config, {"port": port})
    host = settings.address
    try:
        with closing(HTTPConnection(host, settings.port, timeout=3)) as connection:
            connection.request("GET", "/_tailfold/health")
            status = connection.getresponse().status
    except (OSError, HTTPException) as fault:
        cause = getattr(fault, "strerror", None) or type(fault).__name__
        sys.exit(f"tailfold: no answer from {host}:{settings.port}: {cause}; is `tailfold serve` running there?")
    if status != 200:
        sys.exit(f"tailfold: {host}:{settings.port} answered {status}; is another program on that port?")
    print("ok")
