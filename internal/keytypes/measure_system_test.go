//go:build system

package keytypes

import (
	"regexp"
	"testing"
)

func TestSystemVerifiesAndMeasuresEachType(t *testing.T) {
	s := newSite(t, "")
	s.run("key generate derives-soft --type p256 --uses decrypt --provider soft")
	s.run("key generate pss-cpu --type rsa-pss")
	for _, work := range []string{"ed25519", "ecdhp256"} {
		s.mentions(s.run("verify --provider card %s", work), work, "hardware")
	}
	s.mentions(s.d.Run("verify", "--key", "derives-soft").Stdout, "ecdhp256", "software")
	s.mentions(s.d.Run("verify", "--provider", "cpu", "mldsa").Stdout, "mldsa44", "mldsa65", "mldsa87")
	s.mentions(s.run("engine -c"), "Ed25519", "ML-DSA-87", "ECDH")
	s.mentions(s.run("kstat -p"), "cpu:eddsasign", "card:mldsaverify", "soft:ecdhderive")

	table := s.run("speed -provider cpu -seconds 0.02 ed25519 ecdhp256 ML-DSA-65")
	for _, row := range []string{` 253 bits EdDSA \(Ed25519\)( +\S+s){2}( +[\d.]+){2} +cpu`, ` 256 bits ecdh \(nistp256\) +\S+s +[\d.]+ +cpu`, `ML-DSA-65( +\S+s){2}( +[\d.]+){2} +cpu`} {
		if !regexp.MustCompile(row).MatchString(table) {
			s.Errorf("no row matches %s:\n%s", row, table)
		}
	}
	s.mentions(s.run("speed -provider cpu -seconds 0.02 -key pss-cpu"), "rsa 2048 bits")
}
