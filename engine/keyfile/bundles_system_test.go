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

// These tools ask for 600,000 rounds at each step.
func TestSystemBundlesOfGnuTLSAndNSS(t *testing.T) {
	s := newSite(t)
	shell(t, `certtool --to-p12 --load-privkey www.key --load-certificate chain.crt --p12-name www --password sesame --pkcs-cipher 3des-pkcs12 --outfile gnutls.pem
		certtool --to-p12 --load-privkey www.key --load-certificate chain.crt --p12-name www --null-password --pkcs-cipher rc2-40 --outder --outfile gnutls.null
		openssl pkcs12 -export -inkey www.key -in chain.crt -name www -passout file:pass -out www.p12
		mkdir nss; certutil -N -d nss --empty-password; pk12util -i www.p12 -d nss -w pass; pk12util -o nss.p12 -d nss -n www -w pass`)
	s.isIn(t, "GnuTLS", content(t, "gnutls.pem"))
	s.isIn(t, "NSS", content(t, "nss.p12"))
	_, err := Read("nss/key4.db", Options{})
	shell(t, strings.NewReplacer("FOLDER", "nss", "NICKNAME", "www").Replace(advice(t, err, "NSS"))+" -w pass")
	if f, err := Load("NEW", s.Options); err != nil || !f.Key.SamePublic(s.key) {
		t.Error(err)
	}
	s.Options = Options{}
	s.isIn(t, "no passphrase", content(t, "gnutls.null"))
}
