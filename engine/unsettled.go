package engine

import "slices"

// Unsettled reports whether [Engine.Algorithms] may yet grow, because a provider
// has never been up to say what it offers.
func (e *Engine) Unsettled() bool {
	return slices.ContainsFunc(e.config.Load().targets, func(p *target) bool {
		state := p.State()
		return state.Down != nil && len(state.Algorithms) == 0
	})
}
