// Package ipaddr reads IP addresses as Kubernetes does.
package ipaddr

import (
	"net/netip"

	netutils "k8s.io/utils/net"
)

// Parse reads an address from an API object. Unlike netip, Kubernetes accepts leading
// zeros and reads them as decimal, so "010.000.000.007" is 10.0.0.7. An IPv4 address
// in IPv6 form is returned as IPv4.
func Parse(text string) (netip.Addr, bool) {
	// Nearly every address takes this path, which allocates nothing.
	if ip, err := netip.ParseAddr(text); err == nil {
		return ip.Unmap(), true
	}
	ip, ok := netip.AddrFromSlice(netutils.ParseIPSloppy(text))
	return ip.Unmap(), ok
}
