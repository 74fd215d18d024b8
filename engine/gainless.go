package engine

import (
	"slices"

	"github.com/p11accel/p11accel/engine/provider"
)

// Gainless returns the work with transparent keys that is not worth a program's trip:
// what the host's own provider says so of, less whatever could go anywhere else.
func (e *Engine) Gainless() []provider.Gainless {
	c := e.config.Load()
	targets := slices.DeleteFunc(slices.Clone(c.targets), (*target).Disabled)
	host := slices.IndexFunc(targets, func(t *target) bool { return t.OnHost && t.State().Down == nil })
	if host < 0 || c.Gate != nil {
		return nil
	}
	list, rivals := targets[host].State().Gainless, targets
	if c.Policy != Balanced && c.Policy != Fastest {
		rivals = targets[:host]
	}
	for _, t := range rivals {
		if t.OnHost {
			continue
		}
		state := t.State()
		if state.Down != nil { // it may come back at any moment, offering anything
			return nil
		}
		list = notOffered(list, state)
	}
	return list
}

func notOffered(list []provider.Gainless, state *provider.State) (rest []provider.Gainless) {
	for _, g := range list {
		if capability, offered := state.Algorithms[g.Algorithm]; offered {
			rest = append(rest, g.Outside(capability)...)
		} else {
			rest = append(rest, g)
		}
	}
	return rest
}
