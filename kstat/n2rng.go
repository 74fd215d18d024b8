package kstat

// n2rng is the random number generator of the UltraSPARC T2 and later.
var n2rng = profile{
	name:     "n2rng",
	command:  []string{"kstat", "-p", "n2rng:::"},
	parse:    parseSolaris,
	counters: map[string]string{"rng": "n2rng:::rngjobs"},
	gap:      "n2rng counts only random numbers",
}
