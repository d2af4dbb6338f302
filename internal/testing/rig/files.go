package rig

import (
	"os"
	"path/filepath"
	"strings"

	"github.com/haproxynomad/haproxy-nomad/internal/testing/testbed"
)

// OfficePolicy is a block of the config file. Its policy lets in only 127.0.0.6.
const OfficePolicy = "haproxy_nomad:\n  policies: {office: {allow: [127.0.0.6]}}\n"

// WriteOperatorConfig writes a usual haproxy.cfg. It ends in the frontend on Entrance, and then more.
func (s *Rig) WriteOperatorConfig(more string) {
	testbed.WriteFile(s, s.HAProxy.ConfigFile, testbed.BaseConfig+`
# The operator's own comment, which a rewrite would move.
userlist controller
  user admin insecure-password letmein

frontend entrance
  bind `+s.Entrance+`
  option idle-close-on-response
  use_backend %[req.hdr(host)]
`+more)
}

// WriteCertificate writes a certificate for a name, with its key, as one file.
func (s *Rig) WriteCertificate(ca *testbed.CA, path, name string) {
	certificate, key := ca.Issue(name)
	testbed.Must(s, os.MkdirAll(filepath.Dir(path), 0o700))
	testbed.WriteFile(s, path, testbed.ReadFile(s, certificate)+testbed.ReadFile(s, key))
}

// ManualBlocks gives the code blocks in one language of a page of the manual.
func (s *Rig) ManualBlocks(path, language string) (blocks []string) {
	for _, part := range strings.Split(testbed.ReadFile(s, path), "```"+language+"\n")[1:] {
		block, _, _ := strings.Cut(part, "```")
		blocks = append(blocks, block)
	}
	return blocks
}

// WriteInheritedLines writes an haproxy.cfg whose last defaults section has more lines, and whose global one may.
func (s *Rig) WriteInheritedLines(global, lines string) {
	base := strings.Replace(testbed.BaseConfig, "global\n", "global\n"+global+"\n", 1)
	testbed.WriteFile(s, s.HAProxy.ConfigFile,
		strings.Replace(strings.Replace(base, "  mode http\n", "", 1), "defaults\n", "defaults base\n", 1)+lines+"\n"+
			"listen other\n  mode tcp\n  bind "+s.Entrance+"\nuserlist controller\n  user admin insecure-password letmein\n")
}
