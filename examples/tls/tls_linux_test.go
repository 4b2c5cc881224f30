package main

import (
	"bytes"
	"cmp"
	"crypto/ed25519"
	"crypto/rand"
	"crypto/x509"
	"crypto/x509/pkix"
	"encoding/pem"
	"net"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/warpcm/warpcm/internal/netlab"
	"github.com/warpcm/warpcm/internal/netlab/labtest"
)

func TestMain(m *testing.M) {
	labtest.Roles(map[string]func([]string) error{"tls": run})
	labtest.Main(m)
}

// An identity is a certificate and its key, also as files.
type identity struct {
	cert              *x509.Certificate
	key               ed25519.PrivateKey
	certFile, keyFile string
}

// issue returns an identity that ca has signed, or a new authority if ca is nil.
func issue(t *testing.T, name string, ca *identity) *identity {
	public, key, err := ed25519.GenerateKey(nil)
	labtest.Check(t, err)
	template := &x509.Certificate{
		Subject: pkix.Name{CommonName: name}, IPAddresses: []net.IP{{127, 0, 0, 1}},
		NotAfter: time.Now().Add(time.Hour), IsCA: ca == nil, BasicConstraintsValid: true,
	}
	ca = cmp.Or(ca, &identity{cert: template, key: key})
	der, err := x509.CreateCertificate(rand.Reader, template, ca.cert, public, ca.key)
	labtest.Check(t, err)
	cert, err := x509.ParseCertificate(der)
	labtest.Check(t, err)
	keyDER, err := x509.MarshalPKCS8PrivateKey(key)
	labtest.Check(t, err)
	save := func(kind string, data []byte) string {
		file := filepath.Join(t.TempDir(), "pem")
		labtest.Check(t, os.WriteFile(file, pem.EncodeToMemory(&pem.Block{Type: kind, Bytes: data}), 0o600))
		return file
	}
	return &identity{cert, key, save("CERTIFICATE", der), save("PRIVATE KEY", keyDER)}
}

func TestBothSidesProveWhoTheyAre(t *testing.T) {
	self := labtest.Self(t)
	capture := self.Capture("lo")
	start := func(role, address string, trusted, own *identity) *labtest.Process {
		return self.Start(labtest.RoleCommand("tls", role, address, trusted.certFile, own.certFile, own.keyFile))
	}
	ca, stranger := issue(t, "ca", nil), issue(t, "another ca", nil)
	server := start("server", "127.0.0.1:0", ca, issue(t, "server", ca))
	address := server.Await(`listening on (\S+)\n`)[1]
	for _, c := range []struct {
		trusted, own *identity
		want         string
		exit         int
	}{
		{ca, issue(t, "mallory", stranger), "tls: certificate required", 1},
		{stranger, issue(t, "alice", ca), "unknown authority", 1},
		{ca, issue(t, "alice", ca), `the server wrote "hello, alice"`, 0},
	} {
		p := start("client", address, c.trusted, c.own)
		if exit, out := p.Exit(), p.Stdout()+p.Stderr(); exit != c.exit || !strings.Contains(out, c.want) {
			t.Errorf("exit %d and %q, want %d and %q", exit, out, c.exit, c.want)
		}
	}
	frames := capture.Frames()
	if len(frames) == 0 || slices.ContainsFunc(frames, func(f netlab.Frame) bool {
		return bytes.Contains(f.Data, []byte("MPA ID")) || bytes.Contains(f.Data, []byte("alice"))
	}) {
		t.Errorf("of %d frames, some are not encrypted", len(frames))
	}
	labtest.Check(t, server.Signal(os.Interrupt))
	server.Succeed()
}
