package main

import (
	"context"
	"crypto"
	"crypto/rand"
	"crypto/rsa"
	"crypto/x509"
	"crypto/x509/pkix"
	"encoding/pem"
	"errors"
	"net"
	"strings"

	"github.com/spf13/cobra"

	"github.com/p11accel/p11accel/engine/keyfile"
	"github.com/p11accel/p11accel/engine/op"
	"github.com/p11accel/p11accel/ipc/client"
)

func newKeyCSRCommand(g *globals) *cobra.Command {
	var subject string
	var request x509.CertificateRequest
	cmd := &cobra.Command{
		Use:     "csr NAME",
		Short:   "Print a certificate request signed with a key",
		Example: "  p11accel key csr www --subject /O=Example/CN=www.example.com --dns www.example.com > www.csr",
		Args:    argsAsInUse,
		RunE: func(cmd *cobra.Command, args []string) (err error) {
			if request.Subject, err = parseSubject(subject); err != nil {
				return err
			}
			if subject == "" {
				if request.Subject.CommonName = args[0]; len(request.DNSNames) > 0 {
					request.Subject.CommonName = request.DNSNames[0]
				}
			}
			c, err := g.client(cmd.Context())
			if err != nil {
				return err
			}
			defer c.Close()
			signer, err := c.OpenKey(cmd.Context(), args[0])
			if err != nil {
				return err
			}
			if err := checkSigningKey(args[0], signer.Info().Key); err != nil {
				return err
			}
			der, err := makeRequest(cmd.Context(), request, c, signer)
			if err != nil {
				return err
			}
			return pem.Encode(cmd.OutOrStdout(), &pem.Block{Type: "CERTIFICATE REQUEST", Bytes: der})
		},
	}
	cmd.Flags().StringVar(&subject, "subject", "", "the `SUBJECT`, as /O=Example/CN=host or O=Example,CN=host (default: the first --dns name, or the key's)")
	cmd.Flags().StringSliceVar(&request.DNSNames, "dns", nil, "a host `NAME` for the certificate; may be repeated")
	cmd.Flags().IPSliceVar(&request.IPAddresses, "ip", []net.IP(nil), "an `ADDRESS` for the certificate; may be repeated")
	return cmd
}

// makeRequest leaves to crypto/x509 the keys that it knows.
func makeRequest(ctx context.Context, request x509.CertificateRequest, c *client.Client, key *client.Key) ([]byte, error) {
	public := key.Info().Key
	if _, restricted := public.PSS(); !restricted && !public.Type.Seeded() {
		return signRequest(request, key)
	}
	return keyfile.CertificateRequest(&request, public, func(r op.Request) ([]byte, error) {
		result, err := c.Do(ctx, key, r)
		return result.Output, err
	})
}

// signRequest signs in the usual way, or else in one that the key's token allows.
func signRequest(request x509.CertificateRequest, signer crypto.Signer) ([]byte, error) {
	der, usual := x509.CreateCertificateRequest(rand.Reader, &request, signer)
	if _, isRSA := signer.Public().(*rsa.PublicKey); !isRSA || !errors.Is(usual, op.ErrUnsupported) && !errors.Is(usual, op.ErrFailed) {
		return der, usual
	}
	for _, request.SignatureAlgorithm = range []x509.SignatureAlgorithm{x509.SHA256WithRSAPSS,
		x509.SHA384WithRSA, x509.SHA384WithRSAPSS, x509.SHA512WithRSA, x509.SHA512WithRSAPSS} {
		if der, err := x509.CreateCertificateRequest(rand.Reader, &request, signer); err == nil {
			return der, nil
		}
	}
	return nil, usual
}

// parseSubject reads openssl's /A=x/B=y, or A=x,B=y. A backslash escapes the separator.
func parseSubject(text string) (name pkix.Name, err error) {
	separator := ","
	if strings.HasPrefix(text, "/") {
		separator = "/"
	}
	lists := map[string]*[]string{
		"C": &name.Country, "ST": &name.Province, "L": &name.Locality, "O": &name.Organization, "OU": &name.OrganizationalUnit,
	}
	for part := range strings.SplitSeq(strings.ReplaceAll(text, `\`+separator, "\x00"), separator) {
		if part == "" {
			continue
		}
		field, value, _ := strings.Cut(strings.ReplaceAll(part, "\x00", separator), "=")
		field, value = strings.ToUpper(strings.TrimSpace(field)), strings.TrimSpace(value)
		switch {
		case value != "" && field == "CN" && name.CommonName == "":
			name.CommonName = value
		case value != "" && lists[field] != nil:
			*lists[field] = append(*lists[field], value)
		default:
			return name, usageError("--subject: cannot use %q: give one CN, and any of C, ST, L, O and OU, each as FIELD=value", part)
		}
	}
	return name, nil
}
