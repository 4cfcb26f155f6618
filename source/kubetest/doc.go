// Package kubetest is an in-process Kubernetes API server that fails on request.
//
// Clients get, list and watch over HTTPS, as they would with a cluster: JSON and
// protobuf, discovery, selectors, paging, exact lists, streaming lists, bookmarks
// and metadata only. Requests are validated as kube-apiserver validates them.
// Writes are Go calls, [Server.Put] and [Server.Delete]; objects are neither
// validated nor defaulted, and namespaces need not exist.
//
// # Faults
//
// [Server.Inject] makes some requests fail. Other methods act on the network or
// on the store as a whole:
//
//	close the open watches       Inject(Fault{Effect: End, Scope: OpenRequests})
//	close every watch at once    Inject(Fault{Effect: End, Verb: Watch})
//	cut inside the third frame   Inject(Fault{Effect: Abort, After: 2, MidFrame: true})
//	no headers                   Inject(Fault{Effect: Hang})
//	silence, pings answered      Inject(Fault{Effect: Stall, Scope: OpenConnections})
//	silence, pings unanswered    BlackHole()
//	throttle three requests      Inject(Fault{Code: 429, RetryAfter: time.Second, Times: 3})
//	forbid one namespace         Inject(Fault{Code: 403, Namespace: "prod"})
//	410 as the HTTP status       Inject(Fault{Code: 410, Verb: Watch})
//	410 as an event              Inject(Fault{Effect: ErrorEvent, Code: 410})
//	lose events                  Inject(Fault{Effect: Drop})
//	a lagging replica            Inject(Fault{Effect: Lag, Behind: 5})
//	a replica without etcd       Inject(Fault{Effect: LoseStore, Scope: OpenConnections})
//	a server that is booting     Inject(Fault{Effect: Boot})
//	a proxy's read timeout       Inject(Fault{Effect: CutIdle, Duration: time.Minute})
//	a slow link                  Inject(Fault{Effect: Slow, BytesPerSecond: 60_000})
//	restart                      Down(), Expire(), Up()
//	compaction                   Compact()
//	restore from a backup        Rewind(version), or RewindQuietly(version)
//	an undecodable object        PutCorrupt(pod, "status.phase")
//
// # The store and the watch cache
//
// Like a real server, this one has a store and a watch cache. They disagree after
// [Drop] or [Server.RewindQuietly], until the server restarts. The cache serves
// watches and nearly all lists, consistent and exact ones included. The store serves
// writes, a get without a version, a list at a version older than the cache, and a list
// of one name in one namespace that is exact, or has both a version and a limit.
//
// # Simulated time
//
// With [Options.InMemory] the server uses no sockets, so it runs inside a
// testing/synctest bubble. Create and close it inside the bubble.
package kubetest
