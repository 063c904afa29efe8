# PostgreSQL, PgBouncer and nginx, as Debian's release pins them. The tests start throwaway servers of their own.
if ! compgen -G '/usr/lib/postgresql/*/bin/initdb' >/dev/null || [ ! -x /usr/sbin/nginx ] || [ ! -x /usr/sbin/pgbouncer ]; then
  apt-get update -qq
  DEBIAN_FRONTEND=noninteractive apt-get install -qq -y --no-install-recommends postgresql nginx-light pgbouncer >/dev/null
fi
