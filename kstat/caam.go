package kstat

// caam is NXP's engine, which counts the requests of every kind that it has
// taken from its queues. The folder is named for the device, and holds key registers too.
var caam = profile{
	name: "caam",
	path: "/sys/kernel/debug/*/ctl/rq_dequeued",
	parse: func(text string, _ Spec) ([]Row, error) {
		return parseNumbers("caam", "rq_dequeued", text)
	},
	counters: map[string]string{familyAll: "rq_dequeued"},
}
