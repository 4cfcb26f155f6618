// Package trouble tests a stream on a server that is in trouble, and compares it with a stock informer there.
//
// The differential test plays seeded schedules of faults in simulated time. To run one again, or many more:
//
//	go test ./test/trouble -run Informer -seed 17 -v
//	go test ./test/trouble -run Informer -schedules 20000
package trouble
