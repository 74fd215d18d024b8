package kstat

// dca is Solaris's driver for cards with a Broadcom 582x.
var dca = profile{
	name:    "dca",
	command: []string{"kstat", "-p", "dca:::"},
	parse:   parseSolaris,
	counters: map[string]string{
		"rsaprivate": "dca:::rsaprivate",
		"rsapublic":  "dca:::rsapublic",
		"dsasign":    "dca:::dsasign",
		"dsaverify":  "dca:::dsaverify",
		"des3":       "dca:::3desjobs",
		"rng":        "dca:::rng*jobs", // rngjobs or rngsha1jobs, as the card is set up
	},
	gap: "dca counts RSA, DSA, 3DES and random numbers",
}
