//go:build system

package keyfile

import (
	"strings"
	"testing"
)

func TestSystemJavaKeystores(t *testing.T) {
	s := newSite(t)
	const passwords = " -srcstorepass sesame -deststorepass sesame"
	openssl(t, "pkcs12 -export -inkey www.key -in www.crt -certfile issuers.crt -name www -passout file:pass -out www.p12")
	for kind, options := range map[string]string{"JKS": "", "JCEKS": " -J-Dkeystore.pkcs12.legacy"} {
		shell(t, "rm -f FILE NEW; keytool -importkeystore -srckeystore www.p12 -destkeystore FILE -deststoretype "+kind+passwords)
		_, err := Load("FILE", s.Options)
		shell(t, advice(t, err, "("+kind+")")+passwords+options)
		s.isIn(t, kind, content(t, "NEW"))
	}

	shell(t, "mv NEW FILE; keytool -genkeypair -alias second -keyalg EC -dname CN=second -keystore FILE -storepass sesame")
	_, err := Load("FILE", s.Options)
	shell(t, advice(t, err, "more than one private key")+" -passin pass:sesame -passout pass:sesame")
	if n := strings.Count(string(content(t, "NEW")), "BEGIN ENCRYPTED PRIVATE KEY"); n != 2 {
		t.Errorf("the advice wrote %d keys", n)
	}
}
