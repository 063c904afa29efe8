import compileall
import resource
import sys
import warnings

import uvloop

from tests.benchmarks import clients, footprint, remote, requests, watching

PARTS = {
    part.__name__: part
    for part in (
        requests.cpu,
        requests.delay,
        requests.streams,
        requests.cold,
        clients.habits,
        clients.system_clock,
        clients.classifier,
        clients.long_path,
        remote.remote,
        footprint.start,
        footprint.store,
        watching.dashboard,
    )
}

if unknown := set(sys.argv[1:]) - PARTS.keys():
    sys.exit(f"no such part: {', '.join(unknown)}; choose from {', '.join(PARTS)}")
warnings.simplefilter("ignore", ResourceWarning)
compileall.compile_dir("proxy", quiet=1)  # as an installed package is
resource.setrlimit(resource.RLIMIT_NOFILE, (resource.getrlimit(resource.RLIMIT_NOFILE)[1],) * 2)
for name in sys.argv[1:] or PARTS:
    print(f"\n{name}: {PARTS[name].__doc__}")
    uvloop.run(PARTS[name]())
