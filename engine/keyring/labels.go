package keyring

// Labels are what a key that was made through PKCS#11 is called there. An empty one has its usual value.
type Labels struct{ ID, Certificate string }

// Labels returns those of the keys that have any and that who may use, by name.
func (r *Ring) Labels(who Principal) map[string]Labels {
	all := map[string]Labels{}
	r.mu.Lock()
	defer r.mu.Unlock()
	for _, n := range r.names {
		if n.def != nil && n.def.Origin.Labels != nil && n.def.permits(who) {
			all[n.label] = *n.def.Origin.Labels
		}
	}
	return all
}
