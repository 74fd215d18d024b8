package config

import "slices"

// Files lists the configuration's own file and the keys, passphrases and certificates that it names.
func (c *Config) Files() []string {
	files := []string{c.File, c.Remote.Certificate, c.Remote.Key, c.Remote.ClientCA}
	for _, p := range c.Providers {
		files = append(files, p.Certificate, p.Key, p.CA)
	}
	for _, k := range c.Keys {
		files = append(files, k.File, k.PassphraseFile, k.Certificate)
	}
	slices.Sort(files)
	return slices.DeleteFunc(slices.Compact(files), func(path string) bool { return path == "" })
}
