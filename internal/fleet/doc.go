// Package fleet has only tests, under the build tag system. They put three
// servers and two nginx hosts in network namespaces of their own, keep up a
// load of handshakes, and break one thing after another. No handshake may fail.
package fleet
