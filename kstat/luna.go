package kstat

// luna is Thales's Luna HSM, as `hsm information show` prints it in the
// appliance's shell. Operation Requests will not do: the appliance's own polling moves it.
var luna = profile{
	name: "luna",
	parse: func(text string, _ Spec) ([]Row, error) {
		return parseLabels("luna", text), nil
	},
	counters: map[string]string{familyAll: "Crypto_Operation_Requests"},
}
