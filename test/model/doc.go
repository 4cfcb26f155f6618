// Package model holds the model test, and nothing that a program would import.
//
// A history is one seeded run, in simulated time, of random writes, faults and reader
// speeds through a random graph of stages. The model is only the server's true state
// at each cursor. Every event is checked against it, and against the contract.
//
//	go test ./test/model                                   the usual number of histories
//	go test ./test/model -v -timeout 0 -histories 1000000  many
//	go test ./test/model -seed 4711                        one, again and again
package model
