# scripts/dist fills dist/stage and sets the variables.
name: haproxy-nomad
version: ${VERSION}
arch: ${ARCH}
platform: linux
section: net
maintainer: The haproxy-nomad authors
description: Keeps HAProxy's backends equal to the services registered in Nomad
homepage: https://github.com/haproxynomad/haproxy-nomad
license: Apache-2.0
depends:
  - haproxy (>= 2.6)
scripts:
  postinstall: deploy/debian/postinst
  preremove: deploy/debian/prerm
  postremove: deploy/debian/postrm
contents:
  - src: dist/stage/haproxy-nomad
    dst: /usr/bin/haproxy-nomad
    file_info: {mode: 0755}
  - src: deploy/haproxy-nomad.yaml
    dst: /etc/haproxy/haproxy-nomad.yaml
    type: config
    # It may come to hold a token.
    file_info: {mode: 0600}
  - src: deploy/systemd/haproxy-nomad.service
    dst: /lib/systemd/system/haproxy-nomad.service
    file_info: {mode: 0644}
  - src: deploy/systemd/haproxy-drop-in.conf
    dst: /lib/systemd/system/haproxy.service.d/00-nomad.conf
    file_info: {mode: 0644}
  - src: deploy/systemd/with-nomad
    dst: /usr/lib/haproxy-nomad/with-nomad
    file_info: {mode: 0755}
  - src: LICENSE
    dst: /usr/share/doc/haproxy-nomad/copyright
  - src: dist/stage/THIRD-PARTY-NOTICES
    dst: /usr/share/doc/haproxy-nomad/THIRD-PARTY-NOTICES
  - src: README.md
    dst: /usr/share/doc/haproxy-nomad/README.md
  - {src: docs, dst: /usr/share/doc/haproxy-nomad/docs, type: tree}
  - {src: deploy, dst: /usr/share/doc/haproxy-nomad/deploy, type: tree}
  - {src: examples, dst: /usr/share/doc/haproxy-nomad/examples, type: tree}
