// Package model checks the contract in docs/guarantees.md against a model.
//
// A history is one seeded run in simulated time. Each event is judged by the public checker, and against
// the server's true state at its cursor. A healthy view must also be recent, and Synced must follow the writes of an
// outage. When the faults end, the stream must recover, reach the present, keep quiet, and stop with nothing left running.
//
// Each history draws at random:
//
//   - writes: creations, changes, deletes, recreations with an equal state, undecodable objects and floods;
//   - faults: cuts, early ends, expiry and stalls inside lists and watches; outages, hangs, 429, 403, lag, compaction,
//     restores, and cursors that are refused without a 410. Over HTTP also a lost store, a booting server, slow
//     links, proxies that cut or buffer, and broken streaming lists;
//   - stages: a graph of all stages, with closures in results, checkpoints and audits at any position, wrapped
//     backends, pipelines that run twice, and side streams inside a stage or a backend;
//   - readers: fast, slow, paused beyond the stall timeout, subscribing late, restarting with another filter, and
//     crashing between an event and the next save.
//
// Joins and fleets have histories of their own, whose results are compared with a computation from scratch.
//
//	go test ./test/model                                                         # a few thousand histories
//	go test ./test/model -run TestEveryHistory -v -timeout 0 -histories 1000000  # -from N sets the first seed
//	go test ./test/model -run TestEveryHistory -seed 4711                        # one history, 300 times
//	go test ./test/model -run OverHTTP -http-histories 5000
//	go test ./test/model -run EveryJoin -join-histories 5000
//	go test ./test/model -run EveryFleet -fleet-histories 5000
//
// A failure prints its seed, the clause, the stages and the last 60 steps. A seed fixes the script, but not the
// scheduler or the backoff's jitter, which is why -seed repeats it.
//
// The model does not measure memory or look at network buffers. Its server never hides a restore, and
// drops events only where an audit must repair them.
package model
