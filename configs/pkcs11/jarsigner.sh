#!/bin/sh
# Lists the named keys that have certificates, and signs the jar $1 with the key $2.
set -e
store='-addprovider SunPKCS11 -providerArg /etc/p11accel/java.cfg -keystore NONE -storetype PKCS11 -storepass none'
keytool $store -list
jarsigner $store "$1" "$2"
