// Package contract is the suite that every token must pass: what an operator
// does with a TLS key, through the real commands and nginx. It has only tests.
// subjects_test.go lists the tokens and what each cannot do, which is also the
// table in docs/tokens.md. The suite itself is part of `make test-system`.
package contract
