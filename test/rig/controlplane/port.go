package controlplane

import (
	"fmt"
	"math/rand/v2"
	"net"
)

// These are below the ports that a system hands out by itself. One of those could go
// to another test while a server is down, and the server could not return.
const firstPort, lastPort = 10_000, 32_000

func freeAddresses(addresses ...*string) error {
	for _, address := range addresses {
		l, err := listenOnAFreePort()
		if err != nil {
			return err
		}
		defer l.Close() // held until all are chosen, so that they differ
		*address = l.Addr().String()
	}
	return nil
}

func listenOnAFreePort() (l net.Listener, err error) {
	const attempts = 100
	for range attempts {
		l, err = net.Listen("tcp", fmt.Sprint("127.0.0.1:", firstPort+rand.N(lastPort-firstPort)))
		if err == nil {
			break
		}
	}
	return l, err
}
