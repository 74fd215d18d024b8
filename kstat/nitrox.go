package kstat

const nitroxGap = "Nitrox has no public RSA or other public-key counter; if the vendor's SDK has one, map it with profile custom"

// nitrox is Linux's driver for the Cavium Nitrox V, which offers ciphers and no
// digests. Completed covers them all together, and includes requests that failed.
var nitrox = profile{
	name: "nitrox",
	path: "/sys/kernel/debug/n5pf/stats",
	parse: func(text string, _ Spec) ([]Row, error) {
		return parseLabels("nitrox", text), nil
	},
	counters: map[string]string{familyCiphers: "Completed"},
	gap:      "Linux's driver counts only ciphers, and " + nitroxGap,
}
