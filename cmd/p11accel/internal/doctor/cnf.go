package doctor

import (
	"cmp"
	"path/filepath"
	"strings"

	"github.com/p11accel/p11accel/cmd/p11accel/internal/osslconf"
)

const exampleCnf = "/usr/share/p11accel/proxies/openssl-provider.cnf"

func mentionsUs(c osslconf.Config) bool {
	for _, settings := range c {
		for name, value := range settings {
			if strings.Contains(name+value, id) {
				return true
			}
		}
	}
	return false
}

// checkCnfFile is for an OpenSSL configuration that the operator named.
func (e *exam) checkCnfFile(path string, c osslconf.Config) {
	if e.checkCnf(e.openssl, path, c); !mentionsUs(c) {
		e.report(Failure, "run `p11accel setup PROXY`, or add the sections of "+exampleCnf, "%s does not mention p11accel", path)
	}
}

// checkCnf checks the libraries that a configuration is meant to turn on.
func (e *exam) checkCnf(where openssl, path string, c osslconf.Config) {
	if section := c.Provider(); section != "" {
		module := cmp.Or(c[section]["module"], libraryFile)
		if !filepath.IsAbs(module) {
			module = filepath.Join(where.modules, module)
		}
		e.checkFile(path, "provider", module)
		if !c.Activated(section) {
			e.report(Failure, "add `activate = 1` to ["+section+"]", "%s: the provider is listed but not activated", path)
		}
		if !c.Activated(c.Part("providers")["default"]) && !c.Activated(c.Part("providers")["fips"]) {
			e.report(Failure, "list `default` among the providers, with `activate = 1`", "%s: activating p11accel alone turns OpenSSL's default provider off", path)
		}
		e.checkQuery(path, c.Part("alg_section")["default_properties"], "default_properties = ")
	}
	if section := c.Engine(); section != "" {
		e.checkFile(path, "ENGINE", cmp.Or(c[section]["dynamic_path"], filepath.Join(where.engines, libraryFile)))
		if c[section]["default_algorithms"] == "" {
			e.report(Warning, "add `default_algorithms = ALL` to ["+section+"]", "%s: the ENGINE is loaded, but is used only by programs that ask for it", path)
		}
	}
	if c.Provider()+c.Engine() == "" && mentionsUs(c) {
		e.report(Failure, "write `openssl_conf = NAME` above the first section, and list p11accel under the `providers` or `engines` of [NAME]",
			"%s: OpenSSL never reads the section about p11accel", path)
	}
}
