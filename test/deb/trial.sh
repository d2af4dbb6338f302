#!/bin/sh
# What docs/install.md says to do, and what must come of it. scripts/test-deb runs this in a container.
set -eu
cd /trial
trap '[ -e passed ] || journalctl --no-pager -n 60 -u haproxy -u haproxy-nomad' EXIT

eventually() {
	for _ in $(seq 300); do
		if "$@" >/dev/null 2>&1; then
			echo "ok: $*"
			return
		fi
		sleep 0.2
	done
	"$@"
}
served() { curl -fs -H 'Host: shop.test' http://127.0.0.1/ | grep -x shop; }
secure() { curl -fsk https://127.0.0.1/ -H 'Host: shop.test' | grep -x shop; }

systemd-run -q --unit nomad /trial/nomad agent -config /trial/agent.hcl
printf '\nfrontend shop\n  bind 127.0.0.1:8000\n  http-request return content-type text/plain string shop\n' >>/etc/haproxy/haproxy.cfg

dpkg -i package.deb
mkdir /etc/haproxy/certs
printf 'haproxy_nomad: {http_bind: "127.0.0.1:80", https_bind: "127.0.0.1:443", cert_dir: certs}\n' >>/etc/haproxy/haproxy-nomad.yaml
systemctl restart haproxy
systemctl enable --now haproxy-nomad
eventually ./nomad job run -detach shop.nomad.hcl
eventually served
eventually secure
eventually haproxy-nomad check -f /etc/haproxy/haproxy-nomad.yaml
eventually haproxy-nomad explain http://shop.test/

systemctl reload haproxy haproxy-nomad
eventually served

# An upgrade restarts the daemon, and HAProxy serves on.
before=$(systemctl show -p MainPID haproxy)
dpkg -i package.deb
served
[ "$before" = "$(systemctl show -p MainPID haproxy)" ]
eventually curl -fs http://127.0.0.1:5556/readyz

# HAProxy starts without the daemon, and without the package.
systemctl stop haproxy-nomad
systemctl restart haproxy
eventually served
dpkg --purge haproxy-nomad
systemctl restart haproxy
eventually curl -fs http://127.0.0.1:8000/
touch passed
