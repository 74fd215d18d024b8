package server

import "github.com/p11accel/p11accel/ipc"

// fitChains leaves out the issuers that a client could not read, or that would cost it the whole list.
func fitChains(reply ipc.Message, takes ipc.Takes) {
	unwanted := takes&ipc.TakesChains == 0
	switch r := reply.(type) {
	case *ipc.OpenedKey:
		if unwanted {
			r.Info.Chain = nil
		}
	case *ipc.KeyList:
		if unwanted || ipc.BodySize(r) > ipc.MaxReply {
			for i := range r.Keys {
				r.Keys[i].Chain = nil
			}
		}
	}
}
