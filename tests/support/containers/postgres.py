"""Real PostgreSQL in a container, from the host's own programs, under the load of pgbench."""

from pathlib import Path

from support.containers.images import SANDBOX_UID, build_image, program_files
from support.containers.plain import docker, shell
from support.waiting import wait_until

# Each of pgbench's transactions adds one amount to all four tables, so a copy of two moments has different sums.
_SUMS = """SELECT count(DISTINCT total) = 1 AND min(transactions) >= {least} FROM (
    SELECT sum(abalance) FROM pgbench_accounts UNION ALL SELECT sum(tbalance) FROM pgbench_tellers UNION ALL
    SELECT sum(bbalance) FROM pgbench_branches UNION ALL SELECT coalesce(sum(delta), 0) FROM pgbench_history
) AS sums (total), (SELECT count(*) FROM pgbench_history) AS history (transactions)"""
_START = """#!/bin/sh
test -f /sandbox/data/PG_VERSION || initdb --no-sync --no-locale --auth=trust /sandbox/data
exec postgres -D /sandbox/data -c listen_addresses= -c unix_socket_directories=/tmp -c jit=off -c max_wal_size=256MB
"""


def build_postgres_image(client, tag):
    homes = sorted(Path("/usr/lib/postgresql").glob("*/bin/pgbench"))
    assert homes, "this test needs PostgreSQL's server and pgbench (package postgresql)"
    home = homes[-1].parents[1]
    files = {"/start": (_START, 0o755)}
    for file in [*(f"bin/{name}" for name in ("postgres", "initdb", "pgbench", "psql")), "lib/plpgsql.so"]:
        files.update(program_files(home / file, str(home / file)))
    files.update(program_files(home / "lib/dict_snowball.so", str(home / "lib/dict_snowball.so")))
    for file in Path("/usr/share/postgresql", home.name).rglob("*"):
        if file.is_file() and "man" not in file.parts:
            files[str(file)] = file.read_bytes()
    # initdb looks for a time zone there.
    files["/usr/share/zoneinfo/.keep"] = ""
    variables = f"ENV PATH={home}/bin:/usr/bin PGHOST=/tmp PGDATABASE=postgres"
    changes = [variables, f"USER {SANDBOX_UID}", 'CMD ["/start"]']
    return build_image(client, tag, files=files, changes=changes)


def ask(container, query):
    return shell(container, f"psql -XAtc '{query}' 2>/dev/null || true", user="")


def start_under_load(box, image, scale):
    """Start a server whose data is on a volume, with two clients that write and one that checkpoints each second."""
    box.run("--volume=/sandbox", "--stop-signal=INT", image=image, command=())
    wait_until(lambda: ask(box.name, "SELECT 1") == "1", "PostgreSQL to answer", seconds=120)
    shell(box.name, f"pgbench --initialize --quiet --scale={scale}", user="")
    docker("exec", "--detach", box.name, "pgbench", "--client=2", "--rate=200", "--time=7200", "--no-vacuum")
    docker("exec", "--detach", box.name, "sh", "-c", "while sleep 1; do psql -c CHECKPOINT; done")
    wait_until(lambda: transactions(box.name), "a transaction")


def transactions(container):
    return int(ask(container, "SELECT count(*) FROM pgbench_history"))


def balances_add_up(least):
    """Return a `health` that passes if the balances add up, over at least so many transactions."""
    return {"command": ["sh", "-c", 'test "$(psql -XAtc "$0")" = t', _SUMS.format(least=least)], "settle": 0}
