// Package engine holds keys, decides who may use them, and routes each request
// to a [Provider] through bounded queues. Start at [Engine.Start].
package engine
