#!/usr/bin/env bash
# A throwaway PostgreSQL server on loopback, for the tests and the benchmarks.
#   scripts/postgres.sh start FOLDER   makes one in an empty folder, or starts it again; prints its URL
#   scripts/postgres.sh stop FOLDER    ends it at once, as a crash would
# It exits with 3 if PostgreSQL is not installed.
set -euo pipefail
action=$1
cd "$2"

initdb=$(command -v initdb || compgen -G '/usr/lib/postgresql/*/bin/initdb' | sort -V | tail -1) || true
[ -n "$initdb" ] || { echo "PostgreSQL is not installed" >&2; exit 3; }
bin=$(dirname "$initdb")

run() {  # The server refuses to run as root.
    if [ "$(id -u)" = 0 ]; then runuser -u postgres -- "$@"; else "$@"; fi >&2
}

if [ "$action" = stop ]; then
    run "$bin/pg_ctl" --pgdata data --mode immediate --silent stop
    exit
fi
if [ ! -d data ]; then
    python3 -c 'import secrets; print(secrets.token_hex(16))' >password
    python3 -c 'import socket; s = socket.socket(); s.bind(("127.0.0.1", 0)); print(s.getsockname()[1])' >port
    [ "$(id -u)" != 0 ] || chown -R postgres .
    run "$bin/initdb" --pgdata data --username pmbandit --pwfile password --auth scram-sha-256 \
        --encoding UTF8 --no-locale --no-sync >/dev/null 2>init.log || { cat init.log >&2; exit 1; }
fi
run "$bin/pg_ctl" --pgdata data --log server.log --silent --wait start \
    --options "-c listen_addresses=127.0.0.1 -c port=$(cat port) -c unix_socket_directories=''"
echo "postgresql://pmbandit:$(cat password)@127.0.0.1:$(cat port)/postgres"
