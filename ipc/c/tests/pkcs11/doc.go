// Package pkcs11 tests the PKCS#11 module with stock programs, and against the
// specification with a C program.
package pkcs11
